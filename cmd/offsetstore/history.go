package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/report"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func historyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Show when each position was where, and why",
		Long: `Show when each position was where, oldest first, in UTC. A consumer notes that it has started,
is running or has stopped. A command notes the positions before and after its change.
Give a line's time to reset --as-of to go back to it.`,
		Example: "  offsetstore --store ./offsets history --topic orders:0 --since 2h",
		Args:    cobra.NoArgs,
	}
	in, format := cli.AddScope(cmd, "show only these"), cli.AddFormat(cmd, "table", "json", "csv")
	sinceText := cmd.Flags().String("since", "", "only from this `TIME` on, or from a duration ago")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) (err error) {
		var since time.Time
		if *sinceText != "" {
			if since, err = cli.ParseMoment(*sinceText); err != nil {
				return err
			}
		}
		s, err := a.OpenWithHistory(ctx, stores.Reading)
		if err != nil {
			return err
		}
		return report.History(ctx, a.Console, s, in, since, *format)
	})
	return cmd
}

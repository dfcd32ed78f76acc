package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func pruneCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove the positions whose topic or partition is gone",
		Long: `Positions never expire by themselves. prune shows those whose topic or partition the broker
does not have, and removes them with --execute. Check that it is the right cluster.`,
		Example: "  offsetstore --store ./offsets prune --bootstrap-server localhost:9092 --execute",
		Args:    cobra.NoArgs,
	}
	in, execute := cli.AddScope(cmd, "look only at these"), cli.AddExecute(cmd)
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		_, b, err := a.WithBroker(ctx, "prune")
		if err != nil {
			return err
		}
		s, stored, err := a.Read(ctx, stores.ChangingIf(*execute), in)
		if err != nil {
			return err
		}
		gone, doubts, err := b.FindGone(ctx, stored.Keys())
		if err != nil {
			return err
		}
		a.Console.WarnOfEach(doubts)
		return a.editor(s).Remove(ctx, stored, gone, *execute, "Add --execute")
	})
	return cmd
}

package main

import (
	"context"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/report"
)

func checkCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [--max-lag N] [--max-age DURATION]",
		Short: "Fail if the consumer lags or cannot resume, for cron and probes",
		Long: `Print the rows of describe --missing. Exit 1, and say why on stderr, if a lag or an age is over
its limit, a status is not ok, or nothing is stored. Name with --topic the topics that must be
there: one that has no position at all is not known otherwise.`,
		Example: "  offsetstore --store ./offsets check --bootstrap-server localhost:9092 --max-lag 1000 >/dev/null",
		Args:    cobra.NoArgs,
	}
	d := &report.Describer{Scope: cli.AddScope(cmd, "only these"), Missing: true}
	format, allGroups := cli.AddFormat(cmd, "table", "json", "csv"), cli.AddAllGroups(cmd)
	var maxLag int64
	cli.AddNumber(cmd, &maxLag, "max-lag", "the most unread offsets that a partition may have (default: any number)")
	ageText := cmd.Flags().String("max-age", "", "the `DURATION` for which a record may be unread, by its own time, such as 10m (default: any)")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) (err error) {
		d.Format, d.AllGroups, d.Age = *format, *allGroups, cmd.Flag("max-age").Changed
		if !cmd.Flag("max-lag").Changed {
			maxLag = math.MaxInt64
		} else if maxLag < 0 {
			return cli.Usagef("--max-lag is negative")
		}
		var maxAge time.Duration
		if d.Age {
			if maxAge, err = cli.ParseDuration(*ageText); err != nil {
				return err
			}
		}
		if err := d.Open(ctx, &a.Opener, "check"); err != nil {
			return err
		}
		return d.Check(ctx, maxLag, maxAge)
	})
	return cmd
}

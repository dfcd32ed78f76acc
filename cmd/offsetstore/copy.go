package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func copyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy --to STORE",
		Short: "Copy the positions to another store",
		Long: `Copy the positions to another store, which is created if it is missing. It changes nothing
without --execute, and never changes the source. Stop the consumers first, or they will
repeat what they handle after the copy.`,
		Example: `  # In from Kafka
  offsetstore --store kafka://localhost:9092 --group billing copy --to ./offsets --execute

  # Up to the journal, or to PostgreSQL
  offsetstore --store ./offsets copy --to journal:./journal --execute
  offsetstore --store ./offsets copy --to postgres://db/app --group billing --execute`,
		Args: cobra.NoArgs,
	}
	spec := cmd.Flags().String("to", "", "the `STORE` to copy to, in any form of --store")
	group := cmd.Flags().String("to-group", "", "the `GROUP` to copy to (default --group)")
	in, execute := cli.AddScope(cmd, "copy only these"), cli.AddExecute(cmd)
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if *spec == "" {
			return cli.Usagef("say where to copy to, with --to")
		}
		to, err := stores.Parse(*spec, cmp.Or(*group, a.Group))
		if err != nil {
			return err
		}
		positions, from, err := a.readWhole(ctx, in)
		switch {
		case err != nil:
			return err
		case from.Same(to):
			return cli.Usagef("--store and --to are the same store")
		case len(positions) == 0:
			return fmt.Errorf("there are no positions to copy in %s", from)
		}
		s, err := a.OpenTarget(ctx, to, *execute)
		if err != nil {
			return err
		}
		return a.editor(s).BringIn(ctx, positions, true, *execute)
	})
	return cmd
}

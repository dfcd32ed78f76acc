package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func deleteCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete --topic TOPIC[:P,...]",
		Short: "Remove positions, at once",
		Long: `Remove positions, at once, and show what they were. A consumer then starts those partitions
as if for the first time.`,
		Example: "  offsetstore --store ./offsets delete --topic orders:0,1",
		Args:    cobra.NoArgs,
	}
	in := cli.AddScope(cmd, "remove these")
	dryRun := cmd.Flags().Bool("dry-run", false, "only show what would be removed")
	execute := cli.AcceptExecute(cmd)
	cmd.MarkFlagsMutuallyExclusive("execute", "dry-run")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if len(in) == 0 {
			return cli.Usagef("say what to remove, with --topic")
		}
		*execute = *execute && !*dryRun
		s, stored, err := a.Read(ctx, stores.ChangingIf(*execute), in)
		if err != nil {
			return err
		}
		return a.editor(s).Remove(ctx, stored, stored.Keys(), *execute, "Run it without that flag")
	})
	return cmd
}

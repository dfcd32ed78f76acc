package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func undoCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "Take back the last set, reset, skip, import, copy, delete or prune",
		Long: `Put back the positions that the last change replaced, with their topic IDs, epochs, progress
and metadata. It changes nothing without --execute. Run it again for the change before.

--execute needs --force if a consumer has moved one of those positions on since, or if any
position has changed and the history does not say how.`,
		Example: "  offsetstore --store ./offsets undo --execute",
		Args:    cobra.NoArgs,
	}
	execute := cli.AddExecute(cmd)
	force := cmd.Flags().Bool("force", false, "go on although positions have moved since")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		s, err := a.OpenWithHistory(ctx, stores.ChangingIf(*execute))
		if err != nil {
			return err
		}
		return a.editor(s).Undo(ctx, *execute, *force)
	})
	return cmd
}

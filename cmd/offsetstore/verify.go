package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/report"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func verifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "verify",
		Short:   "Check that every position can be read",
		Long:    "Read the whole store, name each damaged file, and exit 1 if there is one. It works beside a consumer.",
		Example: "  offsetstore --store ./offsets verify",
		Args:    cobra.NoArgs,
	}
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		s, err := a.Open(ctx, stores.Reading)
		if errors.Is(err, offsetstore.ErrCorrupt) {
			fmt.Fprintln(a.Console.Out, output.Printable(err.Error()))
			return fmt.Errorf("%s is damaged", s.Location)
		}
		if err != nil {
			return err
		}
		return report.Damage(ctx, a.Console, s, (*offsetstore.Error).Error, "repair shows how to mend them")
	})
	return cmd
}

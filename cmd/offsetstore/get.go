package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func getCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get TOPIC PARTITION",
		Short:   "Print one offset",
		Long:    "Print the next offset to read, as a bare number. Exit 3 if none is stored, and 1 if it cannot be read.",
		Example: "  offsetstore --store ./offsets get orders 0",
		Args:    cobra.ExactArgs(2),
	}
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		k, err := parseKey(args)
		if err != nil {
			return err
		}
		s, err := a.Open(ctx, stores.Reading)
		if err != nil {
			return err
		}
		p, err := s.Position(ctx, k)
		switch {
		case err != nil:
			return err
		case p == nil:
			return cli.Exit{Code: cli.Absent, Err: fmt.Errorf("no offset is stored for %s in %s", k, s.Location)}
		}
		_, err = fmt.Fprintln(a.Console.Out, p.Offset)
		return err
	})
	return cmd
}

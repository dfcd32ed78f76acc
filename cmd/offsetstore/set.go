package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func setCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set TOPIC PARTITION OFFSET",
		Short: "Store one offset, at once",
		Long: `Store the next offset to read, at once and without asking a broker. The store is created if
it is missing. This also mends a damaged position, and one whose topic was recreated: the
stored topic ID, leader epoch and progress are dropped. The metadata is kept, unless
--metadata is given.`,
		Example: "  offsetstore --store ./offsets set orders 0 42",
		Args:    cobra.ExactArgs(3),
	}
	metadata := cmd.Flags().String("metadata", "", "store this `TEXT` with the offset; '' clears it")
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		k, err := parseKey(args)
		if err != nil {
			return err
		}
		offset, err := strconv.ParseUint(args[2], 10, 63)
		if err != nil {
			return cli.Usagef("offset %q is not a number from 0 to 9223372036854775807", args[2])
		}
		p := offsetstore.Position{Topic: k.Topic, Partition: k.Partition, Offset: int64(offset), Metadata: *metadata}
		if err := p.Validate(); err != nil {
			return cli.Usagef("--metadata: %w", err)
		}
		s, err := a.Open(ctx, stores.Creating)
		if err != nil {
			return err
		}
		return a.editor(s).Set(ctx, p, !cmd.Flag("metadata").Changed)
	})
	return cmd
}

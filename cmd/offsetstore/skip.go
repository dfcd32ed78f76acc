package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func skipCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "skip --topic TOPIC:P --offset N",
		Short: "Mark one record as finished, so that no handler gets it",
		Long: `Mark exactly one unread record as finished. The stored offset stays, so the records before it are
still handled. It changes nothing without --execute, and undo takes it back.

It works beside a running group in a database. With a broker it checks that the log has the record.`,
		Example: "  offsetstore --store ./offsets skip --bootstrap-server localhost:9092 --topic orders:3 --offset 20 --execute",
		Args:    cobra.NoArgs,
	}
	in, execute := cli.AddScope(cmd, "the record's partition"), cli.AddExecute(cmd)
	var offset int64
	cli.AddNumber(cmd, &offset, "offset", "the record's offset")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if len(in) != 1 || len(in.Named()) != 1 || !cmd.Flag("offset").Changed || offset < 0 {
			return cli.Usagef("name one record, as in --topic orders:3 --offset 20")
		}
		s, err := a.Open(ctx, stores.ChangingIf(*execute))
		if err != nil {
			return err
		}
		b, err := a.Broker(ctx, s.Location)
		if err != nil {
			return err
		}
		return a.editor(s).Skip(ctx, in.Named()[0], offset, b, *execute)
	})
	return cmd
}

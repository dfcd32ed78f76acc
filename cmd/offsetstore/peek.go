package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/report"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func peekCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peek --topic TOPIC[:P,...]",
		Short: "Show the record at each position, and move nothing",
		Long: `Show the record that the consumer reads next in each partition. It writes nothing, joins no
group, and works beside a running consumer. Records that are finished or were aborted are left out.

The table spells out control characters and binary bytes, and shortens what is long. JSON has
all of a record, in base64 where it is not UTF-8.`,
		Example: `  offsetstore --store ./offsets peek --bootstrap-server localhost:9092 --topic orders:3
  offsetstore peek --bootstrap-server localhost:9092 --topic orders:3 --offset 20 --count 5 --format json`,
		Args: cobra.NoArgs,
	}
	p := &report.Peek{Console: a.Console, Scope: cli.AddScope(cmd, "look at these"), Count: 1}
	var offset int64
	cli.AddNumber(cmd, &offset, "offset", "start at this offset, and not at the stored one; it needs no store")
	cli.AddNumber(cmd, &p.Count, "count", "how many records to show of each partition")
	format := cli.AddFormat(cmd, "table", "json")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) (err error) {
		if p.Format = *format; cmd.Flag("offset").Changed {
			p.Offset = &offset
		}
		switch {
		case len(p.Scope) == 0:
			return cli.Usagef("say what to look at, with --topic")
		case offset < 0 || p.Count < 1:
			return cli.Usagef("--offset must be 0 or more, and --count 1 or more")
		case p.Offset != nil && a.Servers != "":
			p.Broker, err = a.Dial(ctx, a.Servers)
		case a.Servers != "" && a.Spec+a.Group+os.Getenv(stores.Variable) == "":
			return cli.Usagef("say whose position to look at, with --store or --group, or give --offset")
		default:
			_, p.Broker, err = a.WithBroker(ctx, "peek")
		}
		if err == nil && p.Offset == nil {
			_, p.Stored, err = a.Read(ctx, stores.Reading, p.Scope)
		}
		if err != nil {
			return err
		}
		return p.Run(ctx)
	})
	return cmd
}

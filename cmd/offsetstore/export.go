package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
)

func exportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print the positions, for import or for Kafka's tool",
		Long: `Print the positions. CSV is what kafka-consumer-groups.sh --from-file reads. JSON also keeps
topic IDs, metadata, leader epochs and progress. If a position is damaged, nothing is printed.`,
		Example: "  offsetstore --store ./offsets export --format json > backup.json",
		Args:    cobra.NoArgs,
	}
	in, format := cli.AddScope(cmd, "export only these"), cli.AddFormat(cmd, "csv", "json")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		positions, from, err := a.readWhole(ctx, in)
		if err != nil {
			return err
		}
		if len(positions) == 0 {
			a.Console.Say("warning: there are no positions to export in %s", from)
		}
		switch {
		case *format == "json":
			return posfile.WriteJSON(a.Console.Out, positions)
		case slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.Progress.Data != "" }):
			a.Console.Say("CSV has only the offsets, so records that are finished ahead of them would come again; --format json keeps all.")
		case slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.TopicID != "" || p.Metadata != "" }):
			a.Console.Say("CSV leaves out topic IDs and metadata; --format json keeps them.")
		case slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.Epoch != offsetstore.Epoch{} }):
			a.Console.Say("CSV leaves out leader epochs; --format json keeps them.")
		}
		return posfile.WriteCSV(a.Console.Out, positions)
	})
	return cmd
}

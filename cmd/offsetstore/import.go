package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
)

func importCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import PATH",
		Short: "Store the positions in a file",
		Long: `Store the positions in a file, a directory, or stdin for "-". It detects our JSON, Kafka's CSV,
a saved describe or any table with named columns, other tools' JSON, librdkafka's and
booblik's .offset files, and Kafka's checkpoint files, which need --from.
It changes nothing without --execute, or if anything in the input is in doubt. Positions
that the input does not name stay as they are.`,
		Example: `  offsetstore --store ./offsets import backup.json --execute
  offsetstore --store ./offsets import --from streams state/0_0/.checkpoint`,
		Args: cobra.ExactArgs(1),
	}
	from, execute := cli.AddFrom(cmd), cli.AddExecute(cmd)
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		to, err := a.Location()
		if err != nil {
			return err
		}
		file, err := a.readFile(ctx, args[0], posfile.Options{Group: a.Group, From: *from})
		if err != nil {
			return err
		}
		a.Console.Say("Read %s (%s).", output.Plural(len(file.Positions), "position"), file.Format)
		s, err := a.OpenTarget(ctx, to, *execute)
		if err != nil {
			return err
		}
		return a.editor(s).Import(ctx, file, *execute)
	})
	return cmd
}

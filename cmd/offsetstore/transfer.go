package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
)

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print the positions, for import or for Kafka's tool",
		Long: `Print the positions. CSV is what kafka-consumer-groups.sh --from-file reads. JSON also keeps
topic IDs, metadata and leader epochs. If a position is damaged, nothing is printed.`,
		Example: "  offsetstore --store ./offsets export --format json > backup.json",
		Args:    cobra.NoArgs,
	}
	in, format := addScope(cmd, "export only these"), addChoice(cmd, "format", "csv", "the form of the output", "csv", "json")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		positions, from, err := a.readWhole(ctx, in)
		if err != nil {
			return err
		}
		if len(positions) == 0 {
			a.say("warning: there are no positions to export in %s", from)
		}
		if format.value == "json" {
			return posfile.WriteJSON(a.out, positions)
		}
		if slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.TopicID != "" || p.Metadata != "" }) {
			a.say("CSV leaves out topic IDs and metadata; --format json keeps them.")
		} else if slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.Epoch != offsetstore.Epoch{} }) {
			a.say("CSV leaves out leader epochs; --format json keeps them.")
		}
		return posfile.WriteCSV(a.out, positions)
	})
	return cmd
}

// readWhole returns the positions of --store, and fails if one in scope is damaged.
func (a *app) readWhole(ctx context.Context, in scope) ([]offsetstore.Position, location, error) {
	s, err := a.openStore(ctx, reading)
	if err != nil {
		return nil, s.location, err
	}
	stored, err := a.read(ctx, s, in)
	if err != nil {
		return nil, s.location, err
	}
	a.warnUnmatched(in, stored.keys(), s.String())
	positions, err := stored.whole()
	a.dropForeignMetadata(positions)
	return positions, s.location, err
}

func addFrom(cmd *cobra.Command) *choice {
	return addChoice(cmd, "from", "", "who wrote a Kafka checkpoint file; Streams' offsets are one less than the next to read", "broker", "streams")
}

func (a *app) readFile(ctx context.Context, path, from string) (posfile.File, error) {
	var file posfile.File
	var err error
	// Reading a terminal or a pipe cannot be cancelled, only left behind.
	done := make(chan struct{})
	go func() {
		defer close(done)
		file, err = posfile.Read(path, a.in, posfile.Options{Group: a.group, From: from, Progress: func(n int) { a.err.progress("Reading", n, 0) }})
	}()
	select {
	case <-done:
	case <-ctx.Done():
		return posfile.File{}, errors.New("interrupted; nothing was changed")
	}
	for _, note := range file.Notes {
		a.say("%s", note)
	}
	return file, err
}

func (a *app) importCommand() *cobra.Command {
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
	from, execute := addFrom(cmd), addExecute(cmd)
	cmd.RunE = a.action(func(ctx context.Context, args []string) error {
		to, err := a.location()
		if err != nil {
			return err
		}
		file, err := a.readFile(ctx, args[0], from.value)
		if err != nil {
			return err
		}
		a.say("Read %s (%s).", plural(len(file.Positions), "position"), file.Format)
		return a.bringIn(ctx, to, file.Positions, file.Complete, *execute)
	})
	return cmd
}

func (a *app) copyCommand() *cobra.Command {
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
	in, execute := addScope(cmd, "copy only these"), addExecute(cmd)
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if *spec == "" {
			return usagef("say where to copy to, with --to")
		}
		to, err := parseLocation(*spec, cmp.Or(*group, a.group))
		if err != nil {
			return err
		}
		positions, from, err := a.readWhole(ctx, in)
		switch {
		case err != nil:
			return err
		case from.same(to):
			return usagef("--store and --to are the same store")
		case len(positions) == 0:
			return fmt.Errorf("there are no positions to copy in %s", from)
		}
		return a.bringIn(ctx, to, positions, true, *execute)
	})
	return cmd
}

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/report"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

func repairCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Salvage a journal, or show how to mend damaged positions",
		Long: `Rebuild a damaged journal, at once, from all that is readable, and keep the damaged file.
A position marked doubtful may have gone back in time.

A damaged offset file holds nothing to go by, so repair changes nothing there: it prints
the set command that mends it, for you to fill in the offset, and exits 1.`,
		Example: "  offsetstore --store ./journal repair",
		Args:    cobra.NoArgs,
	}
	execute := cli.AcceptExecute(cmd)
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		l, err := a.Location()
		switch {
		case err != nil:
			return err
		case !*execute:
			return cli.Usagef("repair has no dry run; verify shows the damage and changes nothing")
		case l.Kind == stores.Journal:
			return salvage(a, l)
		}
		s, err := a.OpenAt(ctx, l, stores.Reading)
		if err != nil {
			return err
		}
		command := "offsetstore --store " + output.ShellWord(l.Address)
		if !l.IsDirectory() {
			command = "offsetstore --store STORE --group " + output.ShellWord(l.Group)
		}
		return report.Damage(ctx, a.Console, s, func(damage *offsetstore.Error) string {
			a.Console.Say("%v", damage)
			topic := damage.Topic
			if strings.HasPrefix(topic, "-") {
				topic = "-- " + topic
			}
			offset := "OFFSET"
			if p, _ := s.Position(ctx, part.In(damage.Topic, damage.Partition)); p != nil { // only its progress is damaged
				offset = output.Offset(p)
			}
			return fmt.Sprintf("%s set %s %d %s", command, topic, damage.Partition, offset)
		}, "mend each with its set command, where OFFSET is the next record to read")
	})
	return cmd
}

func salvage(a *app, l stores.Location) error {
	found, err := a.Salvage(l)
	if found.Kept == "" {
		if err == nil {
			a.Console.Say("No damage in %s: %s.", l, output.Plural(len(found.Current), "position"))
		}
		return err
	}
	table := output.NewTable("TOPIC", "PARTITION", "OFFSET", "RECOVERED")
	add := func(positions []offsetstore.Position, state string) {
		for _, p := range positions {
			table.Add(p.Topic, part.Of(p).Number(), output.Offset(&p), state)
		}
	}
	add(found.Doubtful, "doubtful")
	add(found.Current, "current")
	err = errors.Join(err, a.Console.Table(table))
	a.Console.Say("The journal was damaged at bytes %v, and that file is kept as %s.", found.Damaged, found.Kept)
	a.Console.Say("Recovered %d current and %d doubtful positions. A doubtful one may be older than the last commit, and one that only the damaged part held is absent.",
		len(found.Current), len(found.Doubtful))
	return err
}

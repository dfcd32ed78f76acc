package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/journal"
)

func (a *app) verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "verify",
		Short:   "Check that every position can be read",
		Long:    "Read the whole store, name each damaged file, and exit 1 if there is one. It works beside a consumer.",
		Example: "  offsetstore --store ./offsets verify",
		Args:    cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			s, err := a.openStore(ctx, reading)
			if errors.Is(err, offsetstore.ErrCorrupt) {
				fmt.Fprintln(a.out, printable(err.Error()))
				return fmt.Errorf("%s is damaged", s.location)
			}
			if err != nil {
				return err
			}
			return a.listDamage(ctx, s, func(damage *offsetstore.Error) string { return damage.Error() }, "repair shows how to mend them")
		}),
	}
}

// listDamage prints a line for each damaged position, and fails if there is one.
func (a *app) listDamage(ctx context.Context, s store, line func(*offsetstore.Error) string, advice string) error {
	stored, err := a.read(ctx, s, nil)
	for _, k := range stored.keys() {
		if damage := stored.damaged[k]; damage != nil {
			fmt.Fprintln(a.out, printable(line(damage)))
		}
	}
	if len(stored.damaged) > 0 {
		return errors.Join(err, fmt.Errorf("%d of %s cannot be read; %s", len(stored.damaged), plural(len(stored.keys()), "position"), advice))
	}
	if err == nil {
		a.say("No damage in %s: %s.", s.location, plural(len(stored.positions), "position"))
	}
	return err
}

func (a *app) repairCommand() *cobra.Command {
	var execute *bool
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Salvage a journal, or show how to mend damaged positions",
		Long: `Rebuild a damaged journal, at once, from all that is readable, and keep the damaged file.
A position marked doubtful may have gone back in time.

A damaged offset file holds nothing to go by, so repair changes nothing there: it prints
the set command that mends it, for you to fill in the offset, and exits 1.`,
		Example: "  offsetstore --store ./journal repair",
		Args:    cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			l, err := a.location()
			if err != nil {
				return err
			}
			if !*execute {
				return usagef("repair has no dry run; verify shows the damage and changes nothing")
			}
			if l.kind == journalKind {
				return a.salvage(l)
			}
			s, err := a.open(ctx, l, reading)
			if err != nil {
				return err
			}
			command := "offsetstore --store " + shellWord(l.address)
			if !l.isDirectory() {
				command = "offsetstore --store STORE --group " + shellWord(l.group)
			}
			return a.listDamage(ctx, s, func(damage *offsetstore.Error) string {
				a.say("%v", damage)
				topic := damage.Topic
				if strings.HasPrefix(topic, "-") {
					topic = "-- " + topic
				}
				return fmt.Sprintf("%s set %s %d OFFSET", command, topic, damage.Partition)
			}, "mend each with its set command, where OFFSET is the next record to read")
		}),
	}
	execute = acceptExecute(cmd)
	return cmd
}

func (a *app) salvage(l location) error {
	report, err := journal.Salvage(l.address)
	if errors.Is(err, offsetstore.ErrLocked) {
		return explainOpen(l, err)
	}
	if report.Kept == "" {
		if err == nil {
			a.say("No damage in %s: %s.", l, plural(len(report.Current), "position"))
		}
		return err
	}
	table := [][]string{{"TOPIC", "PARTITION", "OFFSET", "RECOVERED"}}
	add := func(positions []offsetstore.Position, state string) {
		for _, p := range positions {
			table = append(table, []string{p.Topic, strconv.Itoa(int(p.Partition)), orDash(&p.Offset), state})
		}
	}
	add(report.Doubtful, "doubtful")
	add(report.Current, "current")
	err = errors.Join(err, writeTable(a.out, table))
	a.say("The journal was damaged at bytes %v, and that file is kept as %s.", report.Damaged, report.Kept)
	a.say("Recovered %d current and %d doubtful positions. A doubtful one may be older than the last commit, and one that only the damaged part held is absent.",
		len(report.Current), len(report.Doubtful))
	return err
}

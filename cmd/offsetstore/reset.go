package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/change"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/reset"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

var scenarios = []string{reset.ToEarliest, reset.ToLatest, reset.ToCurrent, reset.ToOffset, reset.ShiftBy, reset.ToDatetime, reset.ByDuration, reset.FromFile, reset.AsOf}

// resetRun is the command line of reset.
type resetRun struct {
	*app
	reset.Request
	text string // the scenario's value
	from *string
	plan change.Plan
}

func resetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Move positions, as kafka-consumer-groups.sh --reset-offsets does",
		Long: `Move positions. Give one scenario, and --topic or --all-topics (--from-file and
--as-of need neither). It shows the old and the new offsets, and changes nothing without --execute.

--as-of goes by where the consumer was. --to-datetime and --by-duration go by the records'
own times, and so miss older records that a lagging consumer handled later.

--to-offset, --shift-by, --from-file and --as-of also work with no broker. With one, targets
are kept within the log and the topic's current ID is stored. Where the log was cut below
a position, --to-current moves it to the cut. Metadata is kept, except that --as-of restores
it, and that a reset of Kafka's own offsets clears it.`,
		Example: `  # Skip a poison record, after an error that says "offset 20:" and names no other offset
  offsetstore --store ./offsets reset --topic orders:3 --to-offset 21 --execute

  # Handle again all that was handled in the last 20 minutes
  offsetstore --store ./offsets reset --as-of 20m --execute`,
		Args: cobra.NoArgs,
	}
	r := &resetRun{app: a, Request: reset.Request{Scope: cli.AddScope(cmd, "reset these")}, from: cli.AddFrom(cmd)}
	flags := cmd.Flags()
	allTopics := flags.Bool("all-topics", false, "reset every partition that has a position")
	flags.Bool(reset.ToEarliest, false, "to the oldest record that the log holds")
	flags.Bool(reset.ToLatest, false, "to the end of the log")
	flags.Bool(reset.ToCurrent, false, "to the stored offset; where there is none, only Kafka's own offsets get the end")
	cli.AddNumber(cmd, &r.Number, reset.ToOffset, "to this offset")
	cli.AddNumber(cmd, &r.Number, reset.ShiftBy, "by this many offsets, backwards if negative")
	flags.StringVar(&r.text, reset.ToDatetime, "", "to the first record from this `TIME` on, such as 2026-03-01T10:00:00.000 (UTC without a zone)")
	flags.StringVar(&r.text, reset.ByDuration, "", "to the first record of the last `DURATION`, such as PT1H or P1DT2H30M")
	flags.StringVar(&r.text, reset.FromFile, "", "to the offsets in this `FILE`, in any form that import reads")
	flags.StringVar(&r.text, reset.AsOf, "", "to where the consumer was at this `TIME`, or a duration ago, by the store's history")
	flags.BoolVar(&r.plan.AsCSV, "export", false, "print the new offsets as Kafka's CSV")
	allGroups, execute := cli.AddAllGroups(cmd), cli.AddExecute(cmd)

	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		given := slices.DeleteFunc(slices.Clone(scenarios), func(name string) bool {
			flag := flags.Lookup(name)
			return !flag.Changed || flag.Value.Type() == "bool" && flag.Value.String() == "false"
		})
		switch {
		case len(given) != 1:
			return cli.Usagef("give exactly one of --%s", strings.Join(scenarios, ", --"))
		case *allTopics && len(r.Scope) > 0:
			return cli.Usagef("give --topic or --all-topics, not both")
		case !*allTopics && len(r.Scope) == 0 && given[0] != reset.FromFile && given[0] != reset.AsOf:
			return cli.Usagef("say what to reset, with --topic or --all-topics")
		case *allGroups && r.text == "-":
			return cli.Usagef("--all-groups reads the file once for each group, so it cannot be stdin")
		}
		r.Scenario, r.plan.Execute, r.plan.WithGroup = given[0], *execute, *allGroups
		if err := r.readTime(); err != nil {
			return err
		}
		return r.resetAll(ctx, *allGroups)
	})
	return cmd
}

func (r *resetRun) readTime() (err error) {
	switch r.Scenario {
	case reset.AsOf:
		r.When, err = cli.ParseMoment(r.text)
	case reset.ToDatetime:
		r.When, err = cli.ParseTime(r.text)
	case reset.ByDuration:
		var ago time.Duration
		ago, err = cli.ParseDuration(r.text)
		r.When = time.Now().Add(-ago)
	}
	now := time.Now()
	if r.When.Sub(now) <= time.Millisecond { // by which history rounds up
		return err
	}
	slip := fmt.Sprintf("%s is %v in the future; a time without a zone is UTC, and it is now %s", output.Time(r.When), r.When.Sub(now).Round(time.Second), output.Time(now))
	if r.plan.Execute {
		return fmt.Errorf("%s\nNothing was changed. To skip all that is unread, use --to-latest", slip)
	}
	r.Console.Say("warning: %s; --execute refuses it", slip)
	return nil
}

// resetAll goes on after a group's failure, unless the command line is at fault.
func (r *resetRun) resetAll(ctx context.Context, allGroups bool) error {
	locations, err := r.Locations(ctx, allGroups)
	switch {
	case err != nil:
		return err
	case !allGroups:
		return r.resetOne(ctx, locations[0])
	case len(locations) == 0:
		return errors.New("there is nothing to reset: there are no groups")
	}
	var failures []error
	for _, l := range locations {
		if err := r.resetOne(ctx, l); errors.As(err, new(cli.Exit)) || ctx.Err() != nil {
			return errors.Join(append(failures, err)...)
		} else if err != nil {
			failures = append(failures, fmt.Errorf("group %q: %w", l.Group, err))
		}
	}
	return errors.Join(failures...)
}

func (r *resetRun) resetOne(ctx context.Context, l stores.Location) (err error) {
	switch r.Scenario {
	case reset.ToOffset, reset.ShiftBy:
	case reset.AsOf:
		err = l.NeedHistory()
	case reset.FromFile:
		var file posfile.File
		file, err = r.readFile(ctx, r.text, posfile.Options{Group: l.Group, From: *r.from})
		if r.File = file.Positions; file.Ungrouped && r.plan.WithGroup {
			err = cli.Usagef("%s does not say whose positions it has, and --all-groups would give them to every group; name one with --group, or add a column of groups", r.text)
		}
	default:
		err = r.NeedBroker(l, "--"+r.Scenario)
	}
	if err != nil {
		return err
	}
	s, err := r.OpenAt(ctx, l, stores.ChangingIf(r.plan.Execute))
	if err != nil {
		return err
	}
	b, err := r.Broker(ctx, l)
	if err != nil {
		return err
	}
	return reset.Run(ctx, r.Request, r.editor(s), b, r.plan)
}

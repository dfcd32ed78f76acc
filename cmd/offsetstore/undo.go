package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
)

func (a *app) undoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "Take back the last set, reset, import, copy, delete or prune",
		Long: `Put back the positions that the last change replaced, with their topic IDs, epochs and
metadata. It changes nothing without --execute. Run it again for the change before.

It warns if a consumer has moved on since. If a position has changed and the history does
not say how, there may be a later change that was not noted, and --execute needs --force.`,
		Example: "  offsetstore --store ./offsets undo --execute",
		Args:    cobra.NoArgs,
	}
	execute := addExecute(cmd)
	force := cmd.Flags().Bool("force", false, "go on although positions have changed in a way that the history does not explain")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		s, err := a.openWithHistory(ctx, changingIf(*execute))
		if err != nil {
			return err
		}
		return a.undo(ctx, s, *execute, *force)
	})
	return cmd
}

func (a *app) undo(ctx context.Context, s store, execute, force bool) error {
	pages, _, err := a.changePages(ctx, s)
	if err == nil && len(pages) == 0 {
		return fmt.Errorf("there is nothing to undo in %s: no change is noted, or a later one could not be", s.location)
	}
	var c change
	if err == nil {
		c, err = a.readChange(ctx, s, pages[0])
	}
	if err != nil {
		return fmt.Errorf("the last change is unknown: %w\nNothing was changed; history and reset --as-of may still help", err)
	}
	now, err := a.read(ctx, s, nil)
	if err != nil {
		return err
	}
	what := fmt.Sprintf("the %s of %s", c.Command, formatTime(c.At))
	unexplained := a.reviewSince(ctx, s, c, now)
	if unexplained && execute && !force {
		return fmt.Errorf("%s may not be the last change, so nothing was changed; --force takes it back all the same", what)
	}

	back, table := targets{}, [][]string{{"TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"}}
	for _, m := range c.Moves {
		if m.OldDamaged {
			a.say("warning: %s was damaged before, and is left as it is", m.key())
			continue
		}
		back[m.key()] = m.Old
		table = append(table, []string{m.Topic, strconv.Itoa(int(m.Partition)), now.offset(m.key()), offsetOf(m.Old)})
	}
	switch {
	case execute:
		if err := a.restore(ctx, s, newChange("undo", now, back), now); err != nil {
			return err
		}
		if err := a.writePage(context.WithoutCancel(ctx), s, pages[0], nil); err != nil {
			a.say("warning: the next undo will offer this change again: %v", err)
		}
		defer a.say("Took back %s in %s.", what, s.location)
	case unexplained:
		defer a.say("Dry run: nothing was changed. Add --execute --force to take back %s, which may not be the last change.", what)
	default:
		defer a.say("Dry run: nothing was changed. Add --execute to take back %s.", what)
	}
	return writeTable(a.out, table)
}

func (a *app) restore(ctx context.Context, s store, c change, now contents) error {
	var positions []offsetstore.Position
	var absent []key
	for _, m := range c.Moves {
		if m.New == nil {
			absent = append(absent, m.key())
		} else {
			positions = append(positions, *m.New)
		}
	}
	err := a.commit(ctx, s, positions)
	if err == nil {
		_, err = a.deleteAll(ctx, s, absent)
	}
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		c.Moves, _ = a.whatLanded(ctx, s, c.Moves, now)
	}
	a.note(ctx, s, c)
	return err
}

// trail is what the history says of a partition since a change.
type trail struct {
	newest     history.Note
	firstStart history.Note // of a consumer, after the change
	reached    bool         // after the change a consumer noted the offset that is stored now
}

// explains reports whether a consumer has brought the partition to p.
func (t trail) explains(p *offsetstore.Position) bool {
	mayRun := t.newest.ByConsumer() && t.newest.Why != history.Stopped
	return p != nil && (t.reached || mayRun && p.Offset >= t.newest.Offset)
}

func (a *app) trailsSince(ctx context.Context, s store, c change, now contents) map[key]trail {
	trails := map[key]trail{}
	err := a.readNotes(ctx, s, func(n history.Note) {
		k := keyOf(n.Position)
		t := trails[k]
		if n.Compare(t.newest) > 0 {
			t.newest = n
		}
		if n.ByConsumer() && n.At.After(c.At) {
			t.reached = t.reached || n.Offset == now.positions[k].Offset
			if n.Why == history.Started && (t.firstStart.At.IsZero() || n.At.Before(t.firstStart.At)) {
				t.firstStart = n
			}
		}
		trails[k] = t
	})
	if err != nil {
		a.say("warning: %v", err)
	}
	return trails
}

// reviewSince warns of what has moved since a change, and reports whether there is
// anything that no consumer accounts for.
func (a *app) reviewSince(ctx context.Context, s store, c change, now contents) (unexplained bool) {
	trails := a.trailsSince(ctx, s, c, now)
	warnings := map[key]string{}
	unnoted := func(k key, from, to string) {
		unexplained = true
		warnings[k] = fmt.Sprintf("has moved from %s to %s since, by a consumer that keeps no history or by a change that was not noted", from, to)
	}
	left := map[key]string{}
	for k := range now.positions {
		left[k] = offsetOf(nil)
	}
	for topic, offsets := range c.Others {
		for partition, offset := range offsets {
			left[key{topic, partition}] = orDash(&offset)
		}
	}
	for _, m := range c.Moves {
		k, stored := m.key(), now.offset(m.key())
		delete(left, k)
		switch start := trails[k].firstStart; {
		case stored == offsetOf(m.New) || stored == offsetOf(m.Old) || now.damaged[k] != nil:
		case m.New != nil && !start.At.IsZero() && start.Offset != m.New.Offset:
			unnoted(k, offsetOf(m.New), orDash(&start.Offset))
		case trails[k].explains(now.position(k)):
			warnings[k] = fmt.Sprintf("has been moved on by a consumer since, from %s to %s; undo takes it to %s", offsetOf(m.New), stored, offsetOf(m.Old))
		default:
			unnoted(k, offsetOf(m.New), stored)
		}
	}
	for k, then := range left {
		if now.offset(k) != then && now.damaged[k] == nil && !trails[k].explains(now.position(k)) {
			unnoted(k, then, now.offset(k))
		}
	}
	var lines []string
	for _, k := range slices.SortedFunc(maps.Keys(warnings), compareKeys) {
		lines = append(lines, fmt.Sprint(k, " ", warnings[k]))
	}
	a.warnOfEach(lines)
	return unexplained
}

package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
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
	if len(back) == 0 {
		a.say("There is nothing to put back.")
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

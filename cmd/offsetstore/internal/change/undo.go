package change

import (
	"context"
	"fmt"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
	"github.com/offsetstore/offsetstore/history"
)

// Undo takes back the last change. That needs force if anything has moved since.
func (e Editor) Undo(ctx context.Context, execute, force bool) error {
	s := e.Store
	page, c, err := top[change](ctx, s, changePrefix)
	switch {
	case err != nil:
		return fmt.Errorf("the last change is unknown: %w\nNothing was changed; history and reset --as-of may still help", err)
	case page == "":
		return fmt.Errorf("there is nothing to undo in %s: no change is noted, or a later one could not be", s.Location)
	case c.Skip != nil:
		return e.undoSkip(ctx, page, c, execute, force)
	}
	now, err := s.Read(ctx, nil)
	if err != nil {
		return err
	}
	what := fmt.Sprintf("the %s of %s", c.Command, output.Time(c.At))
	doubt := e.reviewSince(ctx, c, now)
	if doubt != "" && execute && !force {
		return fmt.Errorf("%s %s, so nothing was changed; --force takes it back all the same", what, doubt)
	}

	back, table := targets{}, output.NewTable("TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET")
	for _, m := range c.Moves {
		if m.OldDamaged {
			e.Console.Say("warning: %s was damaged before, and is left as it is", m.key())
			continue
		}
		back[m.key()] = m.Old
		table.Add(m.Topic, m.key().Number(), now.Offset(m.key()), output.Offset(m.Old))
	}
	if len(back) == 0 {
		e.Console.Say("There is nothing to put back.")
	}
	switch {
	case execute:
		if err := e.restore(ctx, newChange(e.Command, now, back), now); err != nil {
			return err
		}
		if err := s.WritePage(context.WithoutCancel(ctx), page, nil); err != nil {
			e.Console.Say("warning: the next undo will offer this change again: %v", err)
		}
		defer e.Console.Say("Took back %s in %s.", what, s.Location)
	case doubt != "":
		defer e.Console.Say("Dry run: nothing was changed. Add --execute --force to take back %s, which %s.", what, doubt)
	default:
		defer e.Console.Say("Dry run: nothing was changed. Add --execute to take back %s.", what)
	}
	return e.Console.Table(table)
}

func (e Editor) restore(ctx context.Context, c change, now stores.Contents) error {
	var positions []offsetstore.Position
	var absent []part.Key
	for _, m := range c.Moves {
		if m.New == nil {
			absent = append(absent, m.key())
		} else {
			positions = append(positions, *m.New)
		}
	}
	err := e.commit(ctx, positions)
	if err == nil {
		_, err = e.deleteAll(ctx, absent)
	}
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		c.Moves, _ = whatLanded(ctx, e.Store, c.Moves, now)
	}
	e.note(ctx, c)
	return err
}

// reviewSince warns of what has moved since a change, and says why that is a reason to stop.
func (e Editor) reviewSince(ctx context.Context, c change, now stores.Contents) (doubt string) {
	trails := e.trailsSince(ctx, c, now)
	var gaps, moves []string
	for _, m := range c.Moves {
		k, stored := m.key(), now.Offset(m.key())
		switch {
		case stored == output.Offset(m.Old): // going back moves nothing, as after a command that was killed
			delete(trails, k)
		case stored != output.Offset(m.New) && trails[k].gap == "" && now.Damaged[k] == nil && !m.OldDamaged:
			doubt = "has been overtaken by a consumer"
			moves = append(moves, fmt.Sprintf("%s has been moved on by a consumer since, from %s to %s; undo takes it to %s", k, output.Offset(m.New), stored, output.Offset(m.Old)))
		}
	}
	for _, k := range part.Keys(trails) {
		if gap := trails[k].gap; gap != "" {
			doubt = "may not be the last change"
			gaps = append(gaps, fmt.Sprintf("%s has moved %s since, %s", k, gap, byWhom))
		}
	}
	e.Console.WarnOfEach(append(gaps, moves...))
	return doubt
}

// trailsSince has every partition that is stored now, or was after the change.
func (e Editor) trailsSince(ctx context.Context, c change, now stores.Contents) map[part.Key]*trail {
	before, since := e.notesAround(ctx, c)
	trails := map[part.Key]*trail{}
	for k := range now.Positions {
		trails[k] = new(trail)
	}
	for topic, offsets := range c.Others {
		for partition, offset := range offsets {
			k := part.In(topic, partition)
			trails[k] = &trail{at: &offsetstore.Position{Offset: offset}, last: before[k]}
		}
	}
	for _, m := range c.Moves {
		trails[m.key()] = &trail{at: m.New}
	}
	for _, n := range since {
		if t := trails[part.Of(n.Position)]; t != nil {
			t.follow(n)
		}
	}
	for k, t := range trails {
		t.arrive(k, now)
	}
	return trails
}

// notesAround returns each partition's last note before a change, and the later ones in order.
func (e Editor) notesAround(ctx context.Context, c change) (before map[part.Key]history.Note, since []history.Note) {
	before = map[part.Key]history.Note{}
	keepNewest := func(n history.Note) {
		if k := part.Of(n.Position); n.Compare(before[k]) > 0 {
			before[k] = n
		}
	}
	at := c.At // the history may have dated it later
	err := e.Store.ReadNotes(ctx, func(n history.Note) {
		if n.Clock.Equal(c.At) && n.At.After(at) {
			at = n.At
		}
		if n.At.After(c.At) {
			since = append(since, n)
		} else {
			keepNewest(n)
		}
	})
	if err != nil {
		e.Console.Say("warning: %v", err)
	}
	for since = InOrder(since); len(since) > 0 && !since[0].At.After(at); since = since[1:] {
		keepNewest(since[0])
	}
	return before, since
}

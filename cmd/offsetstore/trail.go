package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/offsetstore/offsetstore/history"
)

// trail follows a partition from a change to the present, in search of a move that
// nobody noted.
type trail struct {
	offset    *int64 // where it is last known to have been
	running   bool   // a consumer may have taken it further without a note
	announced bool   // the last note was the one before a change
	gap       string // the first move that nothing explains
}

// find takes an offset that someone has come upon.
func (t *trail) find(offset *int64) {
	explained := orDash(offset) == orDash(t.offset) || t.running && offset != nil && t.offset != nil && *offset > *t.offset
	if !explained && t.gap == "" {
		t.gap = fmt.Sprintf("from %s to %s", orDash(t.offset), orDash(offset))
	}
}

func (t *trail) follow(n history.Note) {
	offset := &n.Offset
	if n.Absent {
		offset = nil
	}
	byPolicy := n.Why == history.Started && t.offset == nil
	overDamage := !n.ByConsumer() && !t.announced // a change has no note of what it could not read
	if isFinding(n) && !byPolicy || overDamage {
		t.find(offset)
	}
	t.offset, t.running, t.announced = offset, isRunning(n), isFinding(n) && !n.ByConsumer()
}

func isRunning(n history.Note) bool { return n.ByConsumer() && n.Why != history.Stopped }

// trailsSince has every partition that is stored now, or was after the change.
func (a *app) trailsSince(ctx context.Context, s store, c change, now contents) map[key]*trail {
	before, since := a.notesAround(ctx, s, c)
	trails := map[key]*trail{}
	for k := range now.positions {
		trails[k] = new(trail)
	}
	for topic, offsets := range c.Others {
		for partition, offset := range offsets {
			k := key{topic, partition}
			trails[k] = &trail{offset: &offset, running: isRunning(before[k])}
		}
	}
	for _, m := range c.Moves {
		t := new(trail)
		if trails[m.key()] = t; m.New != nil {
			t.offset = &m.New.Offset
		}
	}
	for _, n := range since {
		if t := trails[keyOf(n.Position)]; t != nil {
			t.follow(n)
		}
	}
	for k, t := range trails {
		if p := now.position(k); p != nil {
			t.find(&p.Offset)
		} else if now.damaged[k] == nil {
			t.find(nil)
		}
	}
	return trails
}

// notesAround returns each partition's last note before a change, and the later ones in order.
func (a *app) notesAround(ctx context.Context, s store, c change) (before map[key]history.Note, since []history.Note) {
	before = map[key]history.Note{}
	keepNewest := func(n history.Note) {
		if k := keyOf(n.Position); n.Compare(before[k]) > 0 {
			before[k] = n
		}
	}
	at := c.At // the history may have dated it later
	err := a.readNotes(ctx, s, func(n history.Note) {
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
		a.say("warning: %v", err)
	}
	slices.SortFunc(since, history.Note.Compare)
	for ; len(since) > 0 && !since[0].At.After(at); since = since[1:] {
		keepNewest(since[0])
	}
	return before, since
}

// reviewSince warns of what has moved since a change, and reports whether there is
// anything that no consumer accounts for.
func (a *app) reviewSince(ctx context.Context, s store, c change, now contents) (unexplained bool) {
	trails := a.trailsSince(ctx, s, c, now)
	var gaps, moves []string
	for _, m := range c.Moves {
		k, stored := m.key(), now.offset(m.key())
		switch {
		case stored == offsetOf(m.Old): // going back moves nothing, as after a command that was killed
			delete(trails, k)
		case stored != offsetOf(m.New) && trails[k].gap == "" && now.damaged[k] == nil:
			moves = append(moves, fmt.Sprintf("%s has been moved on by a consumer since, from %s to %s; undo takes it to %s", k, offsetOf(m.New), stored, offsetOf(m.Old)))
		}
	}
	for _, k := range slices.SortedFunc(maps.Keys(trails), compareKeys) {
		if gap := trails[k].gap; gap != "" {
			gaps = append(gaps, fmt.Sprintf("%s has moved %s since, by a consumer that keeps no history or by a change that was not noted", k, gap))
		}
	}
	a.warnOfEach(append(gaps, moves...))
	return len(gaps) > 0
}

// Package change moves and removes positions, leaves what it takes to go back, and reads
// from the history who else has moved them.
package change

import (
	"context"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
	"github.com/offsetstore/offsetstore/history"
)

// Editor changes one store on behalf of one command.
type Editor struct {
	Store      stores.Store
	Console    *output.Console
	Command    string // its name in the history
	ConfigPath string // --command-config, for the commands that it suggests
}

// change is what undo needs to know of one command.
type change struct {
	Command string    `json:"command"`
	At      time.Time `json:"at"`
	Moves   []move    `json:"moves"`
	Skip    *skip     `json:"skip,omitempty"` // in place of moves

	// Others has the offsets that the command left alone, by topic and partition. They
	// show a later change that was not noted.
	Others map[string]map[int32]int64 `json:"others"`
}

// move is one partition's part of a change. nil is absence.
type move struct {
	Topic      string                `json:"topic"`
	Partition  int32                 `json:"partition"`
	Old        *offsetstore.Position `json:"old"`
	New        *offsetstore.Position `json:"new"`
	OldDamaged bool                  `json:"old_damaged,omitempty"`
}

func (m move) key() part.Key { return part.In(m.Topic, m.Partition) }

// targets is what a command is about to store. nil removes a position.
type targets map[part.Key]*offsetstore.Position

func targetsOf(positions []offsetstore.Position) targets {
	to := make(targets, len(positions))
	for _, p := range positions {
		to[part.Of(p)] = &p
	}
	return to
}

func newChange(command string, old stores.Contents, to targets) change {
	c := change{Command: command, At: time.Now(), Others: map[string]map[int32]int64{}}
	for _, k := range part.Keys(to) {
		c.Moves = append(c.Moves, move{k.Topic, k.Partition, old.Position(k), to[k], old.Damaged[k] != nil})
	}
	for k, p := range old.Positions {
		if _, changed := to[k]; !changed {
			if c.Others[k.Topic] == nil {
				c.Others[k.Topic] = map[int32]int64{}
			}
			c.Others[k.Topic][k.Partition] = p.Offset
		}
	}
	return c
}

// record calls write, which stores the targets, and leaves what it takes to go back.
// Trouble with that is only a warning.
//
// The page for undo comes before the write, so that a kill cannot part the two. The
// notes come after it, since they say what really was stored.
func (e Editor) record(ctx context.Context, to targets, write func() error) error {
	s := e.Store
	old, trouble := s.Read(ctx, nil)
	c := newChange(e.Command, old, to)
	var page string
	if trouble == nil && s.History() != nil {
		page, trouble = push(ctx, s, changePrefix, c)
	}
	if trouble != nil && s.History() != nil {
		// An earlier change must not pass for the last. Removing works on a full disk too.
		_ = trim(ctx, s, changePrefix, 0)
	}

	err := write()
	ctx = context.WithoutCancel(ctx) // what was written before a Ctrl-C counts
	known := true
	if err != nil {
		c.Moves, known = whatLanded(ctx, s, c.Moves, old)
	}
	switch {
	case !known: // the page stays, since going back is right in any case
	case len(c.Moves) == 0 && page != "":
		_ = s.WritePage(ctx, page, nil) // at worst undo finds that it has nothing to do
	case len(c.Moves) == 0:
	case s.History() == nil && trouble == nil:
		e.sayWayBack(c)
	case trouble != nil:
		e.Console.Say("warning: undo cannot take this change back: %v", trouble)
	default:
		e.note(ctx, c)
		_ = trim(ctx, s, changePrefix, maxChanges) // the next change tries again
	}
	return err
}

// whatLanded returns the moves that a write has made although it failed.
func whatLanded(ctx context.Context, s stores.Store, moves []move, old stores.Contents) (_ []move, known bool) {
	now, err := s.Read(ctx, nil)
	if err != nil {
		return nil, false
	}
	return slices.DeleteFunc(moves, func(m move) bool {
		k := m.key()
		return now.Offset(k) == old.Offset(k) || now.Offset(k) != output.Offset(m.New)
	}), true
}

const beforeChange = "before "

// note adds a change to the history.
func (e Editor) note(ctx context.Context, c change) {
	var notes []history.Note
	add := func(m move, p *offsetstore.Position, at time.Time, why string) {
		n := history.Note{Position: offsetstore.Position{Topic: m.Topic, Partition: m.Partition}, Absent: p == nil, At: at, Why: why}
		if p != nil {
			n.Position = *p
		}
		notes = append(notes, n)
	}
	for _, m := range c.Moves {
		if !m.OldDamaged {
			add(m, m.Old, c.At, beforeChange+c.Command)
		}
	}
	done := c.At.Add(max(time.Since(c.At), time.Nanosecond)) // later, whatever the clock does
	for _, m := range c.Moves {
		add(m, m.New, done, c.Command)
	}
	ctx, cancel := e.Store.Bounded(ctx, len(notes))
	defer cancel()
	if err := history.Append(ctx, e.Store.History(), notes...); err != nil {
		e.Console.Say("warning: the history lacks this change: %v", err)
	} else if err := history.Thin(ctx, e.Store.History()); err != nil {
		e.Console.Say("warning: %v", err)
	}
}

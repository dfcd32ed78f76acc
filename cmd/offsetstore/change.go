package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
)

// change is what undo needs to know of one command. It is stored as gzipped JSON, in a
// page of the history named undo1-NUMBER-RANDOM.
type change struct {
	Command string    `json:"command"`
	At      time.Time `json:"at"`
	Moves   []move    `json:"moves"`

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

func (m move) key() key { return key{m.Topic, m.Partition} }

// targets is what a command is about to store. nil removes a position.
type targets map[key]*offsetstore.Position

func targetsOf(positions ...offsetstore.Position) targets {
	to := make(targets, len(positions))
	for _, p := range positions {
		to[keyOf(p)] = &p
	}
	return to
}

func newChange(command string, old contents, to targets) change {
	c := change{Command: command, At: time.Now(), Others: map[string]map[int32]int64{}}
	for _, k := range slices.SortedFunc(maps.Keys(to), compareKeys) {
		c.Moves = append(c.Moves, move{k.topic, k.partition, old.position(k), to[k], old.damaged[k] != nil})
	}
	for k, p := range old.positions {
		if _, changed := to[k]; !changed {
			if c.Others[k.topic] == nil {
				c.Others[k.topic] = map[int32]int64{}
			}
			c.Others[k.topic][k.partition] = p.Offset
		}
	}
	return c
}

// change calls write, which stores the targets, and leaves what it takes to go back.
// Trouble with that is only a warning.
//
// The page for undo comes before the write, so that a kill cannot part the two. The
// notes come after it, since they say what really was stored.
func (a *app) change(ctx context.Context, s store, to targets, write func() error) error {
	old, trouble := a.read(ctx, s, nil)
	c := newChange(a.command, old, to)
	var page string
	if trouble == nil && s.history() != nil {
		page, trouble = a.pushChange(ctx, s, c)
	}
	if trouble != nil && s.history() != nil {
		// An earlier change must not pass for the last. Removing works on a full disk too.
		_ = a.dropChanges(ctx, s, 0)
	}

	err := write()
	ctx = context.WithoutCancel(ctx) // what was written before a Ctrl-C counts
	known := true
	if err != nil {
		c.Moves, known = a.whatLanded(ctx, s, c.Moves, old)
	}
	switch {
	case !known: // the page stays, since going back is right in any case
	case len(c.Moves) == 0 && page != "":
		_ = a.writePage(ctx, s, page, nil) // at worst undo finds that it has nothing to do
	case len(c.Moves) == 0:
	case s.history() == nil && trouble == nil:
		a.sayWayBack(s.location, c)
	case trouble != nil:
		a.say("warning: undo cannot take this change back: %v", trouble)
	default:
		a.note(ctx, s, c)
		_ = a.dropChanges(ctx, s, maxChanges) // the next change tries again
	}
	return err
}

// whatLanded returns the moves that a write has made although it failed.
func (a *app) whatLanded(ctx context.Context, s store, moves []move, old contents) (_ []move, known bool) {
	now, err := a.read(ctx, s, nil)
	if err != nil {
		return nil, false
	}
	return slices.DeleteFunc(moves, func(m move) bool {
		k := m.key()
		return now.offset(k) == old.offset(k) || now.offset(k) != offsetOf(m.New)
	}), true
}

const beforeChange = "before "

// note adds a change to the history.
func (a *app) note(ctx context.Context, s store, c change) {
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
	ctx, cancel := a.bounded(ctx, s, len(notes))
	defer cancel()
	if err := history.Append(ctx, s.history(), notes...); err != nil {
		a.say("warning: the history lacks this change: %v", err)
	} else if err := history.Thin(ctx, s.history()); err != nil {
		a.say("warning: %v", err)
	}
}

const (
	changePrefix = "undo1-"
	maxChanges   = 50
	changesRoom  = 6 << 20 // the newest is kept in any case
)

// changePages returns the pages of the changes, newest first.
func (a *app) changePages(ctx context.Context, s store) (pages []string, sizes map[string]int64, err error) {
	ctx, cancel := a.bounded(ctx, s, 0)
	defer cancel()
	sizes, err = s.history().ListHistory(ctx)
	pages = slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(page string) bool { return !strings.HasPrefix(page, changePrefix) })
	slices.Reverse(pages)
	return pages, sizes, err
}

// pushChange numbers the pages, since a clock may step back.
func (a *app) pushChange(ctx context.Context, s store, c change) (page string, _ error) {
	pages, _, err := a.changePages(ctx, s)
	if err != nil {
		return "", err
	}
	var last int
	if len(pages) > 0 {
		last, _ = strconv.Atoi(strings.Split(pages[0], "-")[1])
	}
	var data bytes.Buffer
	zip := gzip.NewWriter(&data)
	if err := errors.Join(json.NewEncoder(zip).Encode(c), zip.Close()); err != nil {
		return "", err
	}
	page = fmt.Sprintf("%s%09d-%08x", changePrefix, last+1, rand.Uint32())
	return page, a.writePage(ctx, s, page, data.Bytes())
}

func (a *app) readChange(ctx context.Context, s store, page string) (c change, _ error) {
	ctx, cancel := a.bounded(ctx, s, 30_000)
	defer cancel()
	data, err := s.history().ReadHistory(ctx, page)
	if err != nil {
		return c, err
	}
	zip, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(zip) // to its end, where the checksum is
	}
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	if err != nil {
		return c, fmt.Errorf("its page %s is damaged: %w", page, err)
	}
	return c, nil
}

// dropChanges keeps at most so many. It goes from the oldest, so that no gap arises.
func (a *app) dropChanges(ctx context.Context, s store, keep int) error {
	pages, sizes, err := a.changePages(ctx, s)
	var size int64
	for i, page := range pages {
		if size += sizes[page]; size > changesRoom {
			keep = min(keep, max(i, 1))
		}
	}
	for i := len(pages) - 1; i >= keep && err == nil; i-- {
		err = a.writePage(ctx, s, pages[i], nil)
	}
	return err
}

func (a *app) writePage(ctx context.Context, s store, page string, data []byte) error {
	ctx, cancel := a.bounded(ctx, s, len(data)/20)
	defer cancel()
	return s.history().WriteHistory(ctx, page, data)
}

// sayWayBack stands in for undo, where there is no history.
func (a *app) sayWayBack(l location, c change) {
	command := "offsetstore --store " + shellWord("kafka://"+l.address) + " --group " + shellWord(l.group)
	if a.commandConfig != "" {
		command += " --command-config " + shellWord(a.commandConfig)
	}
	a.say("Kafka keeps no history. To take this back, run:")
	for _, m := range c.Moves {
		switch {
		case m.OldDamaged:
		case m.Old == nil:
			a.say("  %s delete --topic=%s", command, m.key())
		case m.Old.Metadata == "" || m.Old.Validate() != nil:
			a.say("  %s set --metadata= -- %s %d %d", command, m.Topic, m.Partition, m.Old.Offset)
		default:
			a.say("  %s set --metadata=%s -- %s %d %d", command, shellWord(m.Old.Metadata), m.Topic, m.Partition, m.Old.Offset)
		}
	}
}

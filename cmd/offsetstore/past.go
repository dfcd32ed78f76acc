package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
)

// past is what the history knows of a moment, for reset --as-of.
type past struct {
	when       time.Time
	partitions map[key]*surroundings
	losses     []history.Note // that begin before it
}

// surroundings is a partition's notes around the moment. A zero note is none.
type surroundings struct {
	last, next history.Note
	redated    []history.Note // which may be from before the moment, by their writers' clocks
}

func (a *app) readPast(ctx context.Context, s store, when time.Time, in scope) (past, error) {
	p := past{when: when, partitions: map[key]*surroundings{}}
	err := a.readNotes(ctx, s, func(n history.Note) {
		k := keyOf(n.Position)
		if n.Why == history.Lost && !ownTime(n).After(when) {
			p.losses = append(p.losses, n)
		}
		if n.Why == history.Lost || !in.has(k) {
			return
		}
		if p.partitions[k] == nil {
			p.partitions[k] = new(surroundings)
		}
		switch around := p.partitions[k]; {
		case ownTime(n).After(when):
			if around.next.At.IsZero() || n.Compare(around.next) < 0 {
				around.next = n
			}
		case !n.Clock.IsZero():
			around.redated = append(around.redated, n)
		case n.Compare(around.last) > 0:
			around.last = n
		}
	})
	return p, err
}

func ownTime(n history.Note) time.Time {
	if n.Clock.IsZero() {
		return n.At
	}
	return n.Clock
}

// then returns the note to go back to. Where the clocks leave open which was the last,
// that is the lowest.
func (s *surroundings) then() history.Note {
	lowest := s.last
	for _, n := range s.redated {
		if n.At.After(s.last.At) && !n.Absent && (lowest.At.IsZero() || lowest.Absent || n.Offset < lowest.Offset) {
			lowest = n
		}
	}
	return lowest
}

func (p past) positions() map[key]offsetstore.Position {
	positions := map[key]offsetstore.Position{}
	for k, around := range p.partitions {
		if n := around.then(); !n.At.IsZero() && !n.Absent {
			positions[k] = n.Position
		}
	}
	return positions
}

// check names the partitions whose position of then is not known.
func (p past) check(keys []key, now contents) error {
	var doubts []string
	for _, k := range keys {
		if doubt := p.doubt(k, now); doubt != "" {
			doubts = append(doubts, fmt.Sprint(k, " ", doubt))
		}
	}
	if len(doubts) == 0 {
		return nil
	}
	return fmt.Errorf("nothing was changed, since some positions as of %s are not known:\n  %s\nChoose another time, or the other partitions with --topic",
		formatTime(p.when), strings.Join(firstFew(doubts), "\n  "))
}

func (p past) doubt(k key, now contents) string {
	around := p.partitions[k]
	if around == nil {
		return "has no history"
	}
	n := around.then()
	switch {
	case n.At.IsZero() && !around.next.At.IsZero():
		return "has no history that old; its first note is of " + formatTime(around.next.At)
	case n.At.IsZero() || n.Absent:
		return "had no position then"
	case !p.when.After(shownAt(n).Add(time.Millisecond)): // the note's own time, as history shows it
		return ""
	}
	lost := slices.IndexFunc(p.losses, func(loss history.Note) bool { return !loss.Until.Before(n.At) })
	if lost >= 0 && now.offset(k) != orDash(&n.Offset) {
		return fmt.Sprintf("was last seen at %d, and then %s", n.Offset, describeLoss(p.losses[lost]))
	}

	// Whoever comes next notes what it finds, which shows a move back that nobody noted.
	found := now.position(k)
	if next := around.next; !next.At.IsZero() {
		if found = nil; isFinding(next) && !next.Absent {
			found = &next.Position
		}
	}
	if found != nil && found.Offset < n.Offset && !isOtherTopic(found.TopicID, n.TopicID) {
		return fmt.Sprintf("was at %d at %s, and was moved back to %d at a time that is not noted", n.Offset, formatTime(n.At), found.Offset)
	}
	return ""
}

// isFinding reports whether a note's writer has found the position, and not stored it.
func isFinding(n history.Note) bool {
	return n.Why == history.Started || strings.HasPrefix(n.Why, beforeChange)
}

package change

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
	"github.com/offsetstore/offsetstore/history"
)

// Past is what the history knows of a moment.
type Past struct {
	when       time.Time
	partitions map[part.Key]*surroundings
	losses     []history.Note // that begin before it
}

// surroundings is a partition's notes from the moment on. A zero note is none.
type surroundings struct {
	last    history.Note
	redated []history.Note // which may be from before the moment, by their writers' clocks
	later   []history.Note
}

// ReadPast reads the notes in scope.
func ReadPast(ctx context.Context, s stores.Store, when time.Time, in part.Scope) (Past, error) {
	p := Past{when: when, partitions: map[part.Key]*surroundings{}}
	err := s.ReadNotes(ctx, func(n history.Note) {
		k, isLater := part.Of(n.Position), cmp.Or(n.Clock, n.At).After(when)
		if n.Why == history.Lost && !isLater {
			p.losses = append(p.losses, n)
		}
		if n.Why == history.Lost || !in.Has(k) {
			return
		}
		if p.partitions[k] == nil {
			p.partitions[k] = new(surroundings)
		}
		switch around := p.partitions[k]; {
		case isLater:
			n.Metadata = "" // which may be large, and only the offsets are followed
			around.later = append(around.later, n)
		case !n.Clock.IsZero():
			around.redated = append(around.redated, n)
		case n.Compare(around.last) > 0:
			around.last = n
		}
	})
	return p, err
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

// Positions returns those that were last noted at the moment.
func (p Past) Positions() map[part.Key]offsetstore.Position {
	positions := map[part.Key]offsetstore.Position{}
	for k, around := range p.partitions {
		if n := around.then(); !n.At.IsZero() && !n.Absent {
			positions[k] = n.Position
		}
	}
	return positions
}

// Check names the partitions whose position of then is not known.
func (p Past) Check(keys []part.Key, now stores.Contents) error {
	var doubts []string
	for _, k := range keys {
		if doubt := p.doubt(k, now); doubt != "" {
			doubts = append(doubts, fmt.Sprint(k, " ", doubt))
		}
	}
	if len(doubts) == 0 {
		return nil
	}
	return fmt.Errorf("nothing was changed, since some positions as of %s are not known:%s\nChoose a time that history shows, or the other partitions with --topic",
		output.Time(p.when), output.List(doubts))
}

func (p Past) doubt(k part.Key, now stores.Contents) string {
	around := p.partitions[k]
	if around == nil {
		return "has no history"
	}
	n := around.then()
	switch {
	case n.At.IsZero() && len(around.later) > 0:
		return "has no history that old; its first note is of " + output.Time(slices.MinFunc(around.later, history.Note.Compare).At)
	case n.At.IsZero() || n.Absent:
		return "had no position then"
	case p.isTimeOf(n):
		return ""
	}
	lost := slices.IndexFunc(p.losses, func(loss history.Note) bool { return !loss.Until.Before(n.At) })
	if lost >= 0 && now.Offset(k) != output.Offset(&n.Position) {
		return fmt.Sprintf("was last seen at %d, and then %s", n.Offset, DescribeLoss(p.losses[lost]))
	}

	t := trail{at: &n.Position, last: n, announced: strings.HasPrefix(n.Why, beforeChange)}
	for _, next := range InOrder(slices.Concat(around.redated, around.later)) {
		if next.Compare(n) > 0 {
			t.follow(next)
		}
	}
	if t.arrive(k, now); t.gap != "" {
		return fmt.Sprintf("was at %d at %s, and has moved %s since, %s", n.Offset, output.Time(ShownAt(n)), t.gap, byWhom)
	}
	return ""
}

// isTimeOf reports whether the moment is the note's own, as history shows it. Its position
// is then beyond doubt, whatever came after.
func (p Past) isTimeOf(n history.Note) bool {
	return slices.Contains([]string{output.Time(n.At), output.Time(ShownAt(n))}, output.Time(p.when))
}

// Package history keeps where a consumer's positions have been, in an
// [offsetstore.HistoryStore]. Package checkpoint and the command write it, and the command
// rewinds by it. docs/history.md has the format.
//
// A page is written once, under a name of its own, so writers need no lock. Pages are
// merged by writing the new one first, so a crash or a rival can only leave a note twice.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
)

// Note says that the store held a position at a time.
type Note struct {
	offsetstore.Position
	Absent bool // nothing was stored for the partition

	At  time.Time
	Why string // one of the constants below, or what the command did

	// Until is when the consumer let go, for Stopped. At is then its last write, since
	// someone else may have changed the position afterwards.
	Until time.Time

	// Clock is the writer's own reading, if [Append] has moved At. The store held the
	// position at some time between the two.
	Clock time.Time
}

// The values of Note.Why that are not the command's.
const (
	Started = "started"
	Running = "running"
	Stopped = "stopped"

	// Lost has no position. It stands for notes from At to Until that were damaged, or
	// could not be written.
	Lost = "lost"
)

// ByConsumer reports whether a consumer made the note.
func (n Note) ByConsumer() bool { return n.Why == Started || n.Why == Running || n.Why == Stopped }

// Compare orders notes by time, and then by partition. It is 0 for a note and its copy.
func (n Note) Compare(other Note) int {
	if byTime := n.At.Compare(other.At); byTime != 0 {
		return byTime
	}
	return cmp.Or(n.Until.Compare(other.Until), cmp.Compare(n.Topic, other.Topic), cmp.Compare(n.Partition, other.Partition), cmp.Compare(other.Why, n.Why))
}

// Append stores notes durably. Each partition's must be in order.
//
// If the history has a note from the future, the clock has stepped back or another
// writer's is ahead. The new notes are then dated after that one, which keeps
// their order, and get a Clock.
func Append(ctx context.Context, store offsetstore.HistoryStore, notes ...Note) error {
	if len(notes) == 0 {
		return nil
	}
	pages, err := listPages(ctx, store)
	if err != nil {
		return err
	}
	if len(pages) > 0 && pages[len(pages)-1].to.After(time.Now()) {
		notes = dateAfter(pages[len(pages)-1].to, notes)
	}
	return writePage(ctx, store, asNoted, notes)
}

func dateAfter(last time.Time, notes []Note) []Note {
	notes = slices.Clone(notes)
	for i := range notes {
		if !notes[i].At.After(last) {
			notes[i].At, notes[i].Clock = last.Add(1), notes[i].At
		}
		last = notes[i].At
		if !notes[i].Until.IsZero() && notes[i].Until.Before(last) {
			notes[i].Until = last
		}
	}
	return notes
}

// Read calls visit with every note, in no order, and perhaps twice. A damaged page
// comes as a note that is [Lost]. It works beside writers.
func Read(ctx context.Context, store offsetstore.HistoryStore, visit func(Note)) error {
	seen := map[string]bool{}
	for again := true; again; {
		again = false
		pages, err := listPages(ctx, store)
		if err != nil {
			return err
		}
		for _, p := range pages {
			if seen[p.name] {
				continue
			}
			seen[p.name] = true
			notes, err := readPage(ctx, store, p)
			if errors.Is(err, fs.ErrNotExist) {
				again = true // its notes have been merged into a page that the list lacks
			} else if err != nil {
				return err
			}
			for _, n := range notes {
				visit(n)
			}
		}
	}
	return nil
}

func fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("offsetstore: %s the history: %w", op, err)
}

package change

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
	"github.com/offsetstore/offsetstore/history"
)

const byWhom = "by a program that keeps no history or by a change that was not noted"

// trail follows a partition through its notes to the present, in search of a move that
// nobody noted.
type trail struct {
	at        *offsetstore.Position // where it is last known to have been
	last      history.Note
	announced bool   // a change has noted what it found, and not yet what it stored
	gap       string // the first move that nothing explains
}

// thinnedAfter is the age from which the history may drop a consumer's notes.
const thinnedAfter = 6 * time.Hour

// find takes a position that someone has come upon. The notes of a consumer's start after
// a stop may have been dropped, but never if they were the newest.
func (t *trail) find(p *offsetstore.Position, inNote bool) {
	running := t.last.ByConsumer() && (t.last.Why != history.Stopped || inNote && time.Since(t.last.At) > thinnedAfter)
	movedOn := running && p != nil && t.at != nil && (p.Offset > t.at.Offset || cluster.IsOtherTopic(p.TopicID, t.at.TopicID))
	if output.Offset(p) != output.Offset(t.at) && !movedOn && t.gap == "" {
		t.gap = fmt.Sprintf("from %s to %s", output.Offset(t.at), output.Offset(p))
	}
}

func (t *trail) follow(n history.Note) {
	p := positionIn(n)
	announces := strings.HasPrefix(n.Why, beforeChange)
	switch {
	case n.Why == history.Started && t.at == nil: // by its policy
	case n.Why == history.Started, announces:
		t.find(p, true)
	case !n.ByConsumer() && !t.announced: // a change has no note of a position that it could not read
		t.find(p, true)
	}
	t.at, t.last, t.announced = p, n, announces || t.announced && n.ByConsumer()
}

// arrive ends the trail at what is stored.
func (t *trail) arrive(k part.Key, now stores.Contents) {
	if now.Damaged[k] == nil {
		t.find(now.Position(k), false)
	}
}

func positionIn(n history.Note) *offsetstore.Position {
	if n.Absent {
		return nil
	}
	return &n.Position
}

// InOrder sorts notes and drops their copies, in place.
func InOrder(notes []history.Note) []history.Note {
	slices.SortFunc(notes, history.Note.Compare)
	return slices.CompactFunc(notes, func(a, b history.Note) bool { return a.Compare(b) == 0 })
}

// ShownAt is the time by which the operator knows a note.
func ShownAt(n history.Note) time.Time {
	if n.Until.After(n.At) {
		return n.Until
	}
	return n.At
}

// DescribeLoss is for a note that is history.Lost.
func DescribeLoss(n history.Note) string {
	return fmt.Sprintf("the history from %s to %s is damaged or was not written", output.Time(n.At.Add(-time.Millisecond)), output.Time(n.Until))
}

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

	// pastStop lets a consumer's note explain a move forwards even if it says that the
	// consumer has stopped. The notes of its next start may have been thinned or lost.
	pastStop bool
}

// find takes a position that someone has come upon.
func (t *trail) find(p *offsetstore.Position) {
	running := t.last.ByConsumer() && (t.last.Why != history.Stopped || t.pastStop)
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
		t.find(p)
	case !n.ByConsumer() && !t.announced: // a change has no note of a position that it could not read
		t.find(p)
	}
	t.at, t.last, t.announced = p, n, announces || t.announced && n.ByConsumer()
}

// arrive ends the trail at what is stored.
func (t *trail) arrive(k part.Key, now stores.Contents) {
	if now.Damaged[k] == nil {
		t.find(now.Position(k))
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

// Package oracle records what a log, its consumers and their store did, and judges
// that by the promises of the delivery semantics. The simulation and the chaos test
// share it.
package oracle

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Log is one partition of one topic. A topic that is made anew has other logs.
type Log struct {
	Topic, TopicID string
	Partition      int32
}

// Kind says what an [Event] is, and which of its fields count.
type Kind string

// The kinds of event.
const (
	// Produced is a record at Offset that consumers must get. Records with the same
	// Text keep their order. It may be added after the record has been handled.
	Produced Kind = "produced"
	// Deleted is the end of a log, whose records are no longer owed.
	Deleted Kind = "deleted"
	// StartsAt says that a log's first position must be Offset. Without it or StartsFrom it must be 0.
	StartsAt Kind = "starts at"
	// StartsFrom says that it must be no less than that.
	StartsFrom Kind = "starts from"

	// Failed is a try at a record that did not take effect.
	Failed Kind = "failed"
	// Handled is a record that has taken effect: its handler returned nil, or its
	// transaction committed.
	Handled Kind = "handled"
	// SetAside is a dead letter. It counts as handled, and may come twice.
	SetAside Kind = "set aside"
	// Stored is a position that a consumer wrote.
	Stored Kind = "stored"
	// StoredAhead is a range, from Offset to Next, that a stored position calls finished.
	StoredAhead Kind = "stored ahead"
	// Skipped is a record that an operator has marked, or tried to.
	Skipped Kind = "skipped"
	// Undone is finished work that has come again, as Text says.
	Undone Kind = "undone"
	// Stale is a handler or a hook that came out of turn, as Text says.
	Stale Kind = "found stale state"
	// Moved is a position that an operator wrote, or a seek.
	Moved Kind = "moved"

	// Killed is a member's death without a last commit.
	Killed Kind = "killed"
	// ReportedLoss is a member's end with ErrRecordsLost.
	ReportedLoss Kind = "reported a loss"
	// GaveUp is a member's end with the error in Text, which no lasting trouble explains.
	GaveUp Kind = "gave up"

	// Ends gives a log's end, once all faults are over and the consumers have had time.
	// The position must be there.
	Ends Kind = "ends"
	// Settled is the moment from which nothing may be handled, stored or complained of.
	Settled Kind = "settled"
	// Complained is a warning or a failed health check.
	Complained Kind = "complained"
	// Remark is only for the reader.
	Remark Kind = "remark"
)

// Event is one thing that happened.
type Event struct {
	Kind   Kind
	Member string
	Log    Log
	Offset int64
	Next   int64
	Text   string

	at time.Time
}

// History is events in the order of their happening. The zero value is ready, and it
// is safe for concurrent use.
type History struct {
	mu     sync.Mutex
	events []Event
}

// Add appends events, with no other in between.
func (h *History) Add(events ...Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range events {
		e.at = time.Now()
		h.events = append(h.events, e)
	}
}

// Remark adds a line for the reader.
func (h *History) Remark(member, text string) { h.Add(Event{Kind: Remark, Member: member, Text: text}) }

func (h *History) snapshot() []Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.events)
}

// String has a line for each event. Records that follow each other share one.
func (h *History) String() string {
	var text strings.Builder
	events := h.snapshot()
	for i := 0; i < len(events); i++ {
		first := events[i]
		for i+1 < len(events) && events[i].isFollowedBy(events[i+1]) {
			i++
		}
		fmt.Fprintf(&text, "%8.3f %v", first.at.Sub(events[0].at).Seconds(), first)
		if events[i].Offset != first.Offset {
			fmt.Fprintf(&text, " to %d", events[i].Offset)
		}
		text.WriteByte('\n')
	}
	return text.String()
}

func (e Event) isFollowedBy(next Event) bool {
	return (e.Kind == Produced || e.Kind == Handled || e.Kind == Failed) &&
		next.Kind == e.Kind && next.Member == e.Member && next.Log == e.Log && next.Offset == e.Offset+1
}

func (e Event) String() string {
	if e.Log == (Log{}) {
		return strings.TrimSpace(fmt.Sprintf("%s %s: %s", e.Member, e.Kind, e.Text))
	}
	if e.Kind == StoredAhead {
		return fmt.Sprintf("%s %s %v %d to %d", e.Member, e.Kind, e.Log, e.Offset, e.Next-1)
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s %v %d", e.Member, e.Kind, e.Log, e.Offset))
}

func (l Log) String() string { return fmt.Sprintf("%s(%.4s)/%d", l.Topic, l.TopicID, l.Partition) }

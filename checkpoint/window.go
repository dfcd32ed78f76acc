package checkpoint

import (
	"math"

	"github.com/offsetstore/offsetstore/internal/progress"
)

// window holds a partition's tracked steps that are not acked, in order. Whatever lies between
// them is finished. Steps are numbered as they come and no number is reused, so a stale
// ticket matches nothing.
type window struct {
	steps   []step // a ring of links through index 0, which is no step
	free    int32  // the first of the unused steps, which are linked by later
	count   int
	tail    uint64 // the next number
	cost    int    // bounds the size of the progress, whichever of the steps are acked
	ackedTo int64  // the offset after the highest that is finished
}

// step is one record, or one batch of Process.
type step struct {
	seq            uint64
	from           int64 // the position once all before it are acked
	first, next    int64
	earlier, later int32
}

const noStep = math.MaxUint64

func (w *window) len() int { return w.count }

// oldest and newest need a window that is not empty.
func (w *window) oldest() *step { return &w.steps[w.steps[0].later] }

func (w *window) newest() *step { return &w.steps[w.steps[0].earlier] }

// head returns the lowest number that is not acked.
func (w *window) head() uint64 {
	if w.count == 0 {
		return w.tail
	}
	return w.oldest().seq
}

// span counts the steps from the oldest that is not acked.
func (w *window) span() int { return int(w.tail - w.head()) }

func (w *window) holds(t Ticket) bool {
	return int(t.index) < len(w.steps) && w.steps[t.index].seq == t.seq
}

func (w *window) push(from, first, next int64) (seq uint64, index int32) {
	if len(w.steps) == 0 {
		w.steps = append(w.steps, step{seq: noStep})
	}
	if index = w.free; index == 0 {
		index, w.steps = int32(len(w.steps)), append(w.steps, step{})
	}
	last := w.steps[0].earlier
	w.free, w.steps[index] = w.steps[index].later, step{seq: w.tail, from: from, first: first, next: next, earlier: last}
	w.steps[last].later, w.steps[0].earlier = index, index
	w.count, w.tail, w.cost = w.count+1, w.tail+1, w.cost+w.costOf(index)
	return w.tail - 1, index
}

func (w *window) remove(index int32) {
	s := w.steps[index]
	w.cost -= w.costOf(index) + w.costOf(s.later)
	w.steps[s.earlier].later, w.steps[s.later].earlier = s.later, s.earlier
	w.steps[index], w.free = step{seq: noStep, later: w.free}, index
	w.count, w.cost = w.count-1, w.cost+w.costOf(s.later)
}

func (w *window) costOf(index int32) int {
	switch s := &w.steps[index]; {
	case index == 0:
		return 0
	case s.earlier == 0:
		return progress.Cost(0, s.next-s.first)
	default:
		return progress.Cost(s.first-w.steps[s.earlier].next, s.next-s.first)
	}
}

// all yields the steps in order.
func (w *window) all(yield func(*step) bool) {
	for i, n := int32(0), w.count; n > 0; n-- {
		if i = w.steps[i].later; !yield(&w.steps[i]) {
			return
		}
	}
}

// finished returns what lies between the steps, with the gaps in the log, up to the highest ack.
func (w *window) finished() (set progress.Set) {
	if w.count == 0 || w.ackedTo <= w.oldest().next {
		return nil
	}
	from := w.oldest().from
	for s := range w.all {
		set, from = set.Append(progress.Range{First: from, Next: min(s.first, w.ackedTo)}), s.next
	}
	return set.Append(progress.Range{First: from, Next: w.ackedTo})
}

func (w *window) clear() { *w = window{tail: w.tail} }

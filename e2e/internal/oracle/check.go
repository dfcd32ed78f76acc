package oracle

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Semantics is what the consumers promise.
type Semantics string

// The delivery semantics.
const (
	AtLeastOnce Semantics = "at least once"
	AtMostOnce  Semantics = "at most once"
	ExactlyOnce Semantics = "exactly once"
)

// The promises that a history can break.
var (
	ErrPhantom  = errors.New("a record was delivered that nobody should get")
	ErrStart    = errors.New("a log was started in the wrong place")
	ErrSkipped  = errors.New("a position passed a record that was not handled")
	ErrRepeated = errors.New("a record took effect twice")
	ErrOrder    = errors.New("a key's records were handled out of order")
	ErrWentBack = errors.New("a position went back")
	ErrHooks    = errors.New("the hooks did not enclose the handlers")
	ErrGaveUp   = errors.New("a consumer did not outlast short trouble")
	ErrStuck    = errors.New("a position did not reach the end after the recovery")
	ErrRestless = errors.New("the consumers did not fall silent after the recovery")
)

// Check returns the first breach of each promise, joined.
func (h *History) Check(semantics Semantics) error {
	c := checker{semantics: semantics, logs: map[Log]*logState{}, excused: map[string]bool{}}
	events := h.snapshot()
	produced := slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.Kind != Produced })
	slices.SortFunc(produced, func(a, b Event) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, e := range produced {
		c.log(e.Log).add(e.Offset, e.Text)
	}
	for _, e := range events {
		c.apply(e)
	}
	if semantics == AtMostOnce {
		c.checkLosses()
	}
	return errors.Join(c.breaches...)
}

type checker struct {
	semantics Semantics
	logs      map[Log]*logState
	excused   map[string]bool // the members that may have lost what they saved ahead
	settled   bool
	breaches  []error
}

type logState struct {
	records  []*record // by offset
	newest   map[string]*record
	deleted  bool
	start    Event // StartsAt or StartsFrom, if there was one
	started  bool
	position int64
}

type record struct {
	offset        int64
	before, after *record // with the same key

	owed     bool   // it must be handled before the position passes it
	released bool   // it holds its key back no longer: it was handled, or passed on purpose
	skipped  bool   // by an operator, so it may be left out from then on
	tried    bool   // a try has failed
	effects  int    // how often it took effect, less the replays that an operator asked for
	takenBy  string // the member that last saved past it
	// These count only since an operator last moved the position.
	taken  bool
	doneBy string
}

func (c *checker) log(log Log) *logState {
	if c.logs[log] == nil {
		c.logs[log] = &logState{newest: map[string]*record{}}
	}
	return c.logs[log]
}

func (l *logState) add(offset int64, key string) {
	r := &record{offset: offset, before: l.newest[key], owed: true}
	if r.before != nil {
		r.before.after = r
	}
	l.newest[key] = r
	l.records = append(l.records, r)
}

func (l *logState) index(offset int64) int {
	i, _ := slices.BinarySearchFunc(l.records, offset, func(r *record, offset int64) int { return cmp.Compare(r.offset, offset) })
	return i
}

// between returns the records from an offset up to, and without, another.
func (l *logState) between(from, to int64) []*record {
	return l.records[l.index(from):l.index(max(from, to))]
}

func (c *checker) breach(promise error, detail string) {
	if !errors.Is(errors.Join(c.breaches...), promise) {
		c.breaches = append(c.breaches, fmt.Errorf("%w: %s", promise, detail))
	}
}

func (c *checker) apply(e Event) {
	l := c.log(e.Log)
	if c.settled && slices.Contains([]Kind{Failed, Handled, SetAside, Stored, Complained}, e.Kind) {
		c.breach(ErrRestless, e.String())
	}
	switch e.Kind {
	case Deleted:
		l.deleted = true
	case StartsAt, StartsFrom:
		l.start = e
	case Failed, Handled, SetAside:
		c.deliver(l, e)
	case Stored:
		c.store(l, e)
	case StoredAhead:
		for _, r := range l.between(e.Offset, e.Next) {
			if r.owed {
				c.breach(ErrSkipped, fmt.Sprintf("%v, with %d", e, r.offset))
			}
		}
	case Skipped:
		for _, r := range l.between(e.Offset, e.Offset+1) {
			r.owed, r.released, r.skipped = false, true, true
		}
	case Undone:
		c.breach(ErrRepeated, e.String())
	case Stale:
		c.breach(ErrHooks, e.String())
	case Moved:
		l.move(e.Offset)
	case Killed, ReportedLoss:
		c.excused[e.Member] = true
	case GaveUp:
		c.breach(ErrGaveUp, e.String())
	case Ends:
		if !l.started || l.position != e.Offset {
			c.breach(ErrStuck, fmt.Sprintf("%v, and the position is %d", e, l.position))
		}
	case Settled:
		c.settled = true
	}
}

func (c *checker) deliver(l *logState, e Event) {
	found := l.between(e.Offset, e.Offset+1)
	if len(found) == 0 {
		c.breach(ErrPhantom, e.String())
		return
	}
	r := found[0]
	if e.Kind == Failed {
		r.tried = true
		return
	}
	if e.Kind == Handled {
		r.effects++
	}
	if r.effects > 1 && c.semantics != AtLeastOnce {
		c.breach(ErrRepeated, e.String())
	}
	// At most once, an earlier record may be lost, or still with a member that is out.
	if c.semantics != AtMostOnce && r.before != nil && !r.before.released {
		c.breach(ErrOrder, fmt.Sprintf("%v before %d", e, r.before.offset))
	}
	if c.semantics == AtMostOnce && r.taken && r.takenBy == e.Member && r.after != nil && r.after.doneBy == e.Member {
		c.breach(ErrOrder, fmt.Sprintf("%v after %d", e, r.after.offset))
	}
	if r.owed, r.released = false, true; r.taken {
		r.doneBy = e.Member
	}
}

func (c *checker) store(l *logState, e Event) {
	if !l.started {
		if e.Offset < l.start.Offset || e.Offset > l.start.Offset && l.start.Kind != StartsFrom {
			c.breach(ErrStart, fmt.Sprintf("%v, and not %d", e, l.start.Offset))
		}
		l.move(e.Offset)
		return
	}
	if e.Offset < l.position && c.semantics != AtMostOnce && !l.deleted {
		c.breach(ErrWentBack, fmt.Sprintf("%v after %d", e, l.position))
	}
	for _, r := range l.between(l.position, e.Offset) {
		if r.taken, r.takenBy = true, e.Member; r.owed && c.semantics != AtMostOnce {
			c.breach(ErrSkipped, fmt.Sprintf("%v, past %d", e, r.offset))
		}
	}
	l.position = e.Offset
}

// move follows a position that was chosen, and not reached.
func (l *logState) move(to int64) {
	for _, r := range l.between(l.position, to) {
		r.owed, r.released = false, true
	}
	for _, r := range l.between(to, l.position) {
		r.owed, r.takenBy = !r.skipped, ""
		r.effects--
	}
	for _, r := range l.records {
		r.taken, r.doneBy = false, ""
	}
	l.position, l.started = to, true
}

// checkLosses allows at-most-once to lose a record only with a death, a failed try or an error.
func (c *checker) checkLosses() {
	for log, l := range c.logs {
		for _, r := range l.between(0, l.position) {
			if r.owed && !r.tried && !c.excused[r.takenBy] {
				c.breach(ErrSkipped, fmt.Sprintf("%s saved past %v %d, and lost it without a word", r.takenBy, log, r.offset))
			}
		}
	}
}

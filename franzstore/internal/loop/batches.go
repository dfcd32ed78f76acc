package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// backlogPatience is how long a batch that is due waits for the next fetch of records
// which the log is known to hold.
const backlogPatience = time.Second

// batches is the delivery of batches that span partitions.
//
// One batch at a time is open. Runs offer their fetches, and wait until it has taken
// them; a run with records in a running batch waits for that to end. A position
// moves only by the items of a batch, so what a run leaves behind in the open one
// is simply read again.
type batches struct {
	mode      Delivery // of single records, for what ends the handlers
	handle    func(context.Context, []*kgo.Record) error
	size      int
	wait      time.Duration
	saveAhead bool
	changed   chan struct{}

	mu      sync.Mutex
	open    *batch
	spare   []item          // empty, for the next batch
	offers  []*share        // in the order in which they are served
	awaited map[*share]bool // those that are behind, and in no running batch
	fed     time.Time       // when a fetch last left more of a backlog to come
	acks    int             // since Checkpoint.Records last caused a commit
}

type batch struct {
	items  []item
	shares []*share
	due    time.Time
}

// share is a run's part in the batches. Its fields need batches.mu.
type share struct {
	run    *run
	behind bool // more of its records are on their way

	offered []*kgo.Record
	next    int64 // the position after them
	taken   chan struct{}

	batch      *batch // the open or running one that it has records in, or nil
	first, end int64  // the offset of the first of those, and the position after the last
}

// Batches returns the delivery of batches.
func Batches(cfg Config, handle func(context.Context, []*kgo.Record) error) Delivery {
	return &batches{
		mode: Records(cfg, nil), handle: handle, size: cfg.batchSize(), wait: cfg.BatchWait, saveAhead: cfg.Checkpoint.AtMostOnce,
		changed: make(chan struct{}, 1), open: &batch{}, awaited: map[*share]bool{},
	}
}

// update changes the state, lets the open batch take what it can, and wakes serve.
func (m *batches) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.fill()
	signal(m.changed)
}

func (m *batches) begin(r *run) {
	m.mode.begin(r)
	s := &share{run: r, taken: make(chan struct{}, 1)}
	r.share = s
	m.update(func() { m.setBehind(s, r.isBehind()) })
	context.AfterFunc(r.ctx, func() { m.update(func() { m.withdraw(s) }) })
}

func (m *batches) lose(r *run) { m.mode.lose(r) }

func (m *batches) deliver(r *run, records []*kgo.Record, next int64) error {
	s := r.share
	m.update(func() {
		if r.ctx.Err() == nil {
			s.offered, s.next = records, next
			m.offers = append(m.offers, s)
			m.setBehind(s, true) // until the run finds no further fetch
			if r.isBehind() {
				m.fed = time.Now()
			}
		}
	})
	select {
	case <-s.taken:
	case <-r.ctx.Done():
	}
	return r.ctx.Err()
}

func (m *batches) idle(r *run) (time.Time, error) {
	if s := r.share; !r.isBehind() {
		m.update(func() {
			m.setBehind(s, false)
			if r.flushing && s.batch == m.open {
				m.open.due = time.Now()
			}
		})
	}
	return time.Time{}, nil
}

func (m *batches) setBehind(s *share, behind bool) {
	s.behind = behind && s.run.ctx.Err() == nil
	if s.behind && !m.isRunning(s) {
		m.awaited[s] = true
	} else {
		delete(m.awaited, s)
	}
}

func (m *batches) isRunning(s *share) bool { return s.batch != nil && s.batch != m.open }

// withdraw gives back what a run that has ended has in no running batch.
func (m *batches) withdraw(s *share) {
	m.setBehind(s, false)
	m.offers = slices.DeleteFunc(m.offers, func(other *share) bool { return other == s })
	if b := m.open; s.batch == b {
		b.items = slices.DeleteFunc(b.items, func(it item) bool { return it.run == s.run })
		b.shares = slices.DeleteFunc(b.shares, func(other *share) bool { return other == s })
		s.batch = nil
		s.run.dequeue(s.first)
	}
}

// fill moves offered records into the open batch. An offer that does not fit goes to
// the back, so that the partitions get on evenly.
func (m *batches) fill() {
	for i := 0; i < len(m.offers) && len(m.open.items) < m.size; {
		s := m.offers[i]
		if m.isRunning(s) || s.run.ctx.Err() != nil {
			i++
			continue
		}
		m.offers = slices.Delete(m.offers, i, i+1)
		m.take(s, min(len(s.offered), m.size-len(m.open.items)))
		if len(s.offered) > 0 {
			m.offers = append(m.offers, s)
			continue
		}
		m.passMarkers(s)
		s.offered = nil
		s.taken <- struct{}{}
	}
}

func (m *batches) take(s *share, n int) {
	if n == 0 {
		return
	}
	b := m.open
	if len(b.items) == 0 {
		b.due = time.Now().Add(m.wait)
	}
	if s.batch == nil {
		s.batch, s.first = b, s.offered[0].Offset
		b.shares = append(b.shares, s)
		s.run.enqueue(s.first)
	}
	b.items = appendItems(b.items, s.run, s.offered[:n])
	s.offered, s.end = s.offered[n:], b.items[len(b.items)-1].next
}

// passMarkers lets the position go on to the end of an offer that was taken whole.
func (m *batches) passMarkers(s *share) {
	if s.batch == nil {
		s.run.advance(s.next)
		return
	}
	s.end = s.next
	for i, it := range slices.Backward(m.open.items) {
		if it.run == s.run {
			m.open.items[i].next = s.next
			return
		}
	}
}

// serve hands each batch to a worker. The batch goes on filling while it waits for one.
func (m *batches) serve(l *loop) {
	for m.awaitDue(l.ctx) {
		t := &batchTurn{turn: turn{l: l}}
		if t.acquire(l.ctx) != nil {
			return
		}
		m.awaitBacklog(l.ctx)
		switch b := m.seal(); {
		case len(b.items) == 0:
			t.release()
		case cap(l.workers) == 1 && l.cfg.Retry == nil: // no other batch could run meanwhile
			m.work(t, b)
		default:
			go m.work(t, b)
		}
	}
}

func (m *batches) state() (size, awaited int, due time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.open.items), len(m.awaited), m.open.due
}

func (m *batches) lastFed() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fed
}

func (m *batches) awaitDue(ctx context.Context) bool {
	for ctx.Err() == nil {
		size, _, due := m.state()
		switch {
		case size == 0:
			due = time.Time{}
		case size == m.size || !due.After(time.Now()):
			return true
		}
		awaitSignal(ctx, m.changed, due)
	}
	return false
}

func (m *batches) awaitBacklog(ctx context.Context) {
	for limit := time.Now().Add(backlogPatience); ctx.Err() == nil; awaitSignal(ctx, m.changed, limit) {
		if renewed := m.lastFed().Add(backlogPatience); renewed.After(limit) {
			limit = renewed
		}
		if size, awaited, _ := m.state(); size == m.size || awaited == 0 {
			return
		}
		if !limit.After(time.Now()) {
			// A partition whose broker is silent must not hold up every batch.
			m.update(func() {
				for s := range m.awaited {
					m.setBehind(s, false)
				}
			})
			return
		}
	}
}

// seal makes the open batch a running one, and opens another.
func (m *batches) seal() (b *batch) {
	m.update(func() {
		b = m.open
		for _, s := range slices.Clone(b.shares) {
			if s.run.ctx.Err() != nil || !s.run.start(s.first) {
				m.withdraw(s)
			}
			delete(m.awaited, s)
		}
		m.open, m.spare = &batch{items: m.spare}, nil
	})
	return b
}

// work runs a batch. The end of any of its runs is the end of the whole.
func (m *batches) work(t *batchTurn, b *batch) {
	defer t.release()
	var stopAdmitting, stopHandlers func()
	t.admitting, stopAdmitting = untilAnyEnds(b.shares, func(r *run) context.Context { return r.admitting })
	defer stopAdmitting()
	t.handlers, stopHandlers = untilAnyEnds(b.shares, func(r *run) context.Context { return r.handlers })
	defer stopHandlers()
	t.skip = advancePast
	t.apply = func(items []item) error {
		if err := call(func() error { return m.handle(t.handlers, recordsOf(items)) }); err != nil {
			return err
		}
		return advancePast(items)
	}

	err := errGoexit
	defer func() { m.finish(t, b, err) }()
	if m.saveAhead {
		if failure := save(t, b); failure != nil {
			err = checkpoint.StoreError{Err: failure}
			return
		}
	}
	err = t.settle(b.items, true)
}

func untilAnyEnds(shares []*share, of func(*run) context.Context) (context.Context, func()) {
	if len(shares) == 1 {
		return of(shares[0].run), func() {}
	}
	ctx, cancel := context.WithCancel(of(shares[0].run))
	var unwatch []func() bool
	for _, s := range shares[1:] {
		unwatch = append(unwatch, context.AfterFunc(of(s.run), cancel))
	}
	return ctx, func() {
		cancel()
		for _, stop := range unwatch {
			stop()
		}
	}
}

func advancePast(items []item) error {
	for i, it := range items {
		if i == len(items)-1 || items[i+1].run != it.run {
			it.run.advance(it.next)
		}
	}
	return nil
}

// save stores the positions after a batch in one commit, for at-most-once.
func save(t *batchTurn, b *batch) error {
	if err := t.admitting.Err(); err != nil {
		return err
	}
	for _, s := range b.shares {
		s.run.advance(s.end)
	}
	_ = t.l.cp.Commit(t.admitting) // its error may be another partition's, so each is asked
	for _, s := range b.shares {
		if err := s.run.part.Commit(t.admitting); err != nil {
			return err
		}
	}
	return nil
}

// errRedeliver ends a run whose records are to be read again, through no fault of its own.
var errRedeliver = errors.New("the partition starts again from its position")

// finish lets the batch's runs go on, or ends them if a record is not done.
func (m *batches) finish(t *batchTurn, b *batch, err error) {
	if err != nil {
		t.ended(err)
		if m.saveAhead {
			giveBack(t, b, err)
		}
		if !errors.As(err, new(checkpoint.StoreError)) {
			err = errRedeliver
		}
		for _, s := range b.shares {
			s.run.interrupt(err)
		}
	}
	m.update(func() {
		for _, s := range b.shares {
			s.batch = nil
			m.setBehind(s, s.behind)
			s.run.finish(s.first, true)
		}
		clear(b.items)
		m.spare = b.items[:0]
		m.acks += t.done
		if every := t.l.cfg.Checkpoint.Records; every > 0 && m.acks >= every && !m.saveAhead {
			m.acks %= every
			t.l.cp.CommitAsync(nil)
		}
	})
}

// giveBack returns what was saved ahead, apart from the records of a last try. If we
// cut that short, nothing else would name them.
func giveBack(t *batchTurn, b *batch, err error) {
	rest := b.items[t.done:]
	if !errors.Is(err, errPutOff) && len(t.current) > 0 {
		rest = rest[len(t.current):]
		if !t.isFailure(err) {
			t.l.fail(fmt.Errorf("offsetstore: handle: %w: a revoke or a stop cut a batch short (%s)", checkpoint.ErrRecordsLost, listExtents(extentsOf(t.current))))
		}
	}
	given := map[*run]bool{}
	for _, it := range rest {
		if !given[it.run] {
			given[it.run] = true
			if err := it.run.part.GiveBack(it.offset); err != nil {
				t.l.fail(err)
			}
		}
	}
}

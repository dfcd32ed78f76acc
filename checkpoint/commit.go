package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// A partition has at most one write in flight, and a write carries the newest
// value at its start. So an older commit can never land after a newer one.

// pending is a partition that must become durable up to a version.
type pending struct {
	p       *Partition
	version uint64
	hasAcks bool // it is no start and no seek
}

// pending needs p.mu.
func (p *Partition) pending() pending { return pending{p, p.version, p.version != p.chosen} }

// flush makes the partitions' current positions durable, except those that are
// lost meanwhile.
func (c *Checkpointer) flush(ctx context.Context, parts ...*Partition) error {
	vouch(ctx, parts, false)
	ended, err := c.write(ctx, parts)
	return withEnded(err, ended)
}

// withEnded adds to err why each of the partitions has ended.
func withEnded(err error, ended []*Partition) error {
	errs, told := []error{err}, map[*Partition]bool{}
	for _, p := range ended {
		if !told[p] {
			told[p] = true
			p.mu.Lock()
			errs = append(errs, p.fail("commit", p.ended))
			p.mu.Unlock()
		}
	}
	return core.Join(errs)
}

// write returns the partitions that can never be written, and the store's error. One that the
// store refuses by name does not hold back the others.
func (c *Checkpointer) write(ctx context.Context, parts []*Partition) (ended []*Partition, refusal error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	todo := make([]pending, len(parts))
	for i, p := range parts {
		p.mu.Lock()
		todo[i] = p.pending()
		p.mu.Unlock()
	}
	for size, share := len(todo), true; ; {
		todo = slices.DeleteFunc(todo, func(n pending) bool {
			n.p.mu.Lock()
			defer n.p.mu.Unlock()
			switch p := n.p; {
			case n.durable():
			case p.phase == abandoned:
				ended = append(ended, p)
			case p.phase >= released:
			case !p.isInDoubt():
				return false
			case !p.failed: // otherwise its end says more
				refusal = core.Join([]error{refusal, p.errInDoubt()})
			}
			return true
		})
		if len(todo) == 0 {
			return ended, refusal
		}
		if ctx.Err() != nil {
			if signal(c.again); len(c.flushTurn) > 0 {
				return ended, fmt.Errorf("checkpoint: gave up waiting for BeforeCommit: %w", whyOver(ctx))
			}
			return ended, noAnswer(ctx)
		}
		w := c.queueWrite(ctx, todo[:min(size, len(todo))], share)
		if w == nil {
			todo[0].p.mu.Lock()
			busy := todo[0].p.writing
			todo[0].p.mu.Unlock()
			_ = wait(ctx, busy) // the next round looks at ctx
			continue
		}
		switch {
		case wait(ctx, w.reported) != nil, w.err == nil, errors.Is(w.err, errWithdrawn):
		case w.fenced: // the next round reports those, and writes the others
		case w.shared:
			share = false // the failure may be another caller's
		case errors.Is(w.err, offsetstore.ErrFenced):
			size = 1 // the store did not say which, so find out
		default:
			refused, before := namedBy(w.err, IsPermanent), len(todo)
			if todo = slices.DeleteFunc(todo, func(n pending) bool { return refused[n.p.key] != nil }); len(todo) == before {
				return ended, w.err
			}
			refusal = core.Join([]error{refusal, w.err})
		}
	}
}

// startLinger is how long a start waits for the write in flight, so that others can share the next.
const startLinger = 20 * time.Millisecond

// queued is a flush that waits to share a write.
type queued struct {
	todo  []pending
	taken chan *write // gets the write of the flush that has taken todo along
}

// queueWrite is startWrite once there is room for a write. The flushes that have
// queued up meanwhile go in one write, so a crowd of them costs few commits.
func (c *Checkpointer) queueWrite(ctx context.Context, todo []pending, share bool) *write {
	// Starts come in crowds, and each write of their own could cost the store a new connection.
	newest := c.newest.Load()
	lingers := share && !todo[0].hasAcks && newest != nil && len(c.writes) > 0
	if !lingers {
		select {
		case c.writes <- struct{}{}:
			return c.startWrite(ctx, todo, false)
		default:
		}
	}
	self := &queued{slices.Clone(todo), make(chan *write, 1)} // it may be read after this call has given up
	if share {
		c.mu.Lock()
		c.queue = append(c.queue, self)
		c.mu.Unlock()
	}
	if lingers {
		briefly, cancel := context.WithTimeout(ctx, startLinger)
		_ = wait(briefly, *newest)
		cancel()
	}
	select {
	case w := <-self.taken:
		return w
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		c.queue = slices.DeleteFunc(c.queue, func(q *queued) bool { return q == self })
		return nil
	case c.writes <- struct{}{}:
	}
	if !share {
		return c.startWrite(ctx, todo, false)
	}
	c.mu.Lock()
	queue := c.queue
	c.queue = nil
	c.mu.Unlock()
	var all []pending
	for _, q := range queue {
		all = append(all, q.todo...)
	}
	// Not under ctx, whose end must not fail the others.
	shared, cancel := context.WithTimeout(c.life, storeTimeout)
	w := c.startWrite(shared, all, true)
	go func() {
		defer cancel()
		if w != nil {
			<-w.landed
		}
	}()
	for _, q := range queue {
		q.taken <- w
	}
	return <-self.taken // from here, or from a flush that came just before
}

// durable reports whether the version, or a later one, is stored. It needs p.mu.
func (n pending) durable() bool {
	p := n.p
	if p.writing == nil && p.known && p.saved == p.current() {
		p.savedVersion = p.version
		p.unlist()
	}
	return p.savedVersion >= n.version
}

// write is one call of the store's Commit.
type write struct {
	parts     []pending
	positions []offsetstore.Position
	began     time.Time
	landed    chan struct{} // the store has returned
	reported  chan struct{} // and so has OnCommit
	err       error
	fenced    bool // err has ended a partition
	shared    bool // it serves several flushes
}

// startWrite writes those of todo that have no write in flight. If there are
// none, it returns nil. It takes over the caller's place in c.writes.
func (c *Checkpointer) startWrite(ctx context.Context, todo []pending, shared bool) *write {
	w := &write{landed: make(chan struct{}), reported: make(chan struct{}), shared: shared}
	w.parts, w.positions = make([]pending, 0, len(todo)), make([]offsetstore.Position, 0, len(todo))
	w.began = time.Now()
	for _, n := range todo {
		p := n.p
		p.mu.Lock()
		if p.writing == nil && p.phase < released && !n.durable() && !p.isInDoubt() {
			if len(w.parts) == 0 {
				c.tasks.Add(1) // while p is not released, Close has not begun to wait
			}
			p.writing = w.landed
			p.unsaved.begin(w.began)
			w.parts = append(w.parts, p.pending())
			w.positions = append(w.positions, p.position(p.current()))
			p.sending = p.acked.offset
		}
		p.mu.Unlock()
	}
	if len(w.parts) == 0 {
		<-c.writes
		return nil
	}
	landed := w.landed // alone, so that the positions are not kept
	c.newest.Store(&landed)
	// On a goroutine of its own, since a store may hang and ignore ctx.
	go c.run(ctx, w)
	return w
}

func (c *Checkpointer) run(ctx context.Context, w *write) {
	defer c.tasks.Done()
	defer close(w.reported)
	marked := make(chan struct{})
	watchdog := time.AfterFunc(storeTimeout, func() {
		defer close(marked)
		for _, n := range w.parts {
			n.p.mu.Lock()
			n.p.overdue = true
			n.p.mu.Unlock()
		}
		c.count(w.began, fmt.Errorf("%w: %w", errNoAnswer, context.DeadlineExceeded))
	})
	if w.err = c.beforeCommit(ctx, w); w.err == nil {
		w.err = c.store.Commit(context.WithValue(ctx, committingKey{}, true), slices.Clone(w.positions)...)
	}
	if w.err == nil {
		c.readBack(ctx, w.positions)
	}
	overdue := !watchdog.Stop()
	<-c.writes
	if overdue {
		<-marked
	}

	c.reporting.Lock()
	defer c.reporting.Unlock()
	isNews := !errors.Is(w.err, errWithdrawn)
	if isNews && (!overdue || w.err == nil) { // a write fails only once
		c.count(w.began, w.err)
	}
	w.settle()
	close(w.landed)
	if w.err != nil || overdue {
		signal(c.again)
	}
	if isNews && c.cfg.OnCommit != nil {
		c.cfg.OnCommit(w.positions, w.err)
	}
}

// settle gives the write's result to its partitions.
func (w *write) settle() {
	fenced, refused := namedBy(w.err, isFenced), namedBy(w.err, IsPermanent)
	if only := w.parts[0].p.key; len(w.parts) == 1 && fenced[only] == nil && isFenced(w.err) {
		fenced[only] = w.err
	}
	refusedAll, now := len(refused) == 0 && IsPermanent(w.err) && !isFenced(w.err), time.Now()
	for i, n := range w.parts {
		p, written := n.p, w.positions[i]
		p.mu.Lock()
		p.writing, p.overdue, p.known, p.sending = nil, false, false, 0
		if p.unsaved.settle(w.err); p.hasRoom() || p.c.keeps.isUnknown() { // the write may have shown what the store keeps
			p.wake()
		}
		switch {
		case w.err == nil:
			p.savedVersion = n.version
			p.noteSaved(written, now)
		case !isFenced(w.err):
			p.highest = max(p.highest, written.Offset) // it may have landed
		}
		switch {
		case fenced[p.key] != nil:
			w.fenced = true
			p.failWith(abandoned, fenced[p.key])
		case p.phase == active && (refusedAll || refused[p.key] != nil):
			p.failWith(ending, cmp.Or(refused[p.key], w.err))
		case p.known && p.version == n.version:
			p.unlist()
		}
		if p.phase >= released {
			p.c.forget(p)
		}
		p.mu.Unlock()
	}
}

// namedBy finds the partitions that err names with a cause that is wanted.
func namedBy(err error, wanted func(error) bool) map[core.Key]error {
	causes := map[core.Key]error{}
	for todo := []error{err}; len(todo) > 0; todo = todo[1:] {
		switch err := todo[0].(type) { //nolint:errorlint // walks the tree itself, to find every match
		case *offsetstore.Error:
			if wanted(err) {
				causes[core.Key{Topic: err.Topic, Partition: err.Partition}] = err.Err
			}
		case interface{ Unwrap() error }:
			todo = append(todo, err.Unwrap())
		case interface{ Unwrap() []error }:
			todo = append(todo, err.Unwrap()...)
		}
	}
	return causes
}

// background commits by interval and by count, and retries after failures.
func (c *Checkpointer) background() {
	var tick <-chan time.Time
	if c.cfg.Interval > 0 {
		ticker := time.NewTicker(c.cfg.Interval)
		defer ticker.Stop()
		tick = ticker.C
	}
	var retry *Backoff // nil while all is well
	for {
		if retry == nil {
			select {
			case <-tick:
			case <-c.due:
			case <-c.again:
				retry = newRetry()
			case <-c.life.Done():
				return
			}
		}
		if retry != nil && !retry.Sleep(c.life) {
			return
		}
		dirty, err := c.changedPartitions()
		if err != nil {
			return
		}
		err = c.flush(c.life, slices.DeleteFunc(dirty, (*Partition).wouldHoldUp)...)
		select {
		case <-c.again:
		default:
			if err == nil {
				retry = nil
				continue
			}
		}
		retry = cmp.Or(retry, newRetry())
	}
}

func newRetry() *Backoff { return &Backoff{Longest: slowestRetry} }

var errNoAnswer = errors.New("checkpoint: gave up waiting for the store, so what it holds is unknown")

func noAnswer(ctx context.Context) error { return fmt.Errorf("%w: %w", errNoAnswer, whyOver(ctx)) }

// whyOver does not let a caller whose patience has run out pass for one that has cancelled.
func whyOver(ctx context.Context) error {
	if cause := context.Cause(ctx); errors.Is(cause, context.DeadlineExceeded) {
		return cause
	}
	return ctx.Err()
}

// wait waits for a write, if there is one.
func wait(ctx context.Context, done <-chan struct{}) error {
	if done == nil {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return noAnswer(ctx)
	}
}

func signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// The dirty list lets a commit cost what has changed, not what is assigned.

func (c *Checkpointer) addDirty(p *Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.dirtyAt = len(c.dirty)
	c.dirty = append(c.dirty, p)
}

func (c *Checkpointer) removeDirty(p *Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := len(c.dirty) - 1
	moved := c.dirty[last]
	c.dirty[p.dirtyAt], moved.dirtyAt = moved, p.dirtyAt
	c.dirty[last] = nil
	c.dirty = c.dirty[:last]
}

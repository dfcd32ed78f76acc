package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
)

// A partition has at most one write in flight, and a write carries the newest
// value at its start. So an older commit can never land after a newer one.

// pending is a partition that must become durable up to a version.
type pending struct {
	p       *Partition
	version uint64
}

// flush makes the partitions' current positions durable, except those that are
// released meanwhile.
func (c *Checkpointer) flush(ctx context.Context, parts ...*Partition) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	todo := make([]pending, len(parts))
	for i, p := range parts {
		p.mu.Lock()
		todo[i] = pending{p, p.version}
		p.mu.Unlock()
	}
	var fenced []error
	for size := len(todo); ; {
		if todo = slices.DeleteFunc(todo, pending.settled); len(todo) == 0 {
			return errors.Join(fenced...)
		}
		if err := ctx.Err(); err != nil {
			return errors.Join(append(fenced, noAnswer(ctx))...)
		}
		w, busy := c.startWrite(ctx, todo[:min(size, len(todo))])
		if w == nil {
			_ = wait(ctx, busy) // the next round looks at ctx
			continue
		}
		if err := wait(ctx, w.reported); err != nil {
			return errors.Join(append(fenced, err)...)
		}
		switch {
		case w.err == nil:
		case w.fenced:
			fenced = append(fenced, w.err) // the others are written without it
		case errors.Is(w.err, offsetstore.ErrFenced):
			size = 1 // the store did not say which, so find out
		default:
			return errors.Join(append(fenced, w.err)...)
		}
	}
}

// settled reports whether nothing is left to do for the partition.
func (n pending) settled() bool {
	p := n.p
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.writing == nil && p.known && p.saved == p.acked {
		p.savedVersion = p.version
		p.unlist()
	}
	return p.released || p.savedVersion >= n.version
}

// write is one call of the store's Commit.
type write struct {
	parts     []pending
	positions []offsetstore.Position
	landed    chan struct{} // the store has returned
	reported  chan struct{} // and so has OnCommit
	err       error
	fenced    bool // err has ended a partition
}

// startWrite writes those of todo that have no write in flight. If there are
// none, it returns a write to wait for.
func (c *Checkpointer) startWrite(ctx context.Context, todo []pending) (_ *write, busy chan struct{}) {
	w := &write{landed: make(chan struct{}), reported: make(chan struct{})}
	for _, n := range todo {
		p := n.p
		p.mu.Lock()
		if p.writing != nil {
			busy = p.writing
		} else if !p.released {
			if len(w.parts) == 0 {
				c.tasks.Add(1) // while p is not released, Close has not begun to wait
			}
			p.writing = w.landed
			w.parts = append(w.parts, pending{p, p.version})
			w.positions = append(w.positions, offsetstore.Position{Topic: p.topic, Partition: p.partition,
				Offset: p.acked.offset, TopicID: p.acked.topicID, Metadata: p.acked.metadata, Token: p.token})
		}
		p.mu.Unlock()
	}
	if len(w.parts) == 0 {
		return nil, busy
	}
	// On a goroutine of its own, since a store may hang and ignore ctx.
	go func() {
		defer c.tasks.Done()
		defer close(w.reported)
		w.err = c.store.Commit(ctx, slices.Clone(w.positions)...)
		c.reporting.Lock()
		defer c.reporting.Unlock()
		w.settle()
		c.report(w.positions, w.err, w.landed)
	}()
	return w, nil
}

// settle gives the write's result to its partitions.
func (w *write) settle() {
	fenced := map[key]error{}
	if collectFenced(w.err, fenced); len(w.parts) == 1 && len(fenced) == 0 && errors.Is(w.err, offsetstore.ErrFenced) {
		fenced[w.parts[0].p.key] = w.err
	}
	for i, n := range w.parts {
		p, written := n.p, w.positions[i]
		p.mu.Lock()
		p.writing = nil
		if p.known = w.err == nil; p.known {
			p.saved, p.savedVersion = value{written.Offset, written.TopicID, written.Metadata}, n.version
		}
		if cause := fenced[p.key]; cause != nil {
			w.fenced = true
			p.ended = fmt.Errorf("%w: %w", ErrRevoked, cause)
			p.release(nil)
		} else if p.released {
			p.c.forget(p)
		} else if p.known && p.version == n.version {
			p.unlist()
		}
		p.mu.Unlock()
	}
}

// collectFenced finds the partitions that err names as fenced.
func collectFenced(err error, into map[key]error) {
	switch err := err.(type) { //nolint:errorlint // walks the tree itself, to find every match
	case *offsetstore.Error:
		if errors.Is(err, offsetstore.ErrFenced) {
			into[key{err.Topic, err.Partition}] = err.Err
		}
	case interface{ Unwrap() error }:
		collectFenced(err.Unwrap(), into)
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			collectFenced(inner, into)
		}
	}
}

// report records a write, lets its waiters go on, and tells the user.
func (c *Checkpointer) report(positions []offsetstore.Position, err error, landed chan struct{}) {
	c.count(err)
	close(landed)
	if err != nil {
		signal(c.failed)
	}
	if c.cfg.OnCommit != nil {
		c.cfg.OnCommit(positions, err)
	}
}

// background commits by interval and by count, and retries after failures.
func (c *Checkpointer) background() {
	const firstRetry, slowestRetry = 100 * time.Millisecond, 5 * time.Second
	var tick <-chan time.Time
	if c.cfg.Interval > 0 {
		ticker := time.NewTicker(c.cfg.Interval)
		defer ticker.Stop()
		tick = ticker.C
	}
	for pause := time.Duration(0); ; {
		if pause == 0 {
			select {
			case <-tick:
			case <-c.due:
			case <-c.failed:
				pause = firstRetry
			case <-c.life.Done():
				return
			}
		}
		if pause > 0 {
			select {
			case <-time.After(pause):
			case <-c.life.Done():
				return
			}
		}
		err := c.Commit(c.life)
		if errors.Is(err, errClosed) || c.life.Err() != nil {
			return
		}
		if errors.Is(err, errNoAnswer) {
			c.count(err) // the write itself has no result to report yet
		}
		select {
		case <-c.failed:
		default:
			if err == nil {
				pause = 0
				continue
			}
		}
		pause = min(max(2*pause, firstRetry), slowestRetry)
	}
}

var errNoAnswer = errors.New("checkpoint: gave up waiting for the store, so what it holds is unknown")

func noAnswer(ctx context.Context) error { return fmt.Errorf("%w: %w", errNoAnswer, ctx.Err()) }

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

func (c *Checkpointer) forget(p *Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parts[p.key] == p {
		delete(c.parts, p.key)
	}
}

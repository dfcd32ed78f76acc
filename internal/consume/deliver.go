package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// chunkSize is how many records a partition handles in one turn and, under
// at-most-once, how many it saves ahead.
const chunkSize = 256

// delivery takes one run's records to the handler.
//
// When the run ends in good order, queued records before the newest that has
// started are still handled, for a grace period, and later ones are not. The
// position then has no holes behind it, so nothing is repeated or lost.
type delivery[R any] struct {
	l    *loop[R]
	key  Key
	part *checkpoint.Partition

	ctx          context.Context // the run
	handlers     context.Context // once it has ended, no record starts
	stopHandlers context.CancelFunc

	mu      sync.Mutex
	idle    sync.Cond
	queued  int // with those that are running
	running int
	started int64 // the highest offset given to the handler
}

// saveError is a failure to save ahead.
type saveError struct{ error }

func (e saveError) Unwrap() error { return e.error }

func (l *loop[R]) newDelivery(ctx context.Context, key Key, part *checkpoint.Partition) *delivery[R] {
	d := &delivery[R]{l: l, key: key, part: part, ctx: ctx, started: -1}
	d.idle.L = &d.mu
	parent := l.ctx
	if l.cfg.Checkpoint.AtMostOnce {
		parent = l.unfailed // a record that is cut short would be lost
	}
	d.handlers, d.stopHandlers = context.WithCancel(parent)
	context.AfterFunc(ctx, func() {
		if part.Err() == nil {
			sleep(d.handlers, grace)
		}
		d.stopHandlers()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.idle.Broadcast()
	})
	return d
}

func (d *delivery[R]) deliver(batch Batch[R]) error {
	size, deliver := chunkSize, d.dispatch
	if cfg := d.l.cfg.Checkpoint; cfg.AtMostOnce {
		size, deliver = min(chunkSize, cmp.Or(cfg.MaxInFlight, chunkSize)), d.saveAndDispatch
	}
	for chunk := range slices.Chunk(batch.Records, size) {
		if err := deliver(chunk); err != nil {
			return err
		}
	}
	return d.part.Advance(batch.Next)
}

// saveAndDispatch is at-most-once. If the run ends midway, it gives back the
// records that did not start.
func (d *delivery[R]) saveAndDispatch(chunk []R) error {
	before, next := d.part.Next(), d.l.src.Offset(chunk[len(chunk)-1])+1
	saved := false
	err := d.part.Process(d.ctx, next, func() error {
		saved = true
		defer d.wait()
		return d.dispatch(chunk)
	})
	if !saved {
		return saveError{err}
	}
	if resume := max(before, d.started+1); resume < next {
		// The position moves even if this write is cut short, and the commit that
		// ends the run stores it.
		_ = d.part.Seek(d.ctx, resume)
	}
	return cmp.Or(err, d.ctx.Err())
}

func (d *delivery[R]) dispatch(chunk []R) error {
	w := d.l.workers
	if w.queues == nil {
		select {
		case w.turn <- struct{}{}:
			defer func() { <-w.turn }()
		case <-d.ctx.Done():
			return d.ctx.Err()
		}
	}
	for _, record := range chunk {
		if err := d.ctx.Err(); err != nil {
			return err
		}
		j := job[R]{d: d, record: record, offset: d.l.src.Offset(record)}
		if !d.l.cfg.Checkpoint.AtMostOnce {
			var err error
			if j.ticket, err = d.part.Track(d.ctx, j.offset); err != nil {
				return err
			}
		}
		if w.queues == nil {
			d.started = j.offset
			j.handle()
			continue
		}
		d.count(1, 0)
		select {
		case w.queueFor(d.l.src.Key(record)) <- j:
		case <-d.ctx.Done():
			d.count(-1, 0)
			return d.ctx.Err()
		}
	}
	return d.ctx.Err()
}

func (d *delivery[R]) count(queued, running int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queued += queued
	d.running += running
	if d.running == 0 {
		d.idle.Broadcast()
	}
}

// wait returns when no record is running and none will start.
func (d *delivery[R]) wait() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.running > 0 || d.queued > 0 && d.handlers.Err() == nil {
		d.idle.Wait()
	}
}

// finish is called once the run's context has ended.
func (d *delivery[R]) finish() {
	d.wait()
	d.stopHandlers()
}

// job is one record on its way to the handler.
type job[R any] struct {
	d      *delivery[R]
	record R
	offset int64
	ticket checkpoint.Ticket
}

// work is a worker's way to handle.
func (j job[R]) work() {
	d := j.d
	d.mu.Lock()
	start := d.handlers.Err() == nil && (d.ctx.Err() == nil || j.offset < d.started)
	if start {
		d.started = max(d.started, j.offset)
		d.running++
	}
	d.mu.Unlock()
	if !start {
		d.count(-1, 0)
		return
	}
	defer d.count(-1, -1)
	j.handle()
}

func (j job[R]) handle() {
	d := j.d
	err := errGoexit
	defer func() {
		if err == nil {
			j.ticket.Ack()
			return
		}
		if p := recover(); p != nil {
			d.l.fail(j.fail(fmt.Errorf("the handler panicked: %v\n%s", p, debug.Stack())))
		} else if !d.causedByStop(err) {
			d.l.fail(j.fail(err))
		}
	}()
	err = d.l.handle(d.handlers, j.record)
}

var errGoexit = errors.New("the handler ended its goroutine")

func (j job[R]) fail(err error) error {
	return &offsetstore.Error{Op: "handle", Topic: j.d.key.Topic, Partition: j.d.key.Partition, Err: fmt.Errorf("offset %d: %w", j.offset, err)}
}

// causedByStop reports whether a handler failed only because its context ended.
// If that was our doing any error is taken so, since libraries report it in
// their own ways and the record's next owner will meet a real one again.
func (d *delivery[R]) causedByStop(err error) bool {
	if d.handlers.Err() == nil || errors.Is(err, errGoexit) {
		return false
	}
	return d.l.caller.Err() == nil || errors.Is(err, d.handlers.Err()) || errors.Is(err, context.Cause(d.handlers))
}

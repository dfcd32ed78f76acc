package consume

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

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
	l   *loop[R]
	key Key
	*assignment

	ctx          context.Context // the run
	handlers     context.Context // once it has ended, no record starts
	stopHandlers context.CancelFunc

	mu      sync.Mutex
	idle    sync.Cond
	queued  int // with those that are running
	running int
	started int64 // the highest offset given to the handler

	finished atomic.Int64 // records that the workers have handled
}

// saveError is a failure of a write that delivery waits for.
type saveError struct{ error }

func (e saveError) Unwrap() error { return e.error }

func (l *loop[R]) newDelivery(ctx context.Context, key Key, a *assignment) *delivery[R] {
	d := &delivery[R]{l: l, key: key, assignment: a, ctx: ctx, started: -1}
	d.idle.L = &d.mu
	parent := l.ctx
	if l.cfg.Checkpoint.AtMostOnce || l.tx != nil {
		parent = l.unfailed // a record that is cut short would be lost, and a batch undone
	}
	d.handlers, d.stopHandlers = context.WithCancel(parent)
	context.AfterFunc(ctx, func() {
		// Under at-most-once a record that is left out is lost, so the grace lasts
		// as long as handlers keep finishing.
		for a.part.Err() == nil {
			before := d.finished.Load()
			if !sleep(d.handlers, grace) || !l.cfg.Checkpoint.AtMostOnce || d.finished.Load() == before {
				break
			}
		}
		d.stopHandlers()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.idle.Broadcast()
	})
	return d
}

// next returns where the partition would resume.
func (d *delivery[R]) next() int64 {
	if d.l.tx != nil {
		return d.stored.Load()
	}
	return d.part.Next()
}

func (d *delivery[R]) seek(ctx context.Context, offset int64) error {
	if d.l.tx != nil {
		return d.transact(ctx, nil, offset)
	}
	return d.part.Seek(ctx, offset)
}

func (d *delivery[R]) deliver(batch Batch[R]) error {
	if d.l.tx != nil {
		return d.deliverTx(batch)
	}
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
	saved, finished := false, d.finished.Load()
	err := d.part.Process(d.ctx, next, func() error {
		saved = true
		defer d.wait()
		return d.dispatch(chunk)
	})
	if !saved {
		return saveError{err}
	}
	if d.l.workers.queues != nil {
		kept := sort.Search(len(chunk), func(i int) bool { return d.l.src.Offset(chunk[i]) > d.started })
		if lost := int64(kept) - (d.finished.Load() - finished); lost > 0 {
			d.l.log.logger.Warn("offsetstore: records that were saved ahead did not reach the handler, and are lost",
				"topic", d.key.Topic, "partition", d.key.Partition, "records", lost, "from", before, "to", d.started)
		}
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
		return d.handleInTurn(chunk)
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

// handleInTurn is dispatch with one worker. Its records finish in order, so they
// need tickets only if acks are counted.
func (d *delivery[R]) handleInTurn(chunk []R) (err error) {
	l := d.l
	select {
	case l.workers.turn <- struct{}{}:
		defer func() { <-l.workers.turn }()
	case <-d.ctx.Done():
		return d.ctx.Err()
	}
	var failure error
	defer func() {
		if failure != nil {
			d.handlerFailed(d.started, failure, recover())
			err = failure
		}
	}()
	atLeastOnce := !l.cfg.Checkpoint.AtMostOnce
	counted := atLeastOnce && l.cfg.Checkpoint.Records > 0
	for _, record := range chunk {
		if err := d.ctx.Err(); err != nil {
			return err
		}
		offset := l.src.Offset(record)
		var ticket checkpoint.Ticket
		if counted {
			if ticket, err = d.part.Track(d.ctx, offset); err != nil {
				return err
			}
		}
		d.started, failure = offset, errGoexit
		if failure = l.handle(d.handlers, record); failure != nil {
			return failure
		}
		if counted {
			ticket.Ack()
		} else if atLeastOnce {
			if err := d.part.Advance(offset + 1); err != nil {
				return err
			}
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

// job is one record on its way to a worker.
type job[R any] struct {
	d      *delivery[R]
	record R
	offset int64
	ticket checkpoint.Ticket
}

// work handles the record, unless its run has ended.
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
	defer d.finished.Add(1)
	failure := errGoexit
	defer func() {
		if failure != nil {
			d.handlerFailed(j.offset, failure, recover())
		}
	}()
	if failure = d.l.handle(d.handlers, j.record); failure == nil {
		j.ticket.Ack()
	}
}

var errGoexit = errors.New("the handler ended its goroutine")

// handlerFailed ends the loop, unless the handler was only told to stop.
// panicked is the result of recover.
func (d *delivery[R]) handlerFailed(offset int64, err error, panicked any) {
	if panicked != nil {
		err = fmt.Errorf("the handler panicked: %v\n%s", panicked, debug.Stack())
	} else if d.causedByStop(err) {
		return
	}
	d.l.fail(&offsetstore.Error{Op: "handle", Topic: d.key.Topic, Partition: d.key.Partition, Err: fmt.Errorf("offset %d: %w", offset, err)})
}

// causedByStop reports whether a handler failed only because its context ended.
// If that was our doing any error is taken so, since libraries report it in
// their own ways and the record's next owner will meet a real one again.
func (d *delivery[R]) causedByStop(err error) bool {
	if d.handlers.Err() == nil || errors.Is(err, errGoexit) {
		return false
	}
	return d.l.caller.Err() == nil || errors.Is(err, d.handlers.Err()) || errors.Is(err, context.Cause(d.handlers)) ||
		d.l.tx != nil && errors.Is(err, sql.ErrTxDone)
}

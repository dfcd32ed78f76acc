package loop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// handlers is a way to share the workers among records.
type handlers interface {
	// submit may return before the records are handled; the run's flight waits for
	// them. Each gets a ticket from track, which is acked if its handler returns nil.
	submit(r *run, records []*kgo.Record, track trackFunc) error
}

type trackFunc func(ctx context.Context, offset int64) (checkpoint.Ticket, error)

// inTurn is for one worker, which the partitions take turns at. The handler runs
// on the partition's goroutine.
type inTurn struct {
	handle func(context.Context, *kgo.Record) error
}

func (h inTurn) submit(r *run, records []*kgo.Record, track trackFunc) error {
	for chunk := range slices.Chunk(records, chunkSize) {
		if err := h.takeTurn(r, chunk, track); err != nil {
			return err
		}
	}
	return nil
}

func (h inTurn) takeTurn(r *run, records []*kgo.Record, track trackFunc) error {
	w, err := r.l.workers.acquire(r.admitting)
	if err != nil {
		return err
	}
	defer r.l.workers.release(w)
	for _, record := range records {
		if err := r.admitting.Err(); err != nil {
			return err
		}
		ticket, err := track(r.admitting, record.Offset)
		if err != nil {
			return err
		}
		r.newest = record.Offset // no other goroutine has a record of this run
		if err := r.call(w, record.Offset, func() error { return h.handle(r.handlers, record) }); err != nil {
			r.handlerFailed(record.Offset, err)
			return err
		}
		ticket.Ack()
	}
	return nil
}

// byKey is for several workers. The records of one key wait in a lane, and only
// the first of a lane needs a worker. So a slow record holds back its key alone.
type byKey struct {
	handle func(context.Context, *kgo.Record) error

	mu    sync.Mutex
	lanes map[string]*lane // the keys that have a record under way
}

// lane is the records behind the one that is under way.
type lane struct{ jobs []job }

type job struct {
	run    *run
	record *kgo.Record
	key    string // a copy, since the handler may change the record
	keyed  bool   // a record without a key has no order to keep
	ticket checkpoint.Ticket
}

func (h *byKey) submit(r *run, records []*kgo.Record, track trackFunc) error {
	for _, record := range records {
		if err := r.admitting.Err(); err != nil {
			return err
		}
		ticket, err := track(r.admitting, record.Offset)
		if err != nil {
			return err
		}
		j := job{r, record, string(record.Key), record.Key != nil, ticket}
		r.enqueue(record.Offset)
		r.reader.hold(sizeOf(record))
		if h.joinLane(j) {
			continue
		}
		// Waiting here keeps the records that could start in their fetch, in order.
		// Without a worker the job is passed over, and the lane goes on.
		w, _ := r.l.workers.acquire(r.admitting)
		go h.work(j, w)
	}
	return nil
}

// joinLane reports whether j has to wait for its key. If not, it now holds the key.
func (h *byKey) joinLane(j job) bool {
	if !j.keyed {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.lanes[j.key]
	if l == nil {
		h.lanes[j.key] = &lane{}
		return false
	}
	l.jobs = append(l.jobs, j)
	return true
}

// work handles one record, unless its run has ended. w is nil if there is no worker.
func (h *byKey) work(j job, w *worker) {
	r, offset := j.run, j.record.Offset
	defer h.passKeyOn(j)
	defer r.reader.hold(-sizeOf(j.record))
	if w == nil {
		return
	}
	defer r.l.workers.release(w)
	if !r.start(offset) {
		return
	}
	defer r.finish()
	acked := false
	defer func() {
		if !acked && j.ticket != (checkpoint.Ticket{}) {
			r.stopAt(offset) // the record will come again, and so will all after it
		}
	}()
	if err := r.call(w, offset, func() error { return h.handle(r.handlers, j.record) }); err != nil {
		r.handlerFailed(offset, err)
		return
	}
	j.ticket.Ack()
	acked = true
}

// passKeyOn starts the next record of the lane. It queues for a worker like any
// other, so that the keys get on evenly.
func (h *byKey) passKeyOn(done job) {
	if !done.keyed {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.lanes[done.key]
	if len(l.jobs) == 0 {
		delete(h.lanes, done.key)
		return
	}
	next := l.jobs[0]
	l.jobs[0] = job{}
	l.jobs = l.jobs[1:]
	go func() {
		w, _ := next.run.l.workers.acquire(next.run.handlers)
		h.work(next, w)
	}()
}

// crash is the failure of a handler that did not return.
type crash struct{ error }

// call runs a handler on a worker. offset is that of its first record.
func (r *run) call(w *worker, offset int64, handler func() error) (err error) {
	w.begin(r, offset)
	returned := false
	defer func() {
		if returned {
			return
		}
		if panicked := recover(); panicked != nil {
			err = crash{fmt.Errorf("the handler panicked: %v\n%s", panicked, debug.Stack())}
		} else {
			r.handlerFailed(offset, crash{errors.New("the handler ended its goroutine")})
		}
	}()
	err = handler()
	returned = true
	return err
}

// handlerFailed ends the loop, unless the handler was only told to stop.
func (r *run) handlerFailed(offset int64, err error) {
	if r.causedByStop(err) {
		return
	}
	r.failed.Store(true)
	r.l.fail(r.Wrap("handle", fmt.Errorf("offset %d: %w", offset, err)))
}

// causedByStop reports whether a handler failed only because its context ended.
// If that was our doing any error is taken so, since libraries report it in
// their own ways and the record's next owner will meet a real one again.
func (r *run) causedByStop(err error) bool {
	if r.handlers.Err() == nil || errors.As(err, new(crash)) {
		return false
	}
	return r.l.caller.Err() == nil || errors.Is(err, r.handlers.Err()) || errors.Is(err, context.Cause(r.handlers)) || errors.Is(err, sql.ErrTxDone)
}

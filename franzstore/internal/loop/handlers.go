package loop

import (
	"context"
	"errors"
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

type trackFunc func(r *run, offset int64) (checkpoint.Ticket, error)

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
	t := r.newTurn()
	if err := t.acquire(r.admitting); err != nil {
		return err
	}
	defer t.release()
	var offset int64
	var result error
	defer func() {
		r.inHand.Store(0)
		if result != nil && !errors.Is(result, errPutOff) {
			r.spent = offset
		}
		t.recordEnded(r, offset, result)
	}()
	for _, record := range records {
		if err := r.admitting.Err(); err != nil {
			return err
		}
		offset = record.Offset
		ticket, err := track(r, offset)
		if err != nil {
			return err
		}
		r.inHand.Store(offset + 1)
		result = errGoexit
		if result = t.record(item{record: record, run: r, offset: offset}, h.handle); result != nil {
			return result
		}
		r.spent = offset // no other goroutine has a record of this run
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
	offset int64
	key    string // like offset a copy, since the handler may change the record
	keyed  bool   // a record without a key has no order to keep
	ticket checkpoint.Ticket
}

func (h *byKey) submit(r *run, records []*kgo.Record, track trackFunc) error {
	for _, record := range records {
		if err := r.admitting.Err(); err != nil {
			return err
		}
		ticket, err := track(r, record.Offset)
		if err != nil {
			return err
		}
		j := job{r, record, record.Offset, string(record.Key), record.Key != nil, ticket}
		r.enqueue(record.Offset)
		r.reader.hold(sizeOf(record))
		if h.joinLane(j) {
			continue
		}
		// Waiting here keeps the records that could start in their fetch, in order.
		// Without a worker the job is passed over, and the lane goes on.
		t := r.newTurn()
		_ = t.acquire(r.admitting)
		go h.work(j, t)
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

// work handles one record, unless its run has ended or t has got no worker.
func (h *byKey) work(j job, t turn) {
	r := j.run
	defer h.passKeyOn(j)
	defer r.reader.hold(-sizeOf(j.record))
	defer t.release()
	if !t.working || !r.start(j.offset) {
		return
	}
	result := errGoexit
	defer func() {
		if result != nil && j.ticket != (checkpoint.Ticket{}) {
			r.stopAt(j.offset) // the record will come again, and so will all after it
		}
		t.recordEnded(r, j.offset, result)
		r.finish(j.offset, !errors.Is(result, errPutOff))
	}()
	// A record before the newest must finish if it was saved ahead, or else it is lost. So
	// must one before a failure, for the position to reach that.
	t.isOwed = func() bool { return (r.l.cfg.Checkpoint.AtMostOnce || r.failed.Load()) && r.isPassed(j.offset) }
	if result = t.record(item{record: j.record, run: r, offset: j.offset}, h.handle); result == nil {
		j.ticket.Ack()
	}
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
		t := next.run.newTurn()
		_ = t.acquire(t.handlers)
		h.work(next, t)
	}()
}

package loop

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// Delivery is a delivery mode. It serves one call of Run.
type Delivery interface {
	// begin opens the run's flight, and so says what ends its handlers.
	begin(r *run)
	// deliver takes records to the handler, and the position to next. An error ends the run.
	deliver(r *run, records []*kgo.Record, next int64) error
	// idle is called when the run has no fetch to deliver, and again at due, unless that is zero.
	idle(r *run) (due time.Time, _ error)
	// serve does the mode's own work, until the loop ends.
	serve(l *loop)
	// lose is called when the partition may have another owner already.
	lose(r *run)
}

// chunkSize is how many records a partition handles in one turn and, under
// at-most-once, how many it saves ahead.
const chunkSize = 256

// Records returns the delivery of one record at a time.
func Records(cfg Config, handle func(context.Context, *kgo.Record) error) Delivery {
	var h handlers = inTurn{handle}
	if cfg.Workers > 1 {
		h = &byKey{handle: handle, lanes: map[string]*lane{}}
	}
	if cfg.Checkpoint.AtMostOnce {
		return atMostOnce{handlers: h, ahead: cfg.chunk()}
	}
	return atLeastOnce{handlers: h}
}

// unbatched is part of the modes that hold no record back.
type unbatched struct{}

func (unbatched) idle(*run) (time.Time, error) { return time.Time{}, nil }

func (unbatched) serve(*loop) {}

// afterStop returns what ends the handlers of a mode that leaves them time at a stop
// even without a DrainTimeout.
func (l *loop) afterStop() context.Context {
	if l.cfg.DrainTimeout > 0 {
		return l.drained
	}
	return context.WithoutCancel(l.caller)
}

// drain gives handlers their DrainTimeout, and reports whether that applies.
func (l *loop) drain(handlers context.Context) bool {
	if l.cfg.DrainTimeout == 0 || l.caller.Err() == nil {
		return false
	}
	<-handlers.Done()
	return true
}

// atLeastOnce gives each record a ticket, which the position waits for.
type atLeastOnce struct {
	unbatched
	handlers handlers
}

func (atLeastOnce) begin(r *run) {
	r.starting = r.l.caller
	r.open(r.ctx, r.l.drained, func(handlers context.Context) {
		// Records that cannot be committed are not worth finishing. After a failure
		// only its own partition goes on, to bring the position up to the failed record.
		if r.part.Err() == nil && !r.l.drain(handlers) && (r.l.ctx.Err() == nil || r.failed.Load()) {
			sleep(handlers, grace)
		}
	})
}

func (m atLeastOnce) deliver(r *run, records []*kgo.Record, next int64) error {
	if err := m.handlers.submit(r, records, track); err != nil {
		return err
	}
	return r.part.Advance(next)
}

// track first passes a gap, so that the position can stop exactly at the record.
func track(r *run, offset int64) (checkpoint.Ticket, error) {
	if offset > r.tracked {
		r.advance(offset)
	}
	r.tracked = offset + 1
	return r.part.Track(r.admitting, offset)
}

func (atLeastOnce) lose(r *run) { r.part.Lose() }

// atMostOnce saves a chunk's end, and then handles the chunk.
//
// A record that is saved and left out is lost. So a chunk is cut short only by a
// revoke or a stop, after which the rest can be given back. A partition that was
// lost or fenced finishes its chunk, which no other member will read.
type atMostOnce struct {
	unbatched
	handlers handlers
	ahead    int
}

func (atMostOnce) begin(r *run) {
	r.open(r.partition.untilRevoked, r.l.afterStop(), func(handlers context.Context) {
		if r.l.drain(handlers) {
			return
		}
		// The grace lasts as long as handlers keep finishing.
		for before := -1; before != r.progress(); {
			before = r.progress()
			sleep(handlers, grace)
		}
	})
}

func (m atMostOnce) deliver(r *run, records []*kgo.Record, next int64) error {
	for chunk := range slices.Chunk(records, m.ahead) {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		if err := m.saveAndHandle(r, chunk); err != nil {
			return err
		}
	}
	return r.part.Advance(next)
}

func (m atMostOnce) saveAndHandle(r *run, chunk []*kgo.Record) error {
	before, next := r.part.Next(), chunk[len(chunk)-1].Offset+1
	saved := false
	err := r.part.Process(r.partition.untilRevoked, next, func() error {
		saved = true
		defer m.giveBack(r, before)
		return m.handlers.submit(r, chunk, noTicket)
	})
	if !saved {
		return checkpoint.StoreError{Err: err}
	}
	return cmp.Or(err, r.partition.untilRevoked.Err())
}

// giveBack waits for a chunk, and returns the records that did not start. The commit
// that ends the run stores that.
func (atMostOnce) giveBack(r *run, chunkStart int64) {
	spent, passed := r.wait()
	if n := len(passed); n > 0 {
		r.l.fail(r.Wrap("handle", fmt.Errorf("%w: %d of those from offset %d to %d are lost, since they waited for a retry or behind a handler that did not return",
			checkpoint.ErrRecordsLost, n, passed[0], passed[n-1])))
	}
	if err := r.part.GiveBack(max(chunkStart, spent+1)); err != nil {
		r.l.fail(err)
	}
}

func (atMostOnce) lose(*run) {}

func noTicket(*run, int64) (checkpoint.Ticket, error) { return checkpoint.Ticket{}, nil }

package loop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// failure is a handler's error, and the records that it had. It becomes a message
// only after the last commit, since what an operator may do depends on that.
type failure struct {
	cause   error
	extents []extent
}

// extent is one partition's part of a batch, or one record.
type extent struct {
	run         *run
	first, last int64
}

func extentsOf(items []item) (extents []extent) {
	for _, it := range items {
		if i := slices.IndexFunc(extents, func(e extent) bool { return e.run == it.run }); i >= 0 {
			extents[i].last = it.offset
		} else {
			extents = append(extents, extent{it.run, it.offset, it.offset})
		}
	}
	return extents
}

func (f *failure) isOneRecord() bool {
	return len(f.extents) == 1 && f.extents[0].first == f.extents[0].last
}

// isFailure reports whether the result of a turn must end the loop.
//
// It need not if the handler failed only because its context ended. If that was our
// doing, or another try might have followed, any error is taken so: libraries report
// it in their own ways, and the record's next owner will meet a real one again.
func (t *turn) isFailure(err error) bool {
	switch cfg := &t.l.cfg; {
	case err == nil, errors.Is(err, errPutOff), errors.As(err, new(checkpoint.StoreError)):
		return false
	case t.handlers.Err() == nil, errors.As(err, new(crash)):
		return true
	case t.l.caller.Err() == nil, cfg.Retry != nil, cfg.OnFailure != nil:
		return false
	}
	return !errors.Is(err, t.handlers.Err()) && !errors.Is(err, context.Cause(t.handlers)) && !errors.Is(err, sql.ErrTxDone)
}

// recordEnded ends the loop if err is the failure of the record at offset.
func (t *turn) recordEnded(r *run, offset int64, err error) {
	if t.isFailure(err) {
		t.l.handlerFailed(&failure{err, []extent{{r, offset, offset}}})
	}
}

// ended ends the loop if err is the failure of the records that were tried last.
func (t *batchTurn) ended(err error) {
	if !t.isFailure(err) {
		return
	}
	f := &failure{err, extentsOf(t.current)}
	if first := t.current[0]; f.isOneRecord() && first.run.part.Next() < first.offset {
		// Over a gap, up to the record. If that fails, the message says where the position is.
		_ = t.skip([]item{{run: first.run, next: first.offset}})
	}
	t.l.handlerFailed(f)
}

// handlerFailed keeps the first failure, or an earlier record's in the same run,
// since that is where the position will stop.
func (l *loop) handlerFailed(f *failure) {
	if l.cfg.OnFailure == nil || errors.As(f.cause, new(crash)) {
		l.failed.Add(1)
	}
	at := f.extents[0]
	at.run.failed.Store(true)
	l.mu.Lock()
	if before := l.handlerFailure; l.failure == nil || before != nil && before.extents[0].run == at.run && at.first < before.extents[0].first {
		l.failure, l.handlerFailure = f.cause, f
	}
	l.mu.Unlock()
	l.stop()
}

// explain says "offset N:" only where moving the position on by one skips just that
// record, or under at-most-once, where it says that there is nothing to skip.
func (f *failure) explain() error {
	at := f.extents[0]
	stored := at.run.part.Stored().Offset
	var err error
	switch {
	case len(f.extents) > 1:
		return fmt.Errorf("offsetstore: handle: a batch failed, and any of its records may be the cause (%s): %w", listExtents(f.extents), f.cause)
	case !f.isOneRecord() && stored > at.first:
		err = fmt.Errorf("the batch of offsets %d to %d failed, and will not come again; the stored offset is %d: %w", at.first, at.last, stored, f.cause)
	case !f.isOneRecord():
		err = fmt.Errorf("the batch of offsets %d to %d failed, and any of them may be the cause; the stored offset is %d: %w", at.first, at.last, stored, f.cause)
	case stored == at.first:
		err = fmt.Errorf("offset %d: %w", at.first, f.cause)
	case stored > at.first:
		err = fmt.Errorf("offset %d: %w (it will not come again: the stored offset is %d)", at.first, f.cause, stored)
	default:
		err = fmt.Errorf("offsets %d to %d will come again, since the stored offset is %d; the last of them failed: %w", stored, at.first, stored, f.cause)
	}
	return at.run.Wrap("handle", err)
}

func listExtents(extents []extent) string {
	const most = 32
	var list []string
	for _, e := range extents[:min(most, len(extents))] {
		list = append(list, fmt.Sprintf("%s/%d offsets %d to %d, stored offset %d", e.run.Topic, e.run.Partition, e.first, e.last, e.run.part.Stored().Offset))
	}
	if len(extents) > most {
		list = append(list, fmt.Sprintf("%d more partitions", len(extents)-most))
	}
	return strings.Join(list, "; ")
}

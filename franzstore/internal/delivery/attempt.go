package delivery

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// This file is a worker's part of a job. It runs without d.mu.

// The results of a job that are no verdict on its records.
var (
	errRetry  = errors.New("the records wait for another try")
	errPutOff = errors.New("the records are left to their next owner")
)

// storeFailure is the result of a job whose position could not be moved.
type storeFailure struct{ error }

// crash is the failure of a handler that did not return.
type crash struct{ error }

// call runs the user's code.
func call(f func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = crash{fmt.Errorf("the handler panicked: %v\n%s", panicked, debug.Stack())}
		}
	}()
	return f()
}

// run works on the job until it is done, has failed or has to wait.
func (j *job) run() {
	// Slow handlers must not keep a poll alive each. Quick ones seldom overlap, and are spared the copy.
	const mostBorrowing = 2
	if j.d.borrowing.Add(1) <= mostBorrowing {
		defer j.d.borrowing.Add(-1)
	} else {
		j.d.borrowing.Add(-1)
		j.copyRecords()
	}
	s := j.items[0].stream
	j.ctx, j.trying = s.handlers, s.trying
	if len(j.streams) > 1 { // the end of any of its streams is the end of the whole
		var stopHandlers, stopTrying func()
		j.ctx, stopHandlers = untilAnyEnds(j.streams, func(s *Stream) context.Context { return s.handlers })
		defer stopHandlers()
		j.trying, stopTrying = untilAnyEnds(j.streams, func(s *Stream) context.Context { return s.trying })
		defer stopTrying()
	}
	result := j.keyFailure
	if j.isBatch && j.d.mode == atMostOnce && !j.saved {
		result = j.saveBatch(j.trying)
	}
	if j.turn != nil {
		result = j.takeTurn()
	} else if result == nil {
		result = j.attempt()
	}
	j.conclude(result)
}

func (j *job) copyRecords() {
	for i := j.held; i < len(j.items); i++ {
		if it := &j.items[i]; it.record != nil {
			it.record = feed.Copy(it.record)
		}
	}
}

func untilAnyEnds(streams []*Stream, of func(*Stream) context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(of(streams[0]))
	var unwatch []func() bool
	for _, s := range streams[1:] {
		unwatch = append(unwatch, context.AfterFunc(of(s), cancel))
	}
	return ctx, func() {
		cancel()
		for _, stop := range unwatch {
			stop()
		}
	}
}

// current returns the items that are tried next, or were tried last if they failed.
func (j *job) current() []item {
	if n := len(j.halves); n > 0 {
		return j.items[j.done:j.halves[n-1]]
	}
	return j.items[j.done:]
}

// attempt goes from left to right, so what is done is always the job's beginning. It halves
// a batch that has used up its tries, until the failing records stand alone. Each of those
// gets tries of its own, lest a passing fault condemn a good one.
func (j *job) attempt() error {
	for j.done < len(j.items) {
		items := j.current()
		if len(items) < len(j.items) && j.trying.Err() != nil {
			return errPutOff
		}
		if len(items) < len(j.items) && j.isPaused() {
			return j.waitOutPause(nil)
		}
		if err := j.beginStable(items); err != nil {
			return err
		}
		err := j.lastError // of a record whose OnFailure has waited out a pause
		if err == nil || j.mayRepeat() {
			err = j.try(items)
		}
		if err != nil && (len(items) == 1 || len(items) == len(j.items)) {
			err = j.askRetry(err)
		}
		if err != nil && j.d.cfg.OnFailure != nil && j.isCurable(err) {
			if len(items) > 1 {
				j.halves, j.tries = append(j.halves, j.done+len(items)/2), 0
				continue
			}
			err = j.giveUp(items, err)
		}
		if err != nil {
			return err
		}
		j.ticket.Ack()
		if j.done, j.tries, j.lastError = j.done+len(items), 0, nil; len(items) < len(j.items) {
			j.halves = slices.DeleteFunc(j.halves, func(end int) bool { return end == j.done })
			j.d.locked(func() { j.since, j.failure = time.Now(), nil }) // the position has moved
		}
	}
	return nil
}

// mayRepeat reports whether a lone record that has failed may go to the handler again.
func (j *job) mayRepeat() bool { return j.d.cfg.Retry != nil || !j.d.consumer.AtMostOnce }

// try calls the handler and, if that returns nil, moves a batch's positions.
func (j *job) try(items []item) (err error) {
	switch h := &j.d.handler; {
	case h.Record != nil:
		err = call(func() error { return h.Record(feed.WithValuesOf(j.ctx, items[0].record), items[0].record) })
	case h.Batch != nil:
		if err = call(func() error { return h.Batch(j.ctx, recordsOf(items)) }); err == nil {
			err = j.pass(items)
		}
	case items[0].record == nil:
		return j.pass(items)
	default:
		err = j.transact(items, true)
	}
	if j.tries++; err == nil {
		j.d.counts.handled.Add(int64(len(items)))
		j.d.brake.release()
	} else if j.isCurable(err) {
		// Producing a record changes these, and the next try and a dead letter go by them.
		for _, it := range items {
			it.record.Topic, it.record.Partition, it.record.Offset = it.stream.Topic, it.stream.Partition, it.offset
		}
	}
	return err
}

// recordsOf makes a slice that the handler may keep or change.
func recordsOf(items []item) []*kgo.Record {
	records := make([]*kgo.Record, len(items))
	for i := range items {
		records[i] = items[i].record
	}
	return records
}

// pass moves the positions past a batch's items, with no handler.
func (j *job) pass(items []item) error {
	switch {
	case !j.isBatch:
	case j.d.mode == exactlyOnce:
		return j.transact(items, false)
	case j.d.mode == atLeastOnce:
		advancePast(items)
		items[0].stream.part.CountHandled(len(items))
	}
	return nil
}

// askRetry returns errRetry if the failure is to have another try.
func (j *job) askRetry(failure error) error {
	retry, again := j.d.cfg.Retry, false
	if retry == nil || !j.isCurable(failure) {
		return failure
	}
	if err := call(func() error { j.retryIn, again = retry(j.tries, failure); return nil }); err != nil || !again {
		return cmp.Or(err, failure)
	}
	j.d.counts.retries.Add(1)
	j.lastError = failure
	at := j.items[j.done]
	j.d.consumer.Log.Warn("a handler has failed, and will be tried again", at.stream.Topic, fmt.Errorf("partition %d, offset %d, try %d: %w", at.stream.Partition, at.offset, j.tries, failure))
	return errRetry
}

// waitOutPause has the job come up for a worker again, which parks it.
func (j *job) waitOutPause(failure error) error {
	j.retryIn, j.lastError = 0, failure
	return errRetry
}

// cancelSpread is the time for a cancellation to come from a context that the handler
// watches down to ours.
const cancelSpread = 20 * time.Millisecond

// giveUp takes a lone record that has had its tries to OnFailure.
func (j *job) giveUp(lone []item, cause error) error {
	cfg := &j.d.cfg
	if errors.Is(cause, context.Canceled) {
		wait.Sleep(j.trying, cancelSpread)
	}
	if isPoison := cfg.Retry != nil && j.tries == 1; !isPoison && !j.isStopping(cause) {
		// The sink may be back after a wait.
		if j.d.brake.wait(j.trying, cause) && !j.isStopping(cause) && !j.isPaused() && j.mayRepeat() {
			cause = j.try(lone)
		}
	}
	switch {
	case !j.isCurable(cause):
		return cause
	case j.isStopping(cause):
		return errPutOff
	case j.isPaused(): // as for an outage of the sink
		return j.waitOutPause(cause)
	}
	j.d.counts.failed.Add(1)
	switch err := call(func() error { return cfg.OnFailure(feed.WithValuesOf(j.ctx, lone[0].record), lone[0].record, cause) }); {
	case err == nil:
		return j.pass(lone)
	case errors.Is(err, cause):
		return err
	default:
		return fmt.Errorf("%w; then OnFailure: %w", cause, err)
	}
}

// isStopping shows a failure to Stall. It reports whether that may be due to a stop or a
// revoke, and the record can come again.
func (j *job) isStopping(failure error) (stopping bool) {
	j.d.locked(func() {
		j.d.noticeEnd()
		j.failure, stopping = failure, !j.mayStart()
	})
	return stopping
}

// isCurable reports whether err is one for Retry and OnFailure. What a handler says
// after its context has ended is no verdict on its records.
func (j *job) isCurable(err error) bool {
	return err != nil && j.ctx.Err() == nil && !isNoVerdict(err) && !errors.As(err, new(crash))
}

func isNoVerdict(result error) bool {
	return errors.Is(result, errRetry) || errors.Is(result, errPutOff) || errors.As(result, new(storeFailure))
}

// conclude sets the result, and whether that must end the consumer.
//
// It need not if the handler failed only because its context ended. If that was our
// doing, or another try might have followed, any error is taken so: libraries report
// it in their own ways, and the record's next owner will meet a real one again.
func (j *job) conclude(result error) {
	switch d := j.d; {
	case result == nil, isNoVerdict(result):
	case j.ctx.Err() == nil, errors.As(result, new(crash)):
		j.failed = true
	case d.consumer.Caller.Err() != nil && d.cfg.Retry == nil && d.cfg.OnFailure == nil:
		j.failed = !errors.Is(result, j.ctx.Err()) && !errors.Is(result, context.Cause(j.ctx)) && !errors.Is(result, sql.ErrTxDone)
	}
	if j.result = result; !j.failed || !j.isBatch {
		return
	}
	if lone := j.current(); len(lone) == 1 && lone[0].stream.part.Next() < lone[0].offset {
		// Over a gap, up to the record. If that fails, the message says where the position is.
		_ = j.pass([]item{{stream: lone[0].stream, next: lone[0].offset}})
	}
}

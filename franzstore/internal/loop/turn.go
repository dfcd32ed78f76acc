package loop

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// workers is a semaphore: the right to run a handler, so many times at once. Those
// who ask for a worker get one in the order of asking.
type workers chan struct{}

func (w workers) anyIdle() bool { return len(w) < cap(w) }

// turn takes a record or a batch through its tries and OnFailure. It holds a worker,
// except while it waits for a retry.
type turn struct {
	l         *loop
	admitting context.Context // once it has ended, no further try begins
	handlers  context.Context // the handler's
	working   bool

	// isOwed, if not nil, reports whether to try on although admitting has ended.
	isOwed func() bool
}

func (r *run) newTurn() turn { return turn{l: r.l, admitting: r.admitting, handlers: r.handlers} }

func (t *turn) acquire(ctx context.Context) error {
	select {
	case t.l.workers <- struct{}{}:
		t.working = true
	case <-ctx.Done():
	}
	err := ctx.Err()
	if err != nil {
		t.release()
	}
	return err
}

func (t *turn) release() {
	if t.working {
		t.working = false
		<-t.l.workers
	}
}

// errPutOff means that a revoke or a stop came between two tries.
var errPutOff = errors.New("the records are left to their next owner")

// record returns nil if the record is to be acked.
func (t *turn) record(it item, handle func(context.Context, *kgo.Record) error) error {
	try := func() error { return t.restore(call(func() error { return handle(t.handlers, it.record) }), it) }
	err := try()
	if err != nil {
		err = t.lastTry(try, err)
	}
	if err == nil {
		t.succeeded(1)
		return nil
	}
	return t.onFailure(it.record, err)
}

func (t *turn) succeeded(records int) {
	t.l.handled.Add(int64(records))
	t.l.brake.release()
}

// lastTry is retry for a lone record, which goes to OnFailure if the error is curable.
func (t *turn) lastTry(try func() error, err error) error {
	tries, err := t.retry(try, err)
	cfg := &t.l.cfg
	if cfg.OnFailure == nil || !t.isCurable(err) {
		return err
	}
	if errors.Is(err, context.Canceled) {
		sleep(t.admitting, cancelSpread)
	}
	if isPoison := cfg.Retry != nil && tries == 1; !isPoison && !t.isStopping() {
		waited := t.l.brake.wait(t.admitting, err)
		// The sink may be back by now.
		if waited && !t.isStopping() && (cfg.Retry != nil || !cfg.Checkpoint.AtMostOnce) {
			err = try()
		}
	}
	if t.isCurable(err) && t.isStopping() {
		return errPutOff
	}
	return err
}

// cancelSpread is the time for a cancellation to come from a context that the handler
// watches down to ours.
const cancelSpread = 20 * time.Millisecond

// isStopping reports whether a failure may be due to a stop or a revoke, and the record can
// come again.
func (t *turn) isStopping() bool {
	stopped := t.l.caller.Err() != nil
	if t.isOwed != nil && t.isOwed() && (t.l.cfg.Checkpoint.AtMostOnce || !stopped) {
		return false
	}
	return stopped || t.admitting.Err() != nil
}

// restore passes the result of a try on. After a failure it puts back what producing
// a record changes, since the next try and a dead letter go by that.
func (t *turn) restore(err error, items ...item) error {
	if t.isCurable(err) {
		for _, it := range items {
			it.record.Topic, it.record.Partition, it.record.Offset = it.run.Topic, it.run.Partition, it.offset
		}
	}
	return err
}

// retry follows a first try that has failed with err.
func (t *turn) retry(try func() error, err error) (tries int, _ error) {
	for tries = 1; t.l.cfg.Retry != nil && t.isCurable(err); tries++ {
		var wait time.Duration
		var again bool
		if crashed := call(func() error { wait, again = t.l.cfg.Retry(tries, err); return nil }); crashed != nil {
			return tries, crashed
		}
		if !again {
			break
		}
		t.l.retries.Add(1)
		if !t.pause(wait) {
			return tries, errPutOff
		}
		err = try()
	}
	return tries, err
}

// pause reports whether to try again, and then has a worker.
func (t *turn) pause(wait time.Duration) bool {
	t.release()
	due := time.Now().Add(wait)
	if sleep(t.admitting, wait) && t.acquire(t.admitting) == nil {
		return true
	}
	return t.isOwed != nil && t.isOwed() && sleep(t.handlers, time.Until(due)) && t.acquire(t.handlers) == nil && t.isOwed()
}

// isCurable reports whether err is one for Retry and OnFailure. What a handler says
// after its context has ended is no verdict on its records.
func (t *turn) isCurable(err error) bool {
	return err != nil && t.handlers.Err() == nil && !errors.Is(err, errPutOff) && !errors.As(err, new(crash)) && !errors.As(err, new(checkpoint.StoreError))
}

func (t *turn) onFailure(r *kgo.Record, cause error) error {
	if t.l.cfg.OnFailure == nil || !t.isCurable(cause) {
		return cause
	}
	t.l.failed.Add(1)
	err := call(func() error { return t.l.cfg.OnFailure(t.handlers, r, cause) })
	if err == nil || errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w; then OnFailure: %w", cause, err)
}

// item is a record with its own copy of the offset, since a handler
// that produces the record anew changes it.
type item struct {
	record *kgo.Record
	run    *run
	offset int64
	next   int64 // the position once it is done, past any markers behind it
}

func appendItems(items []item, r *run, records []*kgo.Record) []item {
	// Records without gaps need not be looked at, and have long left the processor's cache.
	first, n := records[0].Offset, len(records)
	gapless := records[n-1].Offset-first == int64(n-1)
	items = slices.Grow(items, n)
	for i, record := range records {
		offset := first + int64(i)
		if !gapless {
			offset = record.Offset
		}
		items = append(items, item{record, r, offset, offset + 1})
	}
	return items
}

// recordsOf makes a slice that the handler may keep or change.
func recordsOf(items []item) []*kgo.Record {
	records := make([]*kgo.Record, len(items))
	for i := range items {
		records[i] = items[i].record
	}
	return records
}

// batchTurn is a turn at a batch. It goes from left to right, so what is done is
// always the batch's beginning.
type batchTurn struct {
	turn
	apply func([]item) error // calls the handler and, if that returns nil, moves the positions
	skip  func([]item) error // only moves them

	done    int    // items
	current []item // those that were tried last
}

// settle halves a batch that has used up its tries, until the failing records stand
// alone. Each of those gets tries of its own, lest a passing fault condemn a good one.
func (t *batchTurn) settle(items []item, isWhole bool) error {
	t.current = items
	try := func() error { return t.restore(t.apply(items), items...) }
	err := try()
	if len(items) == 1 {
		err = t.lastTry(try, err)
	} else if isWhole {
		_, err = t.retry(try, err)
	}
	switch {
	case err == nil:
		t.succeeded(len(items))
	case t.l.cfg.OnFailure == nil || !t.isCurable(err):
		return err
	case len(items) > 1:
		return t.settleHalves(items)
	default:
		if err := t.onFailure(items[0].record, err); err != nil {
			return err
		}
		if err := t.skip(items); err != nil {
			return err
		}
	}
	t.done += len(items)
	return nil
}

func (t *batchTurn) settleHalves(items []item) error {
	for _, half := range [][]item{items[:len(items)/2], items[len(items)/2:]} {
		if t.admitting.Err() != nil {
			return errPutOff
		}
		if err := t.settle(half, false); err != nil {
			return err
		}
	}
	return nil
}

// crash is the failure of a handler that did not return.
type crash struct{ error }

// errGoexit is the result that a caller holds until its handler has returned.
var errGoexit error = crash{errors.New("the handler ended its goroutine")}

// call runs the user's code.
func call(f func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = crash{fmt.Errorf("the handler panicked: %v\n%s", panicked, debug.Stack())}
		}
	}()
	return f()
}

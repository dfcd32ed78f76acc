package loop

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// flight knows which of a run's records are waiting for a handler or with one.
//
// When the run ends in good order, waiting records before the newest that has
// started are still handled, and later ones are not. The position then has no
// holes behind it, so nothing is repeated or lost.
type flight struct {
	admitting    context.Context // once it has ended, no record starts past the newest
	handlers     context.Context // the handlers'; once it has ended, none starts
	stopHandlers context.CancelFunc
	starting     context.Context // nor once this has, if it is not nil

	// inHand is 1 + the offset of the record that one worker has, or 0. It takes the
	// place of running there, which would cost as much as a quick handler.
	inHand atomic.Int64

	mu       sync.Mutex
	changed  sync.Cond
	waiting  map[int64]bool      // by offset
	running  map[int64]time.Time // since when, with the waits for retries
	putOff   []int64             // those that a stop or a revoke caught between two tries
	finished int
	newest   int64 // the highest offset that has started
	spent    int64 // the highest that has had its last try
	ceiling  int64 // none starts past it

	seenInHand int64
	seenSince  time.Time
}

// open readies f. Once admitting has ended, the handlers' context lasts until
// patience returns, or until parent ends.
func (f *flight) open(admitting, parent context.Context, patience func(handlers context.Context)) {
	f.admitting, f.newest, f.spent, f.ceiling, f.changed.L = admitting, -1, -1, math.MaxInt64, &f.mu
	f.waiting, f.running = map[int64]bool{}, map[int64]time.Time{}
	handlers, cancel := context.WithCancel(parent)
	unwatch := context.AfterFunc(admitting, func() {
		f.wake()
		patience(handlers)
		cancel()
		f.wake()
	})
	f.handlers, f.stopHandlers = handlers, func() { unwatch(); cancel() }
}

func (f *flight) wake() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed.Broadcast()
}

// enqueue notes a record that start will be asked about.
func (f *flight) enqueue(offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waiting[offset] = true
}

// dequeue takes enqueue back.
func (f *flight) dequeue(offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.waiting, offset)
	f.changed.Broadcast()
}

// start reports whether the record may go to the handler. finish must then follow.
func (f *flight) start(offset int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.handlers.Err() != nil || offset > f.limit() {
		return false
	}
	delete(f.waiting, offset)
	f.running[offset] = time.Now()
	f.newest = max(f.newest, offset)
	return true
}

// limit is the highest offset that may start. It needs f.mu.
func (f *flight) limit() int64 {
	switch {
	case f.admitting.Err() == nil:
		return f.ceiling
	case f.starting != nil && f.starting.Err() != nil:
		return -1
	}
	return min(f.newest, f.ceiling)
}

func (f *flight) finish(offset int64, spent bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.running, offset)
	if spent {
		f.spent = max(f.spent, offset)
	} else {
		f.putOff = append(f.putOff, offset)
	}
	f.finished++
	if len(f.running) == 0 {
		f.changed.Broadcast()
	}
}

// stopAt keeps the records after offset from starting.
func (f *flight) stopAt(offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ceiling = min(f.ceiling, offset)
}

// isPassed reports whether a record is before the last that may start.
func (f *flight) isPassed(offset int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return offset < f.limit()
}

func (f *flight) progress() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.finished
}

// longestRunning knows of inHand only since the first call that has seen it.
func (f *flight) longestRunning() (offset int64, lasted time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if inHand := f.inHand.Load(); inHand != f.seenInHand {
		f.seenInHand, f.seenSince = inHand, now
	}
	if f.seenInHand > 0 {
		return f.seenInHand - 1, now.Sub(f.seenSince)
	}
	for running, since := range f.running {
		if d := now.Sub(since); d > lasted || d == lasted && running < offset {
			offset, lasted = running, d
		}
	}
	return offset, lasted
}

// wait returns when no record is running and none will start. passed are those
// that did not have their last try, although a later one did.
func (f *flight) wait() (spent int64, passed []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for pruned := int64(math.MaxInt64); ; f.changed.Wait() {
		if limit := f.limit(); limit < pruned {
			maps.DeleteFunc(f.waiting, func(offset int64, _ bool) bool { return offset > limit })
			pruned = limit
		}
		if len(f.running) == 0 && (len(f.waiting) == 0 || f.handlers.Err() != nil) {
			passed = slices.DeleteFunc(slices.AppendSeq(slices.Clone(f.putOff), maps.Keys(f.waiting)), func(offset int64) bool { return offset > f.spent })
			slices.Sort(passed)
			return f.spent, passed
		}
	}
}

// close is called once the run has ended.
func (f *flight) close() {
	f.wait()
	f.stopHandlers()
}

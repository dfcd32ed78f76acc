package loop

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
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

	mu       sync.Mutex
	changed  sync.Cond
	waiting  map[int64]bool // by offset
	running  int
	finished int
	newest   int64 // the highest offset that has started
	ceiling  int64 // none starts past it
}

// open readies f. Once admitting has ended, the handlers' context lasts until
// patience returns, or until parent ends.
func (f *flight) open(admitting, parent context.Context, patience func(handlers context.Context)) {
	f.admitting, f.newest, f.ceiling, f.changed.L = admitting, -1, math.MaxInt64, &f.mu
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
	if f.waiting == nil {
		f.waiting = map[int64]bool{}
	}
	f.waiting[offset] = true
}

// start reports whether the record may go to the handler. finish must then follow.
func (f *flight) start(offset int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.handlers.Err() != nil || offset > f.limit() {
		return false
	}
	delete(f.waiting, offset)
	f.running++
	f.newest = max(f.newest, offset)
	return true
}

// limit is the highest offset that may start. It needs f.mu.
func (f *flight) limit() int64 {
	if f.admitting.Err() != nil {
		return min(f.newest, f.ceiling)
	}
	return f.ceiling
}

func (f *flight) finish() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running--
	f.finished++
	if f.running == 0 {
		f.changed.Broadcast()
	}
}

// stopAt keeps the records after offset from starting.
func (f *flight) stopAt(offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ceiling = min(f.ceiling, offset)
}

func (f *flight) progress() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.finished
}

// wait returns when no record is running and none will start. passed are those
// that did not, although a later one did.
func (f *flight) wait() (newest int64, passed []int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for pruned := int64(math.MaxInt64); ; f.changed.Wait() {
		if limit := f.limit(); limit < pruned {
			maps.DeleteFunc(f.waiting, func(offset int64, _ bool) bool { return offset > limit })
			pruned = limit
		}
		if f.running == 0 && (len(f.waiting) == 0 || f.handlers.Err() != nil) {
			return f.newest, slices.Sorted(maps.Keys(f.waiting))
		}
	}
}

// close is called once the run has ended.
func (f *flight) close() {
	f.wait()
	f.stopHandlers()
}

package loop

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
)

const (
	// budget is the memory that fetched records may hold before polling stops.
	budget = 32 << 20
	// stuckAfter is how long a full budget may keep a worker idle.
	stuckAfter = 100 * time.Millisecond
)

// feed splits one Fetcher's polls into a reader for each partition.
//
// It holds records back by not polling, which costs nothing. Pausing a partition
// throws a fetch away and makes the next one late, so that is only for partitions
// whose records fill the budget while a worker has nothing to do.
type feed struct {
	src     Fetcher
	workers workers
	woken   chan struct{}

	// Only run's goroutine changes this, so that records which were fetched for a
	// reader that has closed never reach its successor.
	readers map[Key]*reader

	mu             sync.Mutex
	opened, closed []*reader // changes that the Fetcher has yet to hear of
	resumed        []*reader
	gathering      int // while above 0, the opened wait
	stopPoll       context.CancelFunc
	held           int       // the memory that readers hold within the budget
	aside          int       // and that was set aside
	progressed     bool      // memory was released since waitForRoom last looked
	lastBacklog    time.Time // when records last had to wait, in a broker or in the client
}

// reader is one partition's fetches, in order. Its fields need feed.mu.
type reader struct {
	feed    *feed
	start   offsetstore.Position
	arrived chan struct{}

	fetches  []fetched
	held     int
	aside    int // the part of held that the budget does not count
	pausedAt int // what it held when it was paused, or 0
	closed   bool

	shortSince time.Time // when it last found no fetch, short of the log's end
	quiet      bool
}

// fetched is a Fetch that holds memory until it is released.
type fetched struct {
	Fetch
	size    int
	markers bool // some records are transaction markers
}

func newFeed(src Fetcher, w workers) *feed {
	return &feed{src: src, workers: w, woken: make(chan struct{}, 1), readers: map[Key]*reader{}, stopPoll: func() {}}
}

func (f *feed) run(ctx context.Context) {
	for ctx.Err() == nil {
		untilChange, cancel := context.WithCancel(ctx)
		f.applyChanges(cancel)
		for f.waitForRoom(untilChange) {
			for _, fetch := range f.src.Poll(untilChange) {
				f.distribute(fetch)
			}
		}
		cancel()
	}
}

func (f *feed) applyChanges(stopPoll context.CancelFunc) {
	var starts []offsetstore.Position
	var removed, resumed []Key
	f.mu.Lock()
	for _, r := range f.resumed {
		resumed = append(resumed, KeyOf(r.start))
	}
	for _, r := range f.closed {
		if key := KeyOf(r.start); f.readers[key] == r {
			delete(f.readers, key)
			removed = append(removed, key)
		}
	}
	if f.gathering == 0 {
		for _, r := range f.opened {
			if !r.closed {
				f.readers[KeyOf(r.start)] = r
				starts = append(starts, r.start)
			}
		}
		f.opened = nil
	}
	f.closed, f.resumed, f.stopPoll = nil, nil, stopPoll
	f.mu.Unlock()

	if len(removed) > 0 {
		f.src.Remove(removed)
	}
	if len(resumed) > 0 {
		f.src.Resume(resumed)
	}
	if len(starts) > 0 {
		f.src.Add(starts)
	}
}

// waitForRoom reports whether to poll, and false once ctx has ended.
func (f *feed) waitForRoom(ctx context.Context) bool {
	var tick <-chan time.Time
	for ctx.Err() == nil {
		if f.hasRoom() {
			return true
		}
		if tick == nil {
			tick = time.Tick(stuckAfter)
		}
		select {
		case <-f.woken:
		case <-ctx.Done():
		case <-tick:
			if stuck := f.setStuckAside(); len(stuck) > 0 {
				f.src.Pause(stuck)
			}
		}
	}
	return false
}

func (f *feed) hasRoom() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.held >= budget {
		f.lastBacklog = time.Now()
	}
	return f.held < budget
}

// setStuckAside frees the budget for the other partitions, if a worker is idle.
// While those that were set aside get on, they may hold one more budget at most.
func (f *feed) setStuckAside() (stuck []Key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	progressed := f.progressed
	f.progressed, f.lastBacklog = false, time.Now()
	// A Resume that is still to come would undo the Pause.
	if !f.workers.anyIdle() || progressed && f.aside >= budget || len(f.resumed) > 0 {
		return nil
	}
	f.held, f.aside = 0, f.aside+f.held
	for key, r := range f.readers {
		r.aside = r.held
		if r.pausedAt == 0 && !r.wantsMore() {
			r.pausedAt = r.held
			stuck = append(stuck, key)
		}
	}
	return stuck
}

func (f *feed) distribute(fetch Fetch) {
	r := f.readers[fetch.Key]
	if r == nil || len(fetch.Records) == 0 && fetch.Err == nil {
		return
	}
	got := fetched{Fetch: fetch}
	var parent, stamped context.Context
	for _, record := range fetch.Records {
		got.size += sizeOf(record)
		got.markers = got.markers || record.Attrs.IsControl()
		if stamped == nil || record.Context != parent {
			parent = record.Context
			stamped = context.WithValue(cmp.Or(parent, context.Background()), highWatermarkKey{}, fetch.HighWatermark)
		}
		record.Context = stamped
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(fetch.Records); n > 0 && fetch.Records[n-1].Offset+1 < fetch.HighWatermark {
		f.lastBacklog = time.Now()
	}
	if !r.closed {
		r.fetches = append(r.fetches, got)
		r.account(got.size)
		signal(r.arrived)
	}
}

// watchForQuiet tells the readers that are short of their log's end when they have
// got nothing for a second, although no records had to wait.
func (f *feed) watchForQuiet(ctx context.Context) {
	for sleep(ctx, time.Second) {
		f.mu.Lock()
		quiet := time.Since(f.lastBacklog) >= time.Second
		for _, r := range f.readers {
			if r.pausedAt > 0 && !r.closed {
				r.account(0) // others may have made room for it
			}
			if quiet && !r.shortSince.IsZero() && time.Since(r.shortSince) >= time.Second {
				r.quiet = true
				signal(r.arrived)
			}
		}
		f.mu.Unlock()
	}
}

// sizeOf estimates the memory that a record holds.
func sizeOf(r *kgo.Record) int {
	const perRecord, perHeader = 176, 40
	size := perRecord + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += perHeader + 2*len(h.Key) + len(h.Value)
	}
	return size
}

type highWatermarkKey struct{}

// HighWatermark returns that of the record's partition as of its fetch, or -1.
func HighWatermark(r *kgo.Record) int64 {
	if r != nil && r.Context != nil {
		if offset, ok := r.Context.Value(highWatermarkKey{}).(int64); ok {
			return offset
		}
	}
	return -1
}

// open starts to fetch at exactly start. A partition has one reader at a time.
func (f *feed) open(start offsetstore.Position) *reader {
	r := &reader{feed: f, start: start, arrived: make(chan struct{}, 1)}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.opened = append(f.opened, r)
	if f.gathering == 0 {
		f.stopPoll()
	}
	return r
}

// gather holds back the readers that are opened, until release is first called.
func (f *feed) gather() (release func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gathering++
	return sync.OnceFunc(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.gathering--
		f.stopPoll()
	})
}

// take returns the next fetch, whose size the caller must release. If there is none
// and the reader is short of its log's end, it reports whether that has lasted.
func (r *reader) take(short bool) (_ fetched, ok, quiet bool) {
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	quiet, r.quiet, r.shortSince = r.quiet, false, time.Time{}
	if len(r.fetches) == 0 {
		if short {
			r.shortSince = time.Now()
		}
		return fetched{}, false, quiet && short
	}
	next := r.fetches[0]
	r.fetches[0] = fetched{} // an idle partition must not hold on to its last fetch
	r.fetches = r.fetches[1:]
	r.account(0)
	return next, true, false
}

// hold counts memory against the budget, and with a negative size releases it.
func (r *reader) hold(size int) {
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	if !r.closed {
		r.account(size)
	}
}

func (r *reader) close() {
	f := r.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	r.account(-r.held)
	r.closed, r.fetches = true, nil
	f.closed = append(f.closed, r)
	f.stopPoll()
}

// wantsMore reports whether the partition may have work for a worker although it holds
// memory: what it holds may be one record that does not return. It needs feed.mu.
func (r *reader) wantsMore() bool {
	return len(r.fetches) == 0 && (r.held < budget/32 || r.feed.aside < budget)
}

// account needs feed.mu.
func (r *reader) account(size int) {
	f := r.feed
	r.held += size
	f.progressed = f.progressed || size < 0
	aside := min(r.aside, r.held)
	if r.pausedAt > 0 {
		aside = r.held
		// What is left keeps the partition busy until its next fetch is in.
		drained := r.held <= r.pausedAt/2
		if drained {
			aside = 0
		}
		if drained || r.wantsMore() {
			r.pausedAt = 0
			f.resumed = append(f.resumed, r)
			f.stopPoll()
		}
	}
	held := f.held + size - (aside - r.aside)
	if f.held >= budget && held < budget {
		signal(f.woken)
	}
	f.held, f.aside, r.aside = held, f.aside+aside-r.aside, aside
}

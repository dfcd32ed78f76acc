// Package feed fetches records into a queue for each partition, within one memory budget.
// It knows nothing of handlers, retries or commits.
package feed

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Source is the part of Kafka that the feed needs.
type Source interface {
	source.Fetcher
	source.Prober
}

// Feed splits one Fetcher's polls among its Readers.
type Feed struct {
	src           Source
	hasIdleWorker func() bool
	roomFreed     chan struct{}

	held, readerCount atomic.Int64 // what all readers Hold, and how many are open

	// Only Run's goroutine uses this, so that records which were fetched for a reader
	// that has closed never reach its successor.
	fetching map[source.Key]*Reader

	mu          sync.Mutex
	readers     map[*Reader]bool
	changed     []*Reader // those of which the Fetcher may have yet to hear something
	gathering   int       // while above 0, no reader starts to fetch
	stopPoll    context.CancelFunc
	fetched     int       // the bytes of the polls that queues keep alive
	aside       int       // and of the copies in paused queues
	lastBacklog time.Time // when records last had to wait, in a broker or in the client
}

// New returns a Feed, which does nothing until Run. hasIdleWorker tells it whether the
// records that it holds are of use at present.
func New(src Source, hasIdleWorker func() bool) *Feed {
	return &Feed{
		src: src, hasIdleWorker: hasIdleWorker, roomFreed: make(chan struct{}, 1),
		fetching: map[source.Key]*Reader{}, readers: map[*Reader]bool{}, stopPoll: func() {},
	}
}

// Run fetches until ctx ends.
func (f *Feed) Run(ctx context.Context) {
	var probes sync.WaitGroup
	defer probes.Wait()
	probes.Go(func() { f.probeSilentReaders(ctx, &probes) })
	for ctx.Err() == nil {
		untilChange, cancel := context.WithCancel(ctx)
		f.applyChanges(cancel)
		for f.waitForRoom(untilChange) {
			f.distribute(f.src.Poll(untilChange))
		}
		cancel()
	}
}

// Gather holds back the readers that are opened, until release is first called.
func (f *Feed) Gather() (release func()) {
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

// reconsider has the Fetcher told of a reader's new state. It needs f.mu.
func (f *Feed) reconsider(r *Reader) {
	f.changed = append(f.changed, r)
	f.stopPoll()
}

func (f *Feed) applyChanges(stopPoll context.CancelFunc) {
	var added []offsetstore.Position
	var removed, paused, resumed []source.Key
	f.mu.Lock()
	changed := f.changed
	f.changed, f.stopPoll = nil, stopPoll
	for _, r := range changed {
		wanted := r.wantsFetches()
		if f.fetching[r.key] == r && (!wanted || r.rewound) {
			delete(f.fetching, r.key)
			removed = append(removed, r.key)
		}
		if pause := r.paused && f.fetching[r.key] == r; pause && !r.pausedInClient {
			r.pausedInClient, paused = true, append(paused, r.key)
		} else if !pause && r.pausedInClient {
			r.pausedInClient, resumed = false, append(resumed, r.key)
		}
		switch {
		case !wanted || r.paused || f.fetching[r.key] == r:
		case f.gathering > 0:
			f.changed = append(f.changed, r)
		default:
			f.fetching[r.key], r.rewound = r, false
			if !r.checksEpochs {
				r.next.Epoch = offsetstore.Epoch{}
			}
			added = append(added, r.next)
		}
	}
	f.mu.Unlock()

	if len(removed) > 0 {
		f.src.Remove(removed)
	}
	if len(resumed) > 0 {
		f.src.Resume(resumed)
	}
	if len(paused) > 0 {
		f.src.Pause(paused)
	}
	if len(added) > 0 {
		f.src.Add(added)
	}
}

// distribute puts a poll's records in the queues.
func (f *Feed) distribute(fetches []source.Fetch) {
	poll := new(lease)
	chunks := make([]chunk, len(fetches))
	for i, fetch := range fetches {
		chunks[i] = newChunk(fetch, poll)
		poll.size += chunks[i].size
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, fetch := range fetches {
		if r := f.fetching[fetch.Key]; r != nil && r.wantsFetches() && !r.rewound && (len(fetch.Records) > 0 || fetch.Err != nil) {
			r.receive(fetch, chunks[i])
		}
	}
}

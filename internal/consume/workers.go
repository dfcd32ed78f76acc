package consume

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

const queueLength = 64

// workers runs the handlers. A key always goes to the same worker, which keeps
// its order. One worker needs no goroutine: the owners take turns instead.
type workers[R any] struct {
	turn   chan struct{}
	queues []chan job[R] // nil with one worker
	seed   maphash.Seed
	spread atomic.Uint64
	tasks  sync.WaitGroup
}

func startWorkers[R any](n int) *workers[R] {
	w := &workers[R]{turn: make(chan struct{}, 1), seed: maphash.MakeSeed()}
	for i := 0; n > 1 && i < n; i++ {
		queue := make(chan job[R], queueLength)
		w.queues = append(w.queues, queue)
		w.tasks.Go(func() {
			for j := range queue {
				j.work()
			}
		})
	}
	return w
}

// queueFor spreads records that have no key, and so no order to keep.
func (w *workers[R]) queueFor(key []byte) chan<- job[R] {
	if key == nil {
		return w.queues[w.spread.Add(1)%uint64(len(w.queues))]
	}
	return w.queues[maphash.Bytes(w.seed, key)%uint64(len(w.queues))]
}

func (w *workers[R]) stop() {
	for _, queue := range w.queues {
		close(queue)
	}
	w.tasks.Wait()
}

package offsetstore

import (
	"context"
	"sync"
	"sync/atomic"
)

// maxParallel is how many file operations one store runs at once. Each has at
// most three files open, so a store fits well under a limit of 256.
const maxParallel = 32

// slots bounds the file operations of all a store's callers together.
type slots chan struct{}

func newSlots() slots { return make(slots, maxParallel) }

// do waits for a free slot and runs op in it. op must not ask for another.
func (s slots) do(ctx context.Context, op func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return op()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inParallel calls do(0) to do(n-1) and waits for them. The caller's goroutine
// takes part, so that a single save starts no other.
func inParallel(n int, do func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
			do(int(i))
		}
	}
	var wg sync.WaitGroup
	for range min(n, maxParallel) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
}

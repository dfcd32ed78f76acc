package kafka

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// batcher lets callers share requests. A caller joins only a request that has not
// been sent, so that its answer is never older than its question.
type batcher[Q comparable, A any] struct {
	life context.Context
	send func(context.Context, []Q) (map[Q]A, error)

	mu   sync.Mutex
	next *batch[Q, A]
	last <-chan struct{} // closed when the newest batch that was begun has its answer
}

type batch[Q comparable, A any] struct {
	questions map[Q]bool
	done      chan struct{}
	answers   map[Q]A
	err       error
}

// batchTimeout leaves time for a connection, a login and the request itself.
const batchTimeout = 30 * time.Second

// ask returns the answers to the whole batch, which the caller must not change.
func (b *batcher[Q, A]) ask(ctx context.Context, questions ...Q) (map[Q]A, error) {
	b.mu.Lock()
	if b.next == nil {
		b.next = &batch[Q, A]{questions: map[Q]bool{}, done: make(chan struct{})}
		go b.sendNext(b.last)
		b.last = b.next.done
	}
	ours := b.next
	for _, q := range questions {
		ours.questions[q] = true
	}
	b.mu.Unlock()
	select {
	case <-ours.done:
		return ours.answers, ours.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *batcher[Q, A]) sendNext(after <-chan struct{}) {
	if after != nil {
		<-after
	}
	b.mu.Lock()
	next := b.next
	b.next = nil
	b.mu.Unlock()
	ctx, cancel := context.WithTimeout(b.life, batchTimeout)
	defer cancel()
	next.answers, next.err = b.send(ctx, slices.Collect(maps.Keys(next.questions)))
	close(next.done)
}

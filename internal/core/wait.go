package core

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Backoff is checkpoint.Backoff.
type Backoff struct {
	Longest time.Duration // 0 means 2 s
	last    time.Duration
}

// Next returns the next pause. Up to a quarter is taken off at random, so that those
// who have failed together do not all come back together.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, 100*time.Millisecond), cmp.Or(b.Longest, 2*time.Second))
	return b.last - rand.N(b.last/4+1)
}

// Sleep reports whether the next pause passed before ctx ended.
func (b *Backoff) Sleep(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Shared lets callers share a slow call, of which one runs at a time. A caller joins only
// one that has not begun, so that its answer is never older than its question.
type Shared[T any] struct {
	Call func() (T, error)

	mu   sync.Mutex
	next *sharedCall[T]
	last <-chan struct{}
}

type sharedCall[T any] struct {
	done   chan struct{}
	result T
	err    error
}

// Do stops waiting when ctx ends, since the call may hang. The result must not be changed.
func (s *Shared[T]) Do(ctx context.Context) (result T, _ error) {
	s.mu.Lock()
	if s.next == nil {
		s.next = &sharedCall[T]{done: make(chan struct{})}
		go s.run(s.next, s.last)
		s.last = s.next.done
	}
	ours := s.next
	s.mu.Unlock()
	select {
	case <-ours.done:
		return ours.result, ours.err
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

func (s *Shared[T]) run(call *sharedCall[T], after <-chan struct{}) {
	defer close(call.done)
	if after != nil {
		<-after
	}
	s.mu.Lock()
	s.next = nil
	s.mu.Unlock()
	call.result, call.err = s.Call()
}

type queuedKey struct{}

// OnQueued returns a context through which a store can say, by [Queued], that the call waits in
// a queue of the store's own, and so need not count against the caller's bound on connections.
// A method for that would pass by a wrapper's Claim.
func OnQueued(ctx context.Context, tell func()) context.Context {
	return context.WithValue(ctx, queuedKey{}, tell)
}

// Queued calls the function that OnQueued has put in ctx, if there is one.
func Queued(ctx context.Context) {
	if tell, ok := ctx.Value(queuedKey{}).(func()); ok {
		tell()
	}
}

package main

import (
	"runtime"
	"sync"
)

// grouper lets concurrent commits share a flush, for stores that cannot.
type grouper struct {
	flush func([]position) error
	alone bool // there is one writer

	flushing sync.Mutex
	mu       sync.Mutex
	next     *group
}

type group struct {
	batch []position
	done  chan struct{}
	err   error
}

func (q *grouper) commit(batch []position) error {
	if q.alone {
		return q.flush(batch)
	}
	q.mu.Lock()
	g, leads := q.next, q.next == nil
	if leads {
		g = &group{batch: make([]position, 0, 64), done: make(chan struct{})}
		q.next = g
	}
	g.batch = append(g.batch, batch...)
	q.mu.Unlock()
	if !leads {
		<-g.done
		return g.err
	}

	q.flushing.Lock()
	defer q.flushing.Unlock()
	// Wait for the callers that the last flush woke, as long as more arrive.
	for size, closed := 0, false; !closed; {
		runtime.Gosched()
		q.mu.Lock()
		closed = len(g.batch) == size
		if size = len(g.batch); closed {
			q.next = nil
		}
		q.mu.Unlock()
	}
	g.err = q.flush(g.batch)
	close(g.done)
	return g.err
}

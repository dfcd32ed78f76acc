package journal

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/offsetstore/offsetstore"
)

// group is the commits that share one flush. The first of them leads: it waits
// for the flush before, and the others join in meanwhile.
type group struct {
	encoder
	members int
	done    chan struct{} // made by the first to join
	err     error
}

// write adds entries to the next flush and waits for it.
func (s *Store) write(ctx context.Context, encode func(*encoder)) error {
	s.queue.Lock()
	if err := s.canWrite(ctx); err != nil {
		s.queue.Unlock()
		return err
	}
	g, leads := s.next, s.next == nil
	if leads {
		g = &group{encoder: encoder{frame: newFrame(s.spare)}}
		s.next, s.spare = g, nil
		s.leaders.Add(1)
	} else if g.done == nil {
		g.done = make(chan struct{})
	}
	encode(&g.encoder)
	g.members++
	done := g.done
	s.queue.Unlock()

	if leads {
		return s.lead(g)
	}
	select {
	case <-done:
		return g.err
	case <-ctx.Done():
		return fmt.Errorf("gave up waiting for the flush, which may still succeed: %w", ctx.Err())
	}
}

// maxYields keeps a steady stream of new callers from putting a flush off.
const maxYields = 8

func (s *Store) lead(g *group) error {
	defer s.leaders.Done()
	s.flushing.Lock()
	s.queue.Lock()
	// The callers that the last flush has just woken are likely to come back. Letting
	// them run, while more arrive, spares them a flush of waiting and needs no timer.
	for seen, yields := 0, 0; s.crowded && seen < g.members && yields < maxYields; yields++ {
		seen = g.members
		s.queue.Unlock()
		runtime.Gosched()
		s.queue.Lock()
	}
	s.next, g.err = nil, s.failed
	s.queue.Unlock()
	s.crowded = g.members > 1

	var failure error
	if g.err == nil {
		// Only the leader changes the state, so it may read it without the lock.
		if failure = s.log.append(g.frame, s.state); failure == nil {
			s.mu.Lock()
			s.state.apply(g.frame[frameHeaderSize:], version)
			s.mu.Unlock()
		}
	}

	s.queue.Lock()
	if failure != nil {
		// The kernel may have dropped the pages, and would not say so again.
		s.failed = failure
		if !errors.Is(failure, offsetstore.ErrBroken) {
			s.failed = fmt.Errorf("%w: a write failed, so the journal takes no more: %w", offsetstore.ErrBroken, failure)
		}
		g.err = s.failed
	}
	if cap(g.frame) <= 1<<20 {
		s.spare = g.frame
	}
	s.queue.Unlock()
	if g.done != nil {
		close(g.done)
	}
	s.flushing.Unlock()
	return g.err
}

// canWrite needs s.queue.
func (s *Store) canWrite(ctx context.Context) error {
	switch {
	case s.closed.Load():
		return offsetstore.ErrClosed
	case s.log == nil:
		return offsetstore.ErrReadOnly
	case s.failed != nil:
		return s.failed
	}
	return ctx.Err()
}

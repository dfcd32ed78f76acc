package checkpoint

import (
	"cmp"
	"context"
	"errors"

	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Seek moves the position, forwards or backwards, and returns once that is
// durable. Older tickets stop counting, the progress is void, and [Partition.Metadata] stays. If the
// write fails the position has moved all the same, and the write is retried.
//
// OnRevoked comes before the move, and OnAssigned after it. With BeforeCommit, what was acked
// is committed first, as by Revoke. A failure of one of those ends the partition. If ctx ends
// during that commit, it is left to Revoke or Close.
func (p *Partition) Seek(ctx context.Context, offset int64) error {
	p.mu.Lock()
	err := cmp.Or(p.ended, valid.Value(offset, "", ""))
	if err == nil {
		p.seeks++
		p.dropTickets()
		p.frontier = p.acked.offset
	}
	p.mu.Unlock()
	if err != nil {
		return p.fail("seek", err)
	}
	p.c.noteClaim(p.key, errSeeking)
	defer p.c.noteClaim(p.key, nil)
	if err = p.c.dismissAll(ctx, []*Partition{p}); err == nil && p.c.cfg.BeforeCommit != nil {
		patient, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		if err = p.c.insist(patient, []*Partition{p}); err != nil && ctx.Err() != nil {
			p.end(ErrRevoked)
			return err
		}
	}
	if err != nil {
		return p.abandon(err)
	}
	if err := p.jumpTo(offset); err != nil {
		return p.fail("seek", err)
	}
	saved := p.save(ctx, "seek")
	if err := p.announce(ctx); err != nil && p.Err() == nil {
		return p.abandon(p.fail("seek", err))
	}
	if p.noteIfMoved(); saved != nil {
		signal(p.c.again) // the retry may have passed it over during OnAssigned
	}
	return saved
}

var errSeeking = errors.New("a seek waits for a hook or the store")

func (p *Partition) jumpTo(offset int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != nil {
		return p.ended
	}
	if !p.held.noted {
		p.note(history.Running)
	}
	p.seeks++
	p.dropTickets()
	p.dropProgress()
	p.acked.offset, p.frontier, p.redo, p.epochs = offset, offset, 0, nil
	p.known, p.inDoubtTo = p.known && p.inDoubtTo == 0, 0
	p.log.vouched, p.log.jump, p.log.markers.hiddenTo = p.position(p.current()), nil, 0
	p.changed()
	p.chosen = p.version
	return nil
}

// abandon ends the partition, and returns the cause.
func (p *Partition) abandon(cause error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.failed && !errors.Is(cause, ErrRevoked) {
		p.failWith(abandoned, cause)
		p.c.noteFailure(p)
	}
	return cause
}

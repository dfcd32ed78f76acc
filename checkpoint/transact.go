package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/offsetstore/offsetstore"
)

// Transact moves the position to next by a write of the caller's, in place of a
// commit. That is exactly-once delivery, if write stores the position together with
// the results of the records before it, and only while the store holds the offset
// from and the token is the latest. sqlstore's Transact does so.
//
// It returns write's error as it is. The position then stays, so that the records
// can be tried again; [offsetstore.ErrFenced] also ends the partition. It does not
// go with tickets or AtMostOnce.
func (p *Partition) Transact(ctx context.Context, next int64, write func(from int64, to offsetstore.Position) error) error {
	p.mu.Lock()
	if p.ended == nil && p.checkTransact(next) == nil {
		p.noteJump(next - 1)
	}
	p.mu.Unlock()
	// from must be what the store holds.
	if err := p.save(ctx, "transact"); err != nil {
		return err
	}
	p.mu.Lock()
	if err := cmp.Or(p.ended, p.checkTransact(next)); err != nil {
		p.mu.Unlock()
		return p.fail("transact", err)
	}
	from, to := p.acked.offset, p.moved(max(next, p.acked.offset))
	seeks, landed, began := p.seeks, make(chan struct{}), time.Now()
	p.writing, p.transacting, p.oldestSince = landed, true, p.c.clock.Load()
	p.mu.Unlock()

	err := errNoAnswer // unless write returns
	defer func() { p.settleTransact(to, seeks, landed, began, err) }()
	err = write(from, to)
	return err
}

func (p *Partition) checkTransact(next int64) error {
	switch {
	case p.c.cfg.AtMostOnce || p.window.len() > 0 || p.writing != nil:
		return fmt.Errorf("%w: Transact does not go with AtMostOnce, tickets or another write", offsetstore.ErrInvalid)
	case next < p.frontier:
		return p.outOfOrder(next)
	}
	return nil
}

func (p *Partition) settleTransact(to offsetstore.Position, seeks uint64, landed chan struct{}, began time.Time, err error) {
	c := p.c
	c.reporting.Lock()
	defer c.reporting.Unlock()
	p.mu.Lock()
	p.writing, p.transacting = nil, false
	switch {
	case errors.Is(err, offsetstore.ErrFenced):
		p.failWith(abandoned, offsetstore.ErrFenced)
	case err == nil:
		p.transacted = true
		p.noteSaved(to, time.Now())
		p.handled++
		if p.seeks == seeks {
			p.acked.offset, p.frontier = max(p.acked.offset, to.Offset), max(p.frontier, to.Offset)
			p.ahead.isStale = true
		}
	}
	if p.phase >= released {
		c.forget(p)
	}
	p.mu.Unlock()
	close(landed)
	if err != nil {
		return // as likely the failure of a handler as of the store
	}
	c.count(began, nil)
	if c.cfg.OnCommit != nil {
		c.cfg.OnCommit([]offsetstore.Position{to}, nil)
	}
}

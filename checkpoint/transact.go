package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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
// go with tickets, AtMostOnce or BeforeCommit.
//
// A write that failed may have landed. So until one succeeds, no commit stores a position
// below next: what Advance and SetMetadata change there goes with the next Transact,
// and a call that would store it sooner, Close too, returns [offsetstore.ErrInvalid].
func (p *Partition) Transact(ctx context.Context, next int64, write func(from int64, to offsetstore.Position) error) error {
	return p.c.TransactAll(ctx, map[*Partition]int64{p: next}, func(moves []offsetstore.Move) error { return write(moves[0].From, moves[0].To) })
}

// TransactAll is [Partition.Transact] for several partitions in one write, such as an
// [offsetstore.Transactor] makes. ErrFenced ends those that it names or, if it names none, all.
func (c *Checkpointer) TransactAll(ctx context.Context, next map[*Partition]int64, write func([]offsetstore.Move) error) error {
	parts := slices.SortedFunc(maps.Keys(next), func(a, b *Partition) int { return a.key.Compare(b.key) })
	var certain []*Partition
	for _, p := range parts {
		p.mu.Lock()
		if p.ended == nil && next[p] >= p.frontier {
			p.noteJump(next[p] - 1)
		}
		if !p.isInDoubt() {
			certain = append(certain, p)
		}
		p.mu.Unlock()
	}
	vouch(ctx, parts, false)
	// From must be what the store holds.
	if ended, err := c.write(ctx, certain); err != nil || len(ended) > 0 {
		return withEnded(err, ended)
	}
	t := &transaction{c: c, landed: make(chan struct{}), began: time.Now()}
	err := errNoAnswer // unless write returns
	defer func() { t.settle(err) }()
	for _, p := range parts {
		if refusal := t.add(p, next[p]); refusal != nil {
			return p.fail("transact", refusal)
		}
	}
	t.wasTried = true
	err = write(slices.Clone(t.moves))
	return err
}

// transaction is one call of TransactAll. It is the write in flight of each of its partitions.
type transaction struct {
	c      *Checkpointer
	parts  []*Partition
	seeks  []uint64
	moves  []offsetstore.Move
	landed chan struct{}
	began  time.Time

	wasTried bool
}

func (t *transaction) add(p *Partition, next int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := cmp.Or(p.ended, p.checkTransact(next)); err != nil {
		return err
	}
	t.parts, t.seeks = append(t.parts, p), append(t.seeks, p.seeks)
	t.moves = append(t.moves, offsetstore.Move{From: p.saved.offset, To: p.moved(max(next, p.acked.offset))})
	p.writing, p.transacting, p.oldestSince = t.landed, true, p.c.clock.Load()
	return nil
}

func (p *Partition) checkTransact(next int64) error {
	switch {
	case p.c.cfg.AtMostOnce || p.c.cfg.BeforeCommit != nil || p.window.len() > 0 || p.writing != nil:
		return fmt.Errorf("%w: Transact does not go with AtMostOnce, BeforeCommit, tickets or another write", offsetstore.ErrInvalid)
	case next < p.frontier:
		return p.outOfOrder(next)
	}
	return nil
}

func (t *transaction) settle(err error) {
	c, fenced := t.c, namedBy(err, isFenced)
	allFenced := isFenced(err) && !slices.ContainsFunc(t.parts, func(p *Partition) bool { return fenced[p.key] != nil })
	c.reporting.Lock()
	defer c.reporting.Unlock()
	written := make([]offsetstore.Position, len(t.parts))
	for i, p := range t.parts {
		to := t.moves[i].To
		p.mu.Lock()
		written[i], p.writing, p.transacting, p.transacted = to, nil, false, true
		switch {
		case allFenced || fenced[p.key] != nil:
			p.failWith(abandoned, offsetstore.ErrFenced)
		case err == nil:
			p.noteSaved(to, time.Now())
			p.inDoubtTo = 0
			p.handled++
			if p.seeks == t.seeks[i] {
				p.acked.offset, p.frontier = max(p.acked.offset, to.Offset), max(p.frontier, to.Offset)
				p.ahead.isStale = true
			}
		case !t.wasTried:
		case p.seeks == t.seeks[i]:
			p.inDoubtTo = max(p.inDoubtTo, to.Offset)
		default:
			p.known = false // so that the seek is written
		}
		if p.phase >= released {
			c.forget(p)
		}
		p.mu.Unlock()
	}
	close(t.landed)
	if err != nil {
		return // as likely the failure of a handler as of the store
	}
	c.count(t.began, nil)
	if c.cfg.OnCommit != nil {
		c.cfg.OnCommit(written, nil)
	}
}

// isInDoubt reports whether a plain commit could undo a failed Transact that has landed. It needs p.mu.
func (p *Partition) isInDoubt() bool { return p.writing == nil && p.acked.offset < p.inDoubtTo }

// errInDoubt needs p.mu.
func (p *Partition) errInDoubt() error {
	return p.fail("commit", fmt.Errorf("%w: a Transact that failed may have stored %d, so only Transact or Seek can store %d",
		offsetstore.ErrInvalid, p.inDoubtTo, p.acked.offset))
}

func isFenced(err error) bool { return errors.Is(err, offsetstore.ErrFenced) }

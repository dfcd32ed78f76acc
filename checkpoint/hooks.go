package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// The hooks keep a program's own state in step with a position. Each call holds its
// partitions' hookTurn, and so does a write that is about to begin. So a partition's hooks never
// overlap, and no write begins while OnRevoked decides whether there is to be one.

func (cfg Config) hasHooks() bool {
	return cfg.OnAssigned != nil || cfg.OnRevoked != nil || cfg.BeforeCommit != nil
}

// callHook names the hook in its error. A panic is permanent.
func callHook(name string, hook func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = Permanent(fmt.Errorf("%s panicked: %v\n%s", name, panicked, debug.Stack()))
		}
	}()
	if err := hook(); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// takeTurn gets a lock that is free even if ctx has ended.
func takeTurn(ctx context.Context, turn chan struct{}) error {
	select {
	case turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("gave up waiting for a hook to return: %w", ctx.Err())
	}
}

// announced returns the key's partition that has had OnAssigned and not yet OnRevoked, or nil.
func (c *Checkpointer) announced(k core.Key) *Partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.told[k]
}

func (c *Checkpointer) setAnnounced(p *Partition, is bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if is {
		c.told[p.key] = p
	} else {
		delete(c.told, p.key)
	}
}

// announce calls OnAssigned. From then on the partition can become ready.
func (p *Partition) announce(ctx context.Context) error {
	if err := takeTurn(ctx, p.hookTurn); err != nil {
		return err
	}
	defer func() { <-p.hookTurn }()
	p.mu.Lock()
	start, err := p.acknowledged(), p.ended
	if err == nil && p.c.cfg.hasHooks() {
		p.c.setAnnounced(p, true)
	}
	p.mu.Unlock()
	if hook := p.c.cfg.OnAssigned; err == nil && hook != nil {
		if err = callHook("OnAssigned", func() error { return hook(ctx, start) }); err != nil {
			p.c.setAnnounced(p, false)
			if ctx.Err() == nil { // otherwise a rebalance or a stop has cut it short
				err = Permanent(err)
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.catchUp = catchUp{isAnnounced: err == nil, end: p.log.bounds.stableEnd()}
	return err
}

// dismiss calls OnRevoked, if that is owed. After an error nothing more is written.
func (p *Partition) dismiss(ctx context.Context) (err error) {
	if p == nil || p.c.announced(p.key) != p {
		return nil
	}
	if err = takeTurn(ctx, p.hookTurn); err == nil {
		defer func() { <-p.hookTurn }()
		err = p.callOnRevoked(ctx)
	}
	if err == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase < released {
		p.ended = fmt.Errorf("%w, and its last commit was cancelled", ErrRevoked)
		p.moveTo(abandoned, nil)
	}
	return p.fail("revoke", Permanent(err))
}

// callOnRevoked needs p.hookTurn.
func (p *Partition) callOnRevoked(ctx context.Context) error {
	if p.c.announced(p.key) != p {
		return nil
	}
	defer p.c.setAnnounced(p, false)
	p.mu.Lock()
	last, lost := p.acknowledged(), p.phase >= released
	p.catchUp = catchUp{}
	p.mu.Unlock()
	if hook := p.c.cfg.OnRevoked; hook != nil {
		return callHook("OnRevoked", func() error { return hook(ctx, last, lost) })
	}
	return nil
}

// dismissAll comes between the partitions' end and their last commit.
func (c *Checkpointer) dismissAll(ctx context.Context, parts []*Partition) error {
	ctx, cancel := c.forLastCommit(ctx)
	defer cancel()
	var errs []error
	for _, p := range parts {
		errs = append(errs, p.dismiss(ctx))
	}
	return core.Join(errs)
}

// acknowledged returns the position that a hook is given. It needs p.mu.
func (p *Partition) acknowledged() offsetstore.Position {
	position := p.position(p.current())
	position.Token = 0
	return position
}

// errWithdrawn is the result of a write that never reached the store. Its other partitions go in the next.
var errWithdrawn = errors.New("checkpoint: a partition was let go before its write")

// beforeCommit lets a write go to the store. OnRevoked may have dropped what a partition's
// acks stand for, so one that was let go meanwhile must not be written.
func (c *Checkpointer) beforeCommit(ctx context.Context, w *write) error {
	if !c.cfg.hasHooks() {
		return nil
	}
	var acked []offsetstore.Position
	for i, n := range w.parts {
		if err := takeTurn(ctx, n.p.hookTurn); err != nil {
			return err
		}
		defer func() { <-n.p.hookTurn }()
		if position := w.positions[i]; n.hasAcks {
			position.Token = 0
			acked = append(acked, position)
		}
	}
	if hook := c.cfg.BeforeCommit; hook != nil && len(acked) > 0 && !w.isWithdrawn() {
		if err := takeTurn(ctx, c.flushTurn); err != nil {
			return err
		}
		defer func() { <-c.flushTurn }()
		if err := callHook("BeforeCommit", func() error { return hook(ctx, acked) }); err != nil {
			return err
		}
	}
	if w.isWithdrawn() {
		return errWithdrawn
	}
	return nil
}

func (w *write) isWithdrawn() bool {
	for _, n := range w.parts {
		if n.p.isReleased() {
			return true
		}
	}
	return false
}

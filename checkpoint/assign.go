package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Assign takes a partition on. It claims it if the store is an [offsetstore.Claimer], and
// otherwise locks it, so that a second consumer gets [offsetstore.ErrLocked].
// [Partition.Next] then says where to start reading. A start that a reset policy chose is
// saved before OnAssigned is called and Assign returns.
//
// log is called after the position is read, since bounds taken earlier could
// make a good offset look past the end. An answer that would move or refuse a
// position, or that Latest starts from, is asked for twice. If log is nil nothing is checked,
// Earliest is 0 and Latest is an error.
//
// It tries once. A failure of the store is a [StoreError], and one of the log a [LogError].
// A partition that is assigned already must be revoked or lost first.
func (c *Checkpointer) Assign(ctx context.Context, topic string, partition int32, log BoundsFunc) (*Partition, error) {
	return c.AssignFrom(ctx, topic, partition, log, nil)
}

// AssignFrom is Assign for a consumer that has kept its positions elsewhere so far. With
// nothing stored it calls fallback, checks that position as it would a stored one, and
// saves it. OnMissing applies if fallback returns nil, nil.
func (c *Checkpointer) AssignFrom(ctx context.Context, topic string, partition int32, log BoundsFunc,
	fallback func(context.Context) (*offsetstore.Position, error),
) (*Partition, error) {
	p, err := c.assign(ctx, core.Key{Topic: topic, Partition: partition}, log, func(ctx context.Context, stored *offsetstore.Position) (*offsetstore.Position, error) {
		if stored != nil || fallback == nil {
			return stored, nil
		}
		return fallback(ctx)
	})
	if err != nil {
		return nil, err
	}
	return p.handOver(ctx)
}

// handOver is the last step of an assignment that is for a loop to read.
func (p *Partition) handOver(ctx context.Context) (*Partition, error) {
	if err := p.announce(ctx); err != nil {
		p.Halt()
		return nil, p.fail("assign", err)
	}
	return p, nil
}

// resumeFunc returns the position to resume from, or nil, given the one that is stored.
type resumeFunc func(ctx context.Context, stored *offsetstore.Position) (*offsetstore.Position, error)

func (c *Checkpointer) assign(ctx context.Context, k core.Key, log BoundsFunc, resume resumeFunc) (*Partition, error) {
	p := &Partition{c: c, key: k, log: logView{ask: log}, hookTurn: make(chan struct{}, 1)}
	p.dropProgress()
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	if err := valid.Key(k.Topic, k.Partition); err != nil {
		return nil, p.fail("assign", err)
	}
	if err := c.register(ctx, p); err != nil {
		return nil, p.fail("assign", err)
	}
	assigned := false
	defer func() {
		if !assigned { // also if log panics
			p.Halt()
		}
	}()
	if err := c.announced(k).dismiss(ctx); err != nil {
		return nil, err
	}
	if err := p.start(ctx, resume); err != nil {
		return nil, err
	}
	assigned = true
	return p, nil
}

// register makes p the holder of its key. It waits for an earlier holder's
// write, which could otherwise land after p has read or written the position.
func (c *Checkpointer) register(ctx context.Context, p *Partition) error {
	for {
		c.mu.Lock()
		closing, broken, old := c.closing, c.broken, c.parts[p.key]
		if !closing && broken == nil && old == nil {
			c.parts[p.key] = p
			delete(c.failed, p.key)
		}
		c.mu.Unlock()
		if closing {
			return errClosed
		}
		if old == nil || broken != nil {
			return broken
		}
		old.mu.Lock()
		phase, failed, writing := old.phase, old.failed, old.writing
		old.mu.Unlock()
		if phase == ending && failed { // it has ended by itself, so its owner need not let it go
			if err := old.dismiss(ctx); err != nil {
				return err
			}
			if err := c.flush(ctx, old); err != nil {
				return StoreError{err}
			}
			old.Halt()
			continue
		}
		if phase < released {
			return fmt.Errorf("%w: it is assigned already; Revoke or Lose it first", offsetstore.ErrInvalid)
		}
		patience, cancel := context.WithTimeout(ctx, storeTimeout)
		err := wait(patience, writing)
		cancel()
		if err != nil {
			return StoreError{err}
		}
	}
}

// start has the steps of Assign, in order.
func (p *Partition) start(ctx context.Context, resume resumeFunc) error {
	stored, token, err := p.read(ctx)
	if err != nil {
		return StoreError{err}
	}
	readAt := time.Now()
	from, err := resume(ctx, stored)
	if err == nil && from != nil {
		err = valid.Value(from.Offset, from.TopicID, from.Metadata)
	}
	if err != nil && stored == nil {
		err = fmt.Errorf("nothing is stored, and the position to take over is unknown: %w", err)
	}
	if err != nil {
		return p.fail("assign", err)
	}
	start, why, err := p.chooseStart(ctx, from)
	if from != stored {
		why = fmt.Sprintf("nothing is stored, and offset %d was taken over", from.Offset)
		if err != nil {
			err = fmt.Errorf("nothing is stored, so offset %d was to be taken over: %w", from.Offset, err)
		}
	}
	if err != nil {
		return p.fail("assign", err)
	}
	p.adopt(start, token, stored, readAt)
	if err := p.c.flush(ctx, p); err != nil {
		return StoreError{err}
	}
	if err := p.activate(); err != nil {
		return p.fail("assign", err)
	}
	p.c.cfg.Logger.Debug("offsetstore: partition assigned", "topic", p.key.Topic, "partition", p.key.Partition, "offset", start.Offset, "reason", why)
	return nil
}

// read gets the stored position, with a claim or a lock. It does so on a goroutine of its
// own, since a store may hang and ignore ctx.
func (p *Partition) read(ctx context.Context) (*offsetstore.Position, int64, error) {
	select {
	case p.c.reads <- struct{}{}:
	case <-ctx.Done():
		return nil, 0, p.fail("assign", noAnswer(ctx))
	}
	makeRoom := sync.OnceFunc(func() { <-p.c.reads })
	defer makeRoom()
	ctx, cancel := context.WithTimeout(core.OnQueued(ctx, makeRoom), storeTimeout)
	defer cancel()
	claimer, claims := p.c.store.(offsetstore.Claimer)
	done := make(chan struct{})
	p.mu.Lock()
	ended := p.ended
	if claims && ended == nil {
		p.writing = done // a claim that landed late would fence the next Assign
	}
	p.mu.Unlock()
	if ended != nil {
		return nil, 0, p.fail("assign", ended)
	}

	var stored *offsetstore.Position
	var token int64
	var err error
	go func() {
		defer close(done)
		if !claims {
			stored, err = p.lockAndGet(ctx)
			return
		}
		stored, token, err = claimer.Claim(ctx, p.key.Topic, p.key.Partition)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.writing = nil; p.phase >= released {
			p.c.forget(p)
		}
	}()
	if err := wait(ctx, done); err != nil {
		return nil, 0, p.fail("assign", err)
	}
	if err != nil || stored == nil {
		return nil, token, err
	}
	complete := p.c.lastOf(p.key).complete(*stored, claims)
	return &complete, token, nil
}

// lockAndGet locks the store as it was given, and each of ours that it wraps adds its own lock.
func (p *Partition) lockAndGet(ctx context.Context) (*offsetstore.Position, error) {
	ctx = p.locks.In(ctx)
	if err := core.HoldInProcess(ctx, p.c.store, p.key); err != nil {
		return nil, p.fail("assign", err)
	}
	return p.c.store.Get(ctx, p.key.Topic, p.key.Partition)
}

// adopt sets the position, for the first write.
func (p *Partition) adopt(start offsetstore.Position, token int64, stored *offsetstore.Position, readAt time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended != nil {
		return
	}
	p.token, p.acked, p.frontier = token, valueOf(start), start.Offset
	p.inherits.Store(len(p.ahead.Finished) > 0)
	if start.Epoch != (offsetstore.Epoch{}) {
		p.epochs = epochs{{start.Offset - 1, start.Offset - 1, start.Epoch.Number}}
	}
	if stored != nil {
		if valueOf(*stored).progress != "" {
			p.c.keeps.yes.Store(true)
		}
		p.noteSaved(*stored, readAt)
	}
	p.changed()
	p.chosen = p.version
}

func (p *Partition) activate() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase == starting {
		p.phase, p.log.vouched = active, p.position(p.acked)
		p.note(history.Started)
	}
	return p.ended
}

// lastKnown is what an earlier Partition of this Checkpointer left in the store.
type lastKnown struct {
	offsetstore.Position
	highest  int64 // the offset that a failed write may have left instead
	replaced bool  // its records showed that the log is another
}

// complete adds what a store drops, as one from Adapt does. Otherwise a topic that is
// recreated, or a log that is cut, while the consumer runs would be resumed at the old offset.
func (last lastKnown) complete(stored offsetstore.Position, shared bool) offsetstore.Position {
	// Any other position without an ID is an operator's, and meant so.
	if !shared && last.Offset <= stored.Offset && stored.Offset <= last.highest {
		stored.TopicID = cmp.Or(stored.TopicID, last.TopicID)
	}
	if last.isAt(stored) {
		stored.Epoch = cmp.Or(stored.Epoch, last.Epoch)
	}
	return stored
}

func (last lastKnown) isAt(p offsetstore.Position) bool {
	return p.Offset == last.Offset && CanonicalTopicID(p.TopicID) == last.TopicID
}

func (c *Checkpointer) lastOf(k core.Key) lastKnown {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last[k]
}

// forget follows a released partition's last write. It needs p.mu.
func (c *Checkpointer) forget(p *Partition) {
	p.locks.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.parts[p.key] != p {
		return
	}
	delete(c.parts, p.key)
	if p.saved != (value{}) {
		last := p.stored()
		last.Progress = offsetstore.Progress{}
		c.last[p.key] = lastKnown{last, p.highest, p.log.replaced}
	}
}

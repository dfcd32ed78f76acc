package checkpoint

import (
	"context"
	"fmt"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Assign takes a partition on, and claims it if the store is an
// [offsetstore.Claimer]. [Partition.Next] then says where to start reading. A
// start that a reset policy chose is saved before Assign returns.
//
// log is called after the position is read, since bounds taken earlier could
// make a good offset look past the end. An answer that would move or refuse a
// position, or that Latest starts from, is asked for twice. If log is nil nothing is checked,
// Earliest is 0 and Latest is an error.
//
// A partition that is assigned already must be revoked or lost first.
func (c *Checkpointer) Assign(ctx context.Context, topic string, partition int32, log BoundsFunc) (*Partition, error) {
	return c.assign(ctx, core.Key{Topic: topic, Partition: partition}, log, ifMissing{})
}

// AssignNew is Assign for a partition that was created while the consumer ran.
// With nothing stored it starts at its beginning, whatever OnMissing says: all
// its records came after the consumer's start.
func (c *Checkpointer) AssignNew(ctx context.Context, topic string, partition int32, log BoundsFunc) (*Partition, error) {
	return c.assign(ctx, core.Key{Topic: topic, Partition: partition}, log, ifMissing{isNew: true})
}

// AssignFrom is Assign for a consumer that has kept its positions elsewhere so far,
// such as in Kafka. With nothing stored it calls fallback, checks that position as it
// would a stored one, and saves it. OnMissing applies if fallback returns nil, nil.
func (c *Checkpointer) AssignFrom(ctx context.Context, topic string, partition int32, log BoundsFunc,
	fallback func(context.Context) (*offsetstore.Position, error),
) (*Partition, error) {
	return c.assign(ctx, core.Key{Topic: topic, Partition: partition}, log, ifMissing{fallback: fallback})
}

// ifMissing is what comes before OnMissing.
type ifMissing struct {
	isNew    bool
	fallback func(context.Context) (*offsetstore.Position, error)
}

func (c *Checkpointer) assign(ctx context.Context, k core.Key, log BoundsFunc, missing ifMissing) (*Partition, error) {
	p := &Partition{c: c, key: k}
	if log != nil && c.cfg.Monitor != nil {
		p.log, log = log, p.askLog
	}
	if err := valid.Key(k.Topic, k.Partition); err != nil {
		return nil, p.fail("assign", err)
	}
	if err := c.register(ctx, p); err != nil {
		return nil, p.fail("assign", err)
	}
	assigned := false
	defer func() {
		if !assigned { // also if log panics
			p.Lose()
		}
	}()
	if err := p.start(ctx, log, missing); err != nil {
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
		closing, old := c.closing, c.parts[p.key]
		if !closing && old == nil {
			c.parts[p.key] = p
			delete(c.fenced, p.key)
		}
		c.mu.Unlock()
		if closing {
			return errClosed
		}
		if old == nil {
			return nil
		}
		old.mu.Lock()
		released, writing := old.released, old.writing
		old.mu.Unlock()
		if !released {
			return fmt.Errorf("%w: it is assigned already; Revoke or Lose it first", offsetstore.ErrInvalid)
		}
		patience, cancel := context.WithTimeout(ctx, storeTimeout)
		err := wait(patience, writing)
		cancel()
		if err != nil {
			return err
		}
	}
}

// read gets the stored position, with a claim if the store has them. It does so
// on a goroutine of its own, since a store may hang and ignore ctx.
func (p *Partition) read(ctx context.Context) (*offsetstore.Position, int64, error) {
	select {
	case p.c.reads <- struct{}{}:
	case <-ctx.Done():
		return nil, 0, p.fail("assign", noAnswer(ctx))
	}
	defer func() { <-p.c.reads }()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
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
			stored, err = p.c.store.Get(ctx, p.key.Topic, p.key.Partition)
			return
		}
		stored, token, err = claimer.Claim(ctx, p.key.Topic, p.key.Partition)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.writing = nil; p.released {
			p.c.forget(p)
		}
	}()
	if err := wait(ctx, done); err != nil {
		return nil, 0, p.fail("assign", err)
	}
	return stored, token, err
}

func (p *Partition) start(ctx context.Context, log BoundsFunc, missing ifMissing) error {
	onMissing := p.c.cfg.OnMissing
	if missing.isNew {
		onMissing = Earliest
	}
	stored, token, err := p.read(ctx)
	if err != nil {
		return err
	}
	earlier, readAt := stored, time.Now()
	if stored == nil && missing.fallback != nil {
		if earlier, err = missing.fallback(ctx); err == nil && earlier != nil {
			err = valid.Value(earlier.Offset, earlier.TopicID, earlier.Metadata)
		}
		if err != nil {
			return p.fail("assign", fmt.Errorf("nothing is stored, and the position to take over is unknown: %w", err))
		}
	}
	start, err := p.chooseStart(ctx, earlier, log, onMissing)
	if err != nil {
		if earlier != stored {
			err = fmt.Errorf("nothing is stored, so offset %d was to be taken over: %w", earlier.Offset, err)
		}
		return p.fail("assign", err)
	}

	p.mu.Lock()
	if err = p.ended; err == nil {
		p.token = token
		p.acked, p.frontier = valueOf(start), start.Offset
		if start.Epoch != (offsetstore.Epoch{}) {
			p.epochs = epochs{{start.Offset - 1, start.Offset - 1, start.Epoch.Number}}
		}
		if stored != nil {
			p.saved, p.known, p.highest = valueOf(*stored), true, stored.Offset
			p.hold(*stored, readAt)
		}
		p.changed()
	}
	p.mu.Unlock()
	if err == nil {
		if err := p.c.flush(ctx, p); err != nil {
			return err
		}
	}
	p.mu.Lock()
	if p.started, err = true, p.ended; err == nil {
		p.note(history.Started)
	}
	p.mu.Unlock()
	if err == nil {
		p.c.cfg.Logger.Debug("offsetstore: partition assigned", "topic", p.key.Topic, "partition", p.key.Partition,
			"offset", start.Offset, "reason", whyStartAt(start, stored, earlier, missing.isNew, onMissing))
	}
	return p.fail("assign", err)
}

func whyStartAt(start offsetstore.Position, stored, earlier *offsetstore.Position, isNew bool, onMissing Reset) string {
	switch {
	case stored != earlier:
		return fmt.Sprintf("nothing is stored, and offset %d was taken over", earlier.Offset)
	case stored == nil && isNew:
		return "the partition is new"
	case stored == nil && onMissing == Latest:
		return "nothing is stored, and OnMissing is Latest"
	case stored == nil:
		return "nothing is stored, and OnMissing is Earliest"
	case stored.Offset != start.Offset || isRecreated(stored.TopicID, start.TopicID):
		return "the stored offset was reset by OnOutOfRange"
	}
	return "the stored offset"
}

package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Reset says where to start when there is no usable stored offset. The zero
// value means the default of the field that holds it.
type Reset int

// The reset policies.
const (
	Earliest Reset = iota + 1 // the oldest record that the log holds
	Latest                    // the next record to be written
	Fail                      // nowhere: Assign returns an error
)

// Bounds describes a partition's log.
type Bounds struct {
	Start, End int64  // End is the high watermark, and is itself in range
	TopicID    string // "" when unknown
}

// BoundsFunc asks the log for its current bounds.
type BoundsFunc func(context.Context) (Bounds, error)

// Assign takes a partition on, and claims it if the store is an
// [offsetstore.Claimer]. [Partition.Next] then says where to start reading. A
// start that a reset policy chose is saved before Assign returns.
//
// log is called after the position is read, since bounds taken earlier could
// make a good offset look past the end. If log is nil nothing is checked,
// Earliest is 0 and Latest is an error.
//
// A partition that is assigned already must be revoked or lost first.
func (c *Checkpointer) Assign(ctx context.Context, topic string, partition int32, log BoundsFunc) (*Partition, error) {
	return c.assign(ctx, key{topic, partition}, log, c.cfg.OnMissing)
}

// AssignNew is Assign for a partition that was created while the consumer ran.
// With nothing stored it starts at its beginning, whatever OnMissing says: all
// its records came after the consumer's start.
func (c *Checkpointer) AssignNew(ctx context.Context, topic string, partition int32, log BoundsFunc) (*Partition, error) {
	return c.assign(ctx, key{topic, partition}, log, Earliest)
}

func (c *Checkpointer) assign(ctx context.Context, k key, log BoundsFunc, onMissing Reset) (*Partition, error) {
	p := &Partition{c: c, key: k}
	if err := valid.Key(k.topic, k.partition); err != nil {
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
	if err := p.start(ctx, log, onMissing); err != nil {
		return nil, err
	}
	assigned = true
	return p, nil
}

// register makes p the holder of its key. It waits for an earlier holder's
// write, which could otherwise land after p has read or written the position.
func (c *Checkpointer) register(ctx context.Context, p *Partition) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	for {
		c.mu.Lock()
		closing, old := c.closing, c.parts[p.key]
		if !closing && old == nil {
			c.parts[p.key] = p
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
		if err := wait(ctx, writing); err != nil {
			return err
		}
	}
}

// read gets the stored position, with a claim if the store has them. It does so
// on a goroutine of its own, since a store may hang and ignore ctx.
func (p *Partition) read(ctx context.Context) (*offsetstore.Position, int64, error) {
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
			stored, err = p.c.store.Get(ctx, p.topic, p.partition)
			return
		}
		stored, token, err = claimer.Claim(ctx, p.topic, p.partition)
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

func (p *Partition) start(ctx context.Context, log BoundsFunc, onMissing Reset) error {
	stored, token, err := p.read(ctx)
	if err != nil {
		return err
	}
	var bounds *Bounds
	if log != nil {
		b, err := log(ctx)
		if err == nil && (b.End < b.Start || valid.Value(b.Start, b.TopicID, "") != nil) {
			err = fmt.Errorf("%w: %+v", offsetstore.ErrInvalid, b)
		}
		if err != nil {
			return p.fail("assign", fmt.Errorf("the log's bounds: %w", err))
		}
		bounds = &b
	}
	start, err := p.chooseStart(stored, bounds, onMissing)
	if err != nil {
		return p.fail("assign", err)
	}

	p.mu.Lock()
	if err = p.ended; err == nil {
		p.token = token
		p.acked, p.frontier = start, start.offset
		if p.known = stored != nil; p.known {
			p.saved = value{stored.Offset, stored.TopicID, stored.Metadata}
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
	defer p.mu.Unlock()
	p.started = true
	return p.fail("assign", p.ended)
}

// chooseStart applies the reset policies.
func (p *Partition) chooseStart(stored *offsetstore.Position, log *Bounds, onMissing Reset) (value, error) {
	var start value
	if stored != nil {
		start = value{stored.Offset, stored.TopicID, stored.Metadata}
	}
	const wayOut = "; save the offset to resume from, or set OnOutOfRange to Earliest or Latest"
	var problem error
	policy := p.c.cfg.OnOutOfRange
	switch {
	case stored == nil:
		policy = onMissing
		problem = fmt.Errorf("%w; save the offset to start from, or set OnMissing to Earliest or Latest", ErrNoOffset)
	case log == nil:
	case start.topicID != "" && log.TopicID != "" && start.topicID != log.TopicID:
		problem = fmt.Errorf("%w: offset %d was stored for topic ID %s, and the topic is now %s, with offsets %d to %d"+wayOut,
			ErrTopicRecreated, start.offset, start.topicID, log.TopicID, log.Start, log.End)
	case start.offset < log.Start:
		problem = fmt.Errorf("%w: stored offset %d is below the log, which runs from %d to %d, so unread records were deleted"+wayOut,
			ErrOutOfRange, start.offset, log.Start, log.End)
	case start.offset > log.End:
		problem = fmt.Errorf("%w: stored offset %d is past the end of the log, which runs from %d to %d"+wayOut,
			ErrOutOfRange, start.offset, log.Start, log.End)
	}

	switch {
	case problem == nil:
	case policy == Fail:
		return start, problem
	case log == nil && policy == Latest:
		return start, fmt.Errorf("%w: nothing is stored, and Latest needs the log's bounds", offsetstore.ErrInvalid)
	case log == nil:
	case policy == Latest:
		start.offset = log.End
	default:
		start.offset = log.Start
	}
	if problem != nil && stored != nil {
		p.c.cfg.Logger.Warn("offsetstore: the stored offset is unusable and was reset", "topic", p.topic, "partition", p.partition,
			"stored", stored.Offset, "start", start.offset, "log_start", log.Start, "log_end", log.End, "recreated", errors.Is(problem, ErrTopicRecreated))
	}
	if log != nil {
		start.topicID = cmp.Or(log.TopicID, start.topicID)
	}
	return start, nil
}

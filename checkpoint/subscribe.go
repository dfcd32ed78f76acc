package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// Subscription describes a consumer of whole Kafka topics, and how to ask its cluster.
// It is for adapters: franzstore makes one for Consume, Member and Wrap.
type Subscription struct {
	Group, Mirror string // either may be ""
	Patterns      []*regexp.Regexp

	// Topics returns those that are named, also if they do not exist, and those that match.
	Topics func(context.Context) (map[string]Topic, error)
	Bounds func(ctx context.Context, topic string, partition int32) (Bounds, error)
	// Committed lists a group's offsets in Kafka, with their metadata and epochs as they are.
	Committed func(ctx context.Context, group string) ([]offsetstore.Position, error)

	// Confirm, if not nil, comes before every claim but a partition's first. The last
	// claim wins, so a member that has been put out of its group must not make one.
	Confirm func(context.Context) error

	// KeepsMetadata takes over another program's metadata with its offset.
	KeepsMetadata bool

	// Patience is how long the store may fail before a claim gives up. 0 means for ever,
	// as always with the log.
	Patience time.Duration
}

// Subscriber claims a Subscription's partitions. It is safe for concurrent use.
type Subscriber struct {
	c   *Checkpointer
	sub Subscription

	commits map[string]*core.Shared[map[core.Key]offsetstore.Position] // by group

	mu       sync.Mutex
	anchors  map[string]*anchor
	accepted map[core.Key]int64 // the offset that Mirror may overwrite, until it has
	warned   map[string]time.Time
}

// Subscribe checks that the store is this consumer's and was not lost, and notes what a
// first start sees. It tries until ctx ends, or the failure needs a person.
func (c *Checkpointer) Subscribe(ctx context.Context, sub Subscription) (*Subscriber, error) {
	if sub.Topics == nil || sub.Bounds == nil || sub.Committed == nil {
		return nil, fmt.Errorf("checkpoint: %w: a Subscription needs Topics, Bounds and Committed", offsetstore.ErrInvalid)
	}
	if own, ok := c.store.(interface{ KafkaGroup() string }); ok && own.KafkaGroup() == sub.Group {
		return nil, fmt.Errorf("checkpoint: %w: the store writes the offsets of group %q from outside, which Kafka refuses while that has members; "+
			"use Consume with GroupOffsets(), or the client's own commits", offsetstore.ErrInvalid, sub.Group)
	}
	s := &Subscriber{c: c, sub: sub, anchors: map[string]*anchor{}, accepted: map[core.Key]int64{}, warned: map[string]time.Time{}}
	s.shareLookUps()
	var topics map[string]Topic
	err := s.retry(ctx, core.Key{}, &attempts{}, nil, func() (err error) {
		if topics == nil { // the start is at the first answer, however long the store is down
			if topics, err = sub.Topics(ctx); err != nil {
				topics = nil
				return LogError{err}
			}
		}
		if err := s.checkStore(ctx, topics); err != nil {
			return err
		}
		return c.firstStarts.note(ctx, topics, sub.Patterns, true)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Claim is [Checkpointer.Assign] with the rules for Kafka's own offsets. It tries until ctx
// ends, the failure needs a person, or the store has failed for the Subscription's Patience.
func (s *Subscriber) Claim(ctx context.Context, topic string, partition int32) (*Partition, error) {
	return s.claim(ctx, core.Key{Topic: topic, Partition: partition}, &attempts{}, nil)
}

// Reclaim is Claim for a partition that cause has ended, and that was let go. It judges
// cause as it would a failed try, so a partition that fails again and again is claimed
// ever more slowly, and a [StoreError] counts towards the Patience. cause may be nil.
func (s *Subscriber) Reclaim(ctx context.Context, ended *Partition, cause error) (*Partition, error) {
	a := ended.attempts
	if a == nil {
		return nil, ended.fail("assign", fmt.Errorf("%w: it did not come from Claim", offsetstore.ErrInvalid))
	}
	if ended.Stored().Offset != a.from {
		a.storeDown = time.Time{}
	}
	if time.Since(a.claimed) > steady {
		a.pause = Backoff{}
	}
	if cause == nil || errors.As(cause, new(changedLog)) {
		cause = errStartAgain
	}
	return s.claim(ctx, ended.key, a, cause)
}

// steady is how long a claim must last for the next to come at once.
const steady = 4 * time.Second

var errStartAgain = errors.New("the partition starts again from its position")

func (s *Subscriber) claim(ctx context.Context, k core.Key, a *attempts, failure error) (p *Partition, _ error) {
	err := s.retry(ctx, k, a, failure, func() (err error) {
		if err = s.prepare(ctx, k, a.count > 0); err == nil {
			p, err = s.assign(ctx, k)
		}
		if err == nil {
			p, err = p.handOver(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	a.from, a.claimed = p.Next(), time.Now()
	p.attempts = a
	return p, nil
}

// prepare does what must come before a claim. One that is repeated is of no use while the
// log does not answer.
func (s *Subscriber) prepare(ctx context.Context, k core.Key, repeated bool) error {
	fail := func(err error) error { return core.Wrap[offsetstore.Error]("assign", k.Topic, k.Partition, "", err) }
	if known := s.c.firstStarts.knows(k.Topic); repeated || !known {
		bounds, err := s.sub.Bounds(ctx, k.Topic, k.Partition)
		if err == nil && repeated && s.sub.Confirm != nil {
			if err = s.sub.Confirm(ctx); err != nil {
				err = fmt.Errorf("the coordinator does not confirm that the partition is still ours: %w", err)
			}
		}
		if err != nil {
			return fail(LogError{err})
		}
		if !known { // it was created or added to the client since Subscribe
			if err := s.checkNotLost(ctx, bounds.topic(k.Topic)); err != nil {
				return err
			}
			if err := s.c.firstStarts.note(ctx, bounds.topic(k.Topic), nil, true); err != nil {
				return fail(err)
			}
		}
	}
	return s.storeAnchors(ctx, k)
}

func (s *Subscriber) assign(ctx context.Context, k core.Key) (*Partition, error) {
	bounds := func(ctx context.Context) (Bounds, error) { return s.sub.Bounds(ctx, k.Topic, k.Partition) }
	p, err := s.c.assign(ctx, k, bounds, func(ctx context.Context, stored *offsetstore.Position) (*offsetstore.Position, error) {
		if stored == nil {
			return s.takeOver(ctx, k)
		}
		return stored, s.checkMirror(ctx, k, stored.Offset)
	})
	if err != nil {
		return nil, err
	}
	s.c.memory.mark(k, "")
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log.subscribed = true
	return p, nil
}

// Forget frees what is known of a topic that was deleted. A store that is not one of ours may drop
// topic IDs, so there the last positions stay, by which a new topic of that name is told.
func (s *Subscriber) Forget(topic string) {
	s.mu.Lock()
	delete(s.anchors, topic)
	maps.DeleteFunc(s.accepted, func(k core.Key, _ int64) bool { return k.Topic == topic })
	s.mu.Unlock()
	s.c.mu.Lock()
	defer s.c.mu.Unlock()
	maps.DeleteFunc(s.c.last, func(k core.Key, _ lastKnown) bool { return k.Topic == topic && s.c.memory.pages != nil })
}

// attempts is the tries at one partition, over all its claims.
type attempts struct {
	count     int
	pause     Backoff
	storeDown time.Time // since when the store has been failing, if it is
	claimed   time.Time // the last time
	from      int64     // the position then
}

// retry calls try until it succeeds. failure is that of the try before, if there was one.
func (s *Subscriber) retry(ctx context.Context, k core.Key, a *attempts, failure error, try func() error) error {
	defer s.c.noteClaim(k, nil)
	s.c.noteClaim(k, errStillWaiting)
	for began := time.Now(); ; a.count++ {
		if failure != nil {
			if err := s.judge(ctx, a, failure, began); err != nil {
				return err
			}
			s.c.noteClaim(k, failure)
			if !a.pause.Sleep(ctx) {
				return ctx.Err()
			}
		}
		began = time.Now()
		if failure = try(); failure == nil {
			a.count++
			return nil
		}
	}
}

var errStillWaiting = errors.New("still waiting")

// judge returns nil if a failure is worth another try.
func (s *Subscriber) judge(ctx context.Context, a *attempts, failure error, began time.Time) error {
	fenced := isFenced(failure)
	storeFailed := errors.As(failure, new(StoreError)) && !fenced
	if !storeFailed {
		a.storeDown = time.Time{}
	} else if a.storeDown.IsZero() {
		a.storeDown = began
	}
	switch {
	case IsPermanent(failure):
		return failure
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(failure, errStartAgain):
	case fenced && s.sub.Group == "", storeFailed && s.sub.Patience > 0 && time.Since(a.storeDown) > s.sub.Patience:
		return failure
	case fenced:
		s.warn("another member or an operator wrote a position; resuming from the store if the partition is still ours", failure)
	case storeFailed:
		s.warn("the store is failing; still trying", failure)
	case a.count > 1 || !a.claimed.IsZero(): // a broker often needs a moment with a new partition
		s.warn("reading a partition failed; checking its position and trying again", failure)
	}
	return nil
}

// warn logs a lasting problem twice a minute, however many partitions meet it.
func (s *Subscriber) warn(message string, err error) {
	s.mu.Lock()
	recent := time.Since(s.warned[message]) < 30*time.Second
	if !recent {
		s.warned[message] = time.Now()
	}
	s.mu.Unlock()
	if !recent {
		s.c.cfg.Logger.Warn("offsetstore: "+message, "error", err)
	}
}

// noteClaim shows the Monitor a claim that is under way. nil ends it.
func (c *Checkpointer) noteClaim(k core.Key, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := c.claiming[k]
	o.begin(time.Now())
	o.settle(err)
	if c.claiming[k] = o; err == nil {
		delete(c.claiming, k)
	}
}

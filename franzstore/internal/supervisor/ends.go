package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/topics"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// ends is where the logs ended at the start, for StopAtEnd. That is past any open
// transaction, which is therefore waited for.
type ends struct {
	c       *consumer
	changed chan struct{}
	reached atomic.Bool // all are met

	mu       sync.Mutex
	followed *topics.View
	topics   map[string][]*end   // by partition
	unmet    map[source.Key]*end // those at which no position is known to be stored
	lifted   bool                // runs may go past their ends
}

type end struct {
	known   chan struct{} // closed once the rest is set
	offset  int64
	topicID string
}

// within returns how far to read a log that may have been cut or replaced since. For
// nil that is for ever.
func (e *end) within(now checkpoint.Bounds) int64 {
	switch {
	case e == nil:
		return math.MaxInt64
	case source.IsOtherTopic(e.topicID, now.TopicID):
		return 0
	}
	return min(e.offset, now.End)
}

func newEnds(c *consumer) *ends {
	return &ends{c: c, changed: make(chan struct{}, 1), topics: map[string][]*end{}, unmet: map[source.Key]*end{}}
}

// follow asks for the ends of the topics that it has not seen before, and forgets the
// partitions that are gone.
func (e *ends) follow(v *topics.View) {
	if v.Settled && len(v.Missing) > 0 {
		e.c.result.fail(fmt.Errorf("offsetstore: topic %q has no end to stop at: %w", v.Missing[0], kerr.UnknownTopicOrPartition))
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.followed != nil && !v.Asked.After(e.followed.Asked) {
		return
	}
	e.followed = v
	for name, topic := range v.Topics {
		if e.topics[name] != nil {
			continue
		}
		for partition := range topic.Partitions {
			key, at := source.Key{Topic: name, Partition: partition}, &end{known: make(chan struct{})}
			e.topics[name], e.unmet[key] = append(e.topics[name], at), at
			e.c.tasks.Go(func() { e.askFor(key, at) })
		}
	}
	maps.DeleteFunc(e.unmet, func(key source.Key, _ *end) bool { return v.IsGone(key) && !slices.Contains(v.Missing, key.Topic) })
	wait.Signal(e.changed)
}

func (e *ends) askFor(key source.Key, at *end) {
	c := e.c
	for began, pause := time.Now(), (checkpoint.Backoff{}); ; {
		bounds, err := c.src.Bounds(c.ctx, key)
		if err == nil && bounds.End == math.MaxInt64 {
			err = errors.New("its leader cannot tell yet")
		}
		switch {
		case err == nil:
			at.offset, at.topicID = bounds.End, bounds.TopicID
			close(at.known)
			return
		case checkpoint.IsPermanent(err):
			c.result.fail(key.Wrap("find the end of", err))
		case time.Since(began) > topics.SettleTime && c.ctx.Err() == nil:
			c.log.Warn("StopAtEnd needs the end of a partition; still asking", key.Topic, fmt.Errorf("partition %d: %w", key.Partition, err))
		}
		if p := c.roster.get(key); p != nil {
			p.down.Set(err)
		}
		if !pause.Sleep(c.ctx) {
			return
		}
	}
}

// await returns a partition's end. That of one which was added since the start is 0.
func (e *ends) await(ctx context.Context, key source.Key) (*end, error) {
	e.mu.Lock()
	partitions := e.topics[key.Topic]
	e.mu.Unlock()
	if int(key.Partition) >= len(partitions) {
		return &end{}, nil
	}
	wait.For(ctx, partitions[key.Partition].known)
	return partitions[key.Partition], ctx.Err()
}

// met notes that a position at the partition's end is stored.
func (e *ends) met(key source.Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.unmet, key)
	wait.Signal(e.changed)
}

// reopen takes back met, for a partition that is about to move.
func (e *ends) reopen(key source.Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if partitions := e.topics[key.Topic]; int(key.Partition) < len(partitions) {
		e.unmet[key] = partitions[key.Partition]
	}
}

// isBinding reports whether a run of the partition must stop at its end.
func (e *ends) isBinding(key source.Key) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return !e.lifted || e.unmet[key] != nil
}

// stopOnceMet stops the consumer once every partition has met its end, whichever member has it.
func (e *ends) stopOnceMet() {
	if e.c.cfg.Group != "" && e.c.shared {
		e.c.tasks.Go(e.watchOtherMembers)
	}
	for wait.For(e.c.ctx, e.changed) {
		e.mu.Lock()
		areMet := len(e.unmet) == 0 && !slices.ContainsFunc(e.followed.Names, func(name string) bool { return e.topics[name] == nil })
		e.mu.Unlock()
		if areMet {
			e.reached.Store(true)
			e.c.result.stop()
		}
	}
}

// standstill is how long the other members' positions may stand before the ends are
// lifted. Two members that started together can each have the later end for a
// partition of the other's, and would then wait for each other for ever.
const standstill = 10 * time.Second

// watchOtherMembers looks in the store for the ends that are met elsewhere.
func (e *ends) watchOtherMembers() {
	var before int64
	for c, moved := e.c, time.Now(); wait.Sleep(c.ctx, 500*time.Millisecond); {
		theirs, busy := e.unmetElsewhere()
		if busy {
			moved = time.Now()
			continue
		}
		sum, err := e.findMet(theirs)
		if err != nil && c.ctx.Err() == nil {
			c.log.Warn("cannot see whether the other members have reached the end; still trying", "", err)
		}
		if sum != before {
			before, moved = sum, time.Now()
		}
		if time.Since(moved) > standstill && len(c.roster.all()) > 0 {
			e.lift()
		}
	}
}

// unmetElsewhere reports busy while a partition of this member's has not met its end.
func (e *ends) unmetElsewhere() (theirs map[source.Key]*end, busy bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	theirs = map[source.Key]*end{}
	for key, at := range e.unmet {
		if e.c.roster.get(key) != nil {
			return nil, true
		}
		select {
		case <-at.known:
			theirs[key] = at
		default:
		}
	}
	return theirs, false
}

// findMet returns the sum of the stored offsets. It judges each by the log as it is now,
// as its owner does.
func (e *ends) findMet(ends map[source.Key]*end) (sum int64, _ error) {
	ctx, cancel := context.WithTimeout(e.c.ctx, storePatience)
	defer cancel()
	positions, err := e.c.store.List(ctx)
	var checks sync.WaitGroup
	for _, p := range positions {
		if at := ends[source.KeyOf(p)]; at != nil {
			sum += p.Offset
			checks.Go(func() {
				// A position that is not in the log is left to its owner, for whom it may be an error.
				now, err := e.c.src.Bounds(ctx, source.KeyOf(p))
				if err == nil && at.within(now) <= p.Offset && p.Offset <= now.End && !source.IsOtherTopic(checkpoint.CanonicalTopicID(p.TopicID), now.TopicID) {
					e.met(source.KeyOf(p))
				}
			})
		}
	}
	checks.Wait()
	return sum, err
}

func (e *ends) lift() {
	e.mu.Lock()
	e.lifted = true
	e.mu.Unlock()
	for _, p := range e.c.roster.all() {
		if r := p.run(); r != nil && r.limit != math.MaxInt64 && !e.isBinding(p.Key) {
			r.stream.End(delivery.Restarted, nil)
		}
	}
}

package checkpoint

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/offsetstore/offsetstore/internal/core"
)

// A store without facts must show by its positions alone which partitions were added: those
// above all that are stored. That holds if a topic's first position is that of its highest
// partition, its anchor, and if added partitions are stored in ascending order. So under
// Latest each consumer of such a store sees to both, whoever will own those partitions.

// anchor is one topic's progress in that.
type anchor struct {
	turn chan struct{} // a lock
	next int32         // the partitions from the anchor up to this one are stored
}

// storeAnchors comes before a partition's claim.
func (s *Subscriber) storeAnchors(ctx context.Context, k core.Key) error {
	original, lacksFacts := s.c.firstStarts.original(k.Topic)
	if !lacksFacts {
		return nil
	}
	s.mu.Lock()
	if s.anchors[k.Topic] == nil {
		s.anchors[k.Topic] = &anchor{turn: make(chan struct{}, 1), next: max(0, original-1)}
	}
	a := s.anchors[k.Topic]
	s.mu.Unlock()
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for ; a.next <= max(k.Partition, original-1); a.next++ {
		other := core.Key{Topic: k.Topic, Partition: a.next}
		if isStored, err := s.awaitOwner(ctx, other); err != nil {
			return err
		} else if isStored {
			continue // a claim would only fence its owner
		}
		p, err := s.assign(ctx, other)
		if err != nil {
			return err
		}
		p.Halt()
	}
	return nil
}

// memberStore is a store whose claim does not fence another member, as Kafka's own offsets are.
// A start that is stored for that member could land on top of its commits.
type memberStore interface {
	Owns(topic string, partition int32) bool
}

// ownerPatience, or up to twice that, is how long another member gets to store its partition's
// start. It varies, since two members that wait for each other must not give up together.
const ownerPatience = 3 * time.Second

// awaitOwner reports whether the partition has a position, once it is this consumer's turn to store one.
func (s *Subscriber) awaitOwner(ctx context.Context, k core.Key) (isStored bool, err error) {
	member, mayRace := s.c.store.(memberStore)
	for deadline := time.Now().Add(ownerPatience + rand.N(ownerPatience)); ; {
		isStored, err = s.c.get(ctx, k)
		if isStored || err != nil || !mayRace || member.Owns(k.Topic, k.Partition) || time.Now().After(deadline) {
			return isStored, err
		}
		if !core.Sleep(ctx, 50*time.Millisecond) {
			return false, ctx.Err()
		}
	}
}

package checkpoint

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/facts"
)

// Latest means "from now on", and now is the store's first start on a topic. A partition
// that came later holds only later records, so it starts at its beginning. The first start
// notes what it saw among the store's facts, before it stores any position.

// Topic is a topic as the cluster has it. The zero Topic does not exist.
type Topic struct {
	ID         string // "" if the broker has none
	Partitions int32  // negative if the brokers cannot tell
}

// firstStarts is what tells a Checkpointer that a partition is new.
type firstStarts struct {
	c    *Checkpointer
	turn chan struct{} // a lock, held while a start is noted

	mu       sync.Mutex
	own      facts.Starts // what this Checkpointer has seen
	unstored facts.Starts // first starts that the store may lack
}

// knows reports whether this Checkpointer has noted its start on a topic.
func (f *firstStarts) knows(topic string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.own.Know(topic)
}

// isNew applies to Fail only what came while this consumer ran.
func (f *firstStarts) isNew(k core.Key, topicID string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.own.IsNew(k, topicID) || f.c.cfg.OnMissing == Latest && slices.Concat(f.unstored, f.c.memory.Starts()).IsNew(k, topicID)
}

// note takes what the consumer sees at its start, and stores it if that is the store's
// first start on any of it.
//
// whole says that the store's consumers read these topics whole. A store that is older than
// its facts then shows its first start by its positions: a partition above them all was added.
func (f *firstStarts) note(ctx context.Context, topics map[string]Topic, patterns []*regexp.Regexp, whole bool) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return StoreError{noAnswer(ctx)}
	}
	seen := facts.Start{Topics: map[string]facts.Topic{}, Patterns: patterns}
	for name, topic := range topics {
		seen.Topics[name] = facts.Topic{ID: CanonicalTopicID(topic.ID), Partitions: topic.Partitions}
	}
	if f.own.Cover(seen) { // only the holder of turn changes it
		return nil
	}
	unstored, err := f.store(ctx, seen, topics, whole)
	if err != nil && (f.c.cfg.OnMissing == Latest || ctx.Err() != nil) {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.own, f.unstored = append(f.own, seen), append(f.unstored, unstored...)
	return nil
}

// store returns the first start if it could not be stored.
func (f *firstStarts) store(ctx context.Context, seen facts.Start, topics map[string]Topic, whole bool) (unstored facts.Starts, _ error) {
	m, toRead, toWrite := f.c.memory, readPatience, writePatience
	if f.c.cfg.OnMissing != Latest { // it is only for a later change of mind
		if m.pages == nil {
			return nil, nil
		}
		toRead, toWrite = oneTry, oneTry
	}
	readable, err := m.refresh(ctx, toRead)
	if err != nil || m.Starts().Cover(seen) || !readable && toRead == oneTry {
		return nil, err
	}
	first := facts.Start{Topics: maps.Clone(seen.Topics), Patterns: seen.Patterns}
	if whole {
		stored, err := f.c.storedPartitions(ctx, topics)
		// The facts come second: another member may have begun, and it stores them first.
		if err == nil && readable {
			readable, err = m.refresh(ctx, toRead)
		}
		starts := m.Starts()
		if err != nil || starts.Cover(seen) {
			return nil, err
		}
		for name, topic := range first.Topics {
			if n := stored[name]; n > 0 && !starts.Know(name) && (n < topic.Partitions || topic.Partitions < 0) {
				first.Topics[name] = facts.Topic{ID: topic.ID, Partitions: n}
			}
		}
	}
	if readable {
		m.AddStart(first)
		signal(m.added) // which tries on, should this fail
		if written, err := m.try(ctx, toWrite, m.write); written || err != nil {
			return nil, err
		}
	}
	return facts.Starts{first}, nil
}

// original returns how many partitions a topic had at a first start that the store lacks.
func (f *firstStarts) original(topic string) (partitions int32, lacksIt bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.c.cfg.OnMissing != Latest || f.c.memory.Starts().Know(topic) || !f.unstored.Know(topic) {
		return 0, false
	}
	i := slices.IndexFunc(f.unstored, func(s facts.Start) bool { return facts.Starts{s}.Know(topic) })
	return f.unstored[i].Topics[topic].Partitions, true
}

package offsetstore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// MemoryStore is a [Store] for tests. It checks its arguments as the other
// stores do, commits a batch all-or-nothing, and keeps nothing after Close.
type MemoryStore struct {
	mu        sync.RWMutex
	positions map[core.Key]Position
	closed    bool
}

var _ Store = (*MemoryStore)(nil)

// NewMemoryStore returns an empty store.
func NewMemoryStore() *MemoryStore { return &MemoryStore{} }

// Load implements [OffsetStore].
func (s *MemoryStore) Load(topic string, partition int32) (*int64, error) {
	return offsetOf(s.Get(context.Background(), topic, partition))
}

// Save implements [OffsetStore], without the durability.
func (s *MemoryStore) Save(topic string, partition int32, offset int64) error {
	return s.Commit(context.Background(), Position{Topic: topic, Partition: partition, Offset: offset})
}

// Get implements [Store].
func (s *MemoryStore) Get(ctx context.Context, topic string, partition int32) (*Position, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	key := core.Key{Topic: topic, Partition: partition}
	if err := cmp.Or(usable(ctx, s.closed), valid.Key(topic, partition), core.HoldInProcess(ctx, s, key)); err != nil {
		return nil, newError("load", topic, partition, err)
	}
	if p, ok := s.positions[key]; ok {
		return &p, nil
	}
	return nil, nil
}

// Commit implements [Store].
func (s *MemoryStore) Commit(ctx context.Context, positions ...Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := checkBatch(positions, usable(ctx, s.closed), saveError); err != nil {
		return err
	}
	if s.positions == nil {
		s.positions = map[core.Key]Position{}
	}
	for _, p := range positions {
		p.Token, p.Epoch, p.Progress = 0, core.EpochAt(p.Offset, p.Epoch), core.ProgressAt(p.Offset, p.Progress)
		s.positions[core.Key{Topic: p.Topic, Partition: p.Partition}] = p
	}
	return nil
}

// List implements [Store].
func (s *MemoryStore) List(ctx context.Context) ([]Position, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if err := usable(ctx, s.closed); err != nil {
		return nil, fmt.Errorf("offsetstore: list: %w", err)
	}
	positions := slices.Collect(maps.Values(s.positions))
	core.Sort(positions)
	return positions, nil
}

// Delete implements [Store].
func (s *MemoryStore) Delete(ctx context.Context, topic string, partition int32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(usable(ctx, s.closed), valid.Key(topic, partition)); err != nil {
		return newError("delete", topic, partition, err)
	}
	delete(s.positions, core.Key{Topic: topic, Partition: partition})
	return nil
}

// Close implements [Store].
func (s *MemoryStore) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.positions, s.closed = nil, true
	return nil
}

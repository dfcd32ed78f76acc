package consume

import (
	"cmp"
	"context"
	"sync"

	"github.com/offsetstore/offsetstore"
)

// withTopicIDs remembers topic IDs for a store that drops them, as one from
// Adapt does. Otherwise a topic that is recreated while the loop runs would be
// resumed at the old topic's offset.
func withTopicIDs(store offsetstore.Store) offsetstore.Store {
	if _, claims := store.(offsetstore.Claimer); claims || store == nil {
		return store
	}
	return &topicIDs{Store: store, ids: map[Key]string{}}
}

type topicIDs struct {
	offsetstore.Store
	mu  sync.Mutex
	ids map[Key]string
}

func (s *topicIDs) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	stored, err := s.Store.Get(ctx, topic, partition)
	if stored == nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p := *stored
	p.TopicID = cmp.Or(p.TopicID, s.ids[Key{topic, partition}])
	return &p, err
}

func (s *topicIDs) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	if err := s.Store.Commit(ctx, positions...); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range positions {
		s.ids[Key{p.Topic, p.Partition}] = p.TopicID
	}
	return nil
}

package loop

import (
	"cmp"
	"context"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// rememberingStore adds what a store drops, as one from Adapt does, to what it
// reads. Otherwise a topic that is recreated, or a log that is cut, while the loop
// runs would be resumed at the old offset.
type rememberingStore struct {
	offsetstore.Store
	offsetstore.HistoryStore                     // nil if the store is none, and then not to be called
	claimer                  offsetstore.Claimer // nil if the store is none

	mu   sync.Mutex
	last map[Key]offsetstore.Position // as read or written
}

func remember(store offsetstore.Store) *rememberingStore {
	claimer, _ := store.(offsetstore.Claimer)
	history, _ := store.(offsetstore.HistoryStore)
	return &rememberingStore{Store: store, HistoryStore: history, claimer: claimer, last: map[Key]offsetstore.Position{}}
}

// forCheckpointer is a Claimer only if the store is one.
func (s *rememberingStore) forCheckpointer() offsetstore.Store {
	if s.claimer == nil {
		return s
	}
	return rememberingClaimer{s}
}

type rememberingClaimer struct{ *rememberingStore }

func (s rememberingClaimer) Claim(ctx context.Context, topic string, partition int32) (*offsetstore.Position, int64, error) {
	stored, token, err := s.claimer.Claim(ctx, topic, partition)
	return s.complete(stored), token, err
}

func (s *rememberingStore) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	stored, err := s.Store.Get(ctx, topic, partition)
	return s.complete(stored), err
}

func (s *rememberingStore) complete(stored *offsetstore.Position) *offsetstore.Position {
	if stored == nil {
		return nil
	}
	p := *stored
	p.TopicID = checkpoint.CanonicalTopicID(p.TopicID) // an own loop may have stored its client's spelling
	last := s.position(KeyOf(p))
	// In a shared store, a position without an ID is an operator's, and meant so.
	if s.claimer == nil {
		p.TopicID = cmp.Or(p.TopicID, last.TopicID)
	}
	if p.Offset == last.Offset && p.TopicID == last.TopicID {
		p.Epoch = cmp.Or(p.Epoch, last.Epoch)
	}
	s.note(p)
	return &p
}

func (s *rememberingStore) note(positions ...offsetstore.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range positions {
		s.last[KeyOf(p)] = p
	}
}

func (s *rememberingStore) position(key Key) offsetstore.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last[key]
}

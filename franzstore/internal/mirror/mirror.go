// Package mirror copies stored offsets to Kafka. No commit waits for it.
package mirror

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/alarm"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

const (
	sendEvery   = 250 * time.Millisecond
	sendTimeout = 2 * time.Second // the most that it holds up a rebalance or a stop
	// refreshEvery keeps Kafka from expiring a quiet partition's offset, as it does in a group without members.
	refreshEvery = 20 * time.Second
)

// Mirror has the newest offset of each partition. A nil Mirror does nothing.
type Mirror struct {
	commit  func(context.Context, []offsetstore.Position) error
	log     *alarm.Log
	sending chan struct{} // a lock that keeps the commits in order

	mu      sync.Mutex
	entries map[source.Key]entry
	givenUp map[source.Key]bool
}

type entry struct {
	offsetstore.Position
	sentAt time.Time // zero until it was
}

// New takes the way to commit to Kafka. A failure of that is only logged.
func New(commit func(context.Context, []offsetstore.Position) error, log *alarm.Log) *Mirror {
	return &Mirror{commit: commit, log: log, sending: make(chan struct{}, 1), entries: map[source.Key]entry{}, givenUp: map[source.Key]bool{}}
}

// Start takes the stored position of a partition that is ours, or ours again.
func (m *Mirror) Start(p offsetstore.Position) {
	if m == nil {
		return
	}
	m.mu.Lock()
	delete(m.givenUp, source.KeyOf(p))
	m.mu.Unlock()
	m.Update(p)
}

// Update takes positions that are stored.
func (m *Mirror) Update(positions ...offsetstore.Position) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range positions {
		if key := source.KeyOf(p); !m.givenUp[key] {
			m.entries[key] = entry{Position: offsetstore.Position{Topic: p.Topic, Partition: p.Partition, Offset: p.Offset, Epoch: p.Epoch}}
		}
	}
}

// GiveUp drops partitions that are no longer ours, and the news of their last writes, which may come later.
func (m *Mirror) GiveUp(keys []source.Key) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		delete(m.entries, key)
		m.givenUp[key] = true
	}
}

// Forget drops the partitions that are gone.
func (m *Mirror) Forget(isGone func(source.Key) bool) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.entries, func(key source.Key, _ entry) bool { return isGone(key) })
	maps.DeleteFunc(m.givenUp, func(key source.Key, _ bool) bool { return isGone(key) })
}

// Run sends until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	var pause checkpoint.Backoff
	for m != nil && wait.Sleep(ctx, sendEvery) {
		if m.send(ctx) {
			pause = checkpoint.Backoff{}
		} else {
			pause.Sleep(ctx)
		}
	}
}

// Flush tries once to send what is due.
func (m *Mirror) Flush() {
	if m != nil {
		m.send(context.Background())
	}
}

func (m *Mirror) send(parent context.Context) (ok bool) {
	ctx, cancel := context.WithTimeout(parent, sendTimeout)
	defer cancel()
	select {
	case m.sending <- struct{}{}:
		defer func() { <-m.sending }()
	case <-ctx.Done():
		return false
	}
	var due []offsetstore.Position
	m.mu.Lock()
	for _, e := range m.entries {
		if time.Since(e.sentAt) >= refreshEvery {
			due = append(due, e.Position)
		}
	}
	m.mu.Unlock()
	if len(due) == 0 {
		return true
	}
	// A topic that was deleted takes its offsets with it.
	if err := errs.Without(m.commit(ctx, due), kerr.UnknownTopicOrPartition); err != nil {
		if parent.Err() == nil {
			m.log.Warn("mirroring offsets to Kafka failed; the store is not affected", "", err)
		}
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range due {
		if e, kept := m.entries[source.KeyOf(p)]; kept && e.Position == p {
			m.entries[source.KeyOf(p)] = entry{p, time.Now()}
		}
	}
	return true
}

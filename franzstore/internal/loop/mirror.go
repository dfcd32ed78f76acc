package loop

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

const (
	mirrorInterval = 250 * time.Millisecond
	mirrorTimeout  = 2 * time.Second // the most that it holds up a rebalance or a stop
)

// mirror copies stored offsets to Kafka. No commit waits
// for it. A nil mirror does nothing.
type mirror struct {
	commit  func(context.Context, []offsetstore.Position) error
	log     *warner
	sending chan struct{} // a lock that keeps the commits in order

	mu     sync.Mutex
	unsent map[Key]offsetstore.Position
}

func newMirror(commit func(context.Context, []offsetstore.Position) error, log *warner) *mirror {
	return &mirror{commit: commit, log: log, sending: make(chan struct{}, 1), unsent: map[Key]offsetstore.Position{}}
}

// sendMirror ends the loop if an offset in Kafka was changed. Any other failure is only logged.
func (l *loop) sendMirror(ctx context.Context, positions []offsetstore.Position) error {
	if !l.awaitSubscription(ctx) {
		return ctx.Err()
	}
	err := l.claims.Mirror(ctx, positions, func(tagged []offsetstore.Position) error { return l.src.Mirror(ctx, l.cfg.Mirror, tagged) })
	if errors.Is(err, checkpoint.ErrMirrorChanged) {
		l.fail(err)
		return nil
	}
	return err
}

func (m *mirror) note(positions ...offsetstore.Position) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range positions {
		m.unsent[KeyOf(p)] = offsetstore.Position{Topic: p.Topic, Partition: p.Partition, Offset: p.Offset, Epoch: p.Epoch}
	}
}

func (m *mirror) forget(keys []Key) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		delete(m.unsent, key)
	}
}

func (m *mirror) run(ctx context.Context) {
	var pause checkpoint.Backoff
	for sleep(ctx, mirrorInterval) {
		if m.send(ctx) {
			pause = checkpoint.Backoff{}
		} else {
			pause.Sleep(ctx)
		}
	}
}

func (m *mirror) flush() {
	if m != nil {
		m.send(context.Background())
	}
}

func (m *mirror) send(parent context.Context) (ok bool) {
	ctx, cancel := context.WithTimeout(parent, mirrorTimeout)
	defer cancel()
	select {
	case m.sending <- struct{}{}:
		defer func() { <-m.sending }()
	case <-ctx.Done():
		return false
	}
	m.mu.Lock()
	positions := slices.Collect(maps.Values(m.unsent))
	m.mu.Unlock()
	if len(positions) == 0 {
		return true
	}
	if err := m.commit(ctx, positions); err != nil {
		if parent.Err() == nil {
			m.log.warn("mirroring offsets to Kafka failed; the store is not affected", "", err)
		}
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range positions {
		if m.unsent[KeyOf(p)] == p {
			delete(m.unsent, KeyOf(p))
		}
	}
	return true
}

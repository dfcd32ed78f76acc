package consume

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	mirrorInterval = 250 * time.Millisecond
	mirrorTimeout  = 2 * time.Second // the most that it holds up a rebalance or a stop
)

// mirror copies stored offsets to Kafka. Nothing reads them back and no commit
// waits for it. A nil mirror does nothing.
type mirror struct {
	to    Coordinator
	group string
	log   *warner
	turn  chan struct{} // keeps the commits in order

	mu     sync.Mutex
	unsent map[Key]int64
}

func (m *mirror) note(key Key, offset int64) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsent[key] = offset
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
	for pause := mirrorInterval; sleep(ctx, pause); {
		if pause = min(2*pause, 5*time.Second); m.send(ctx) {
			pause = mirrorInterval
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
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return false
	}
	m.mu.Lock()
	offsets := maps.Clone(m.unsent)
	m.mu.Unlock()
	if len(offsets) == 0 {
		return true
	}
	if err := m.to.Mirror(ctx, m.group, offsets); err != nil {
		if parent.Err() == nil {
			m.log.warn("mirroring offsets to Kafka failed; the store is not affected", "", err)
		}
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.unsent, func(key Key, offset int64) bool {
		sent, found := offsets[key]
		return found && sent == offset
	})
	return true
}

package delivery

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/alarm"
)

const (
	// freeFailures is how many records in a row go to OnFailure without a wait.
	freeFailures = 50
	longestBrake = 10 * time.Second
)

// brake keeps an outage of the sink from draining a topic into the dead letters. When
// records fail and none succeeds, it lets them through one at a time, ever more slowly.
//
// A record keeps its worker while it waits. Otherwise the records of all other keys
// would use up their tries meanwhile.
type brake struct {
	log      *alarm.Log
	failures atomic.Int64 // since the last success

	mu       sync.Mutex
	cause    error // of the latest failure
	pause    checkpoint.Backoff
	due      time.Time     // when the last record that waits may go
	released chan struct{} // closed at the next success; nil while the brake is off
}

// wait counts a failure, and reports whether the record had to wait.
func (b *brake) wait(ctx context.Context, cause error) bool {
	b.mu.Lock()
	if b.failures.Add(1) <= freeFailures {
		b.mu.Unlock()
		return false
	}
	if b.released == nil {
		b.released, b.pause = make(chan struct{}), checkpoint.Backoff{Longest: longestBrake}
	}
	pause := max(0, time.Until(b.due)) + b.pause.Next()
	b.cause, b.due = cause, time.Now().Add(pause)
	released := b.released
	b.mu.Unlock()

	b.log.Warn("every record fails, as in an outage of the sink, so OnFailure gets them ever more slowly", "", cause)
	select {
	case <-time.After(pause):
	case <-released:
	case <-ctx.Done():
	}
	return true
}

// release follows each success, so it costs one load.
func (b *brake) release() {
	if b.failures.Load() == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures.Store(0)
	if b.released != nil {
		close(b.released)
		b.released, b.due = nil, time.Time{}
	}
}

func (b *brake) trouble() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.released == nil {
		return nil
	}
	return fmt.Errorf("%d records in a row have failed, and none has succeeded: %w", b.failures.Load(), b.cause)
}

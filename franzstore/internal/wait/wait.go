// Package wait has the engine's ways to wait.
package wait

import (
	"context"
	"sync"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Signal wakes the one receiver of a channel that holds one value.
func Signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// For reports whether ch gave a value, or was closed, before ctx ended.
func For(ctx context.Context, ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	case <-ctx.Done():
		return false
	}
}

// Task is a job in the background, of which only the latest counts. The zero value is none.
type Task struct {
	mu      sync.Mutex
	running context.Context
	stop    context.CancelFunc
}

// Restart ends the job before, and starts another.
func (t *Task) Restart(ctx context.Context, job func(context.Context)) {
	t.Stop()
	ctx, stop := context.WithCancel(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.stop = ctx, stop
	go func() { defer stop(); job(ctx) }()
}

// Stop does not wait for the job to return.
func (t *Task) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stop != nil {
		t.stop()
	}
}

// IsRunning is false once the job has returned or was stopped.
func (t *Task) IsRunning() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running != nil && t.running.Err() == nil
}

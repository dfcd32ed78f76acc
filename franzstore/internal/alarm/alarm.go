// Package alarm keeps track of lasting trouble, for the log and for health checks.
package alarm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"
)

// Trouble is something that has not worked since a time. The zero value is none.
type Trouble struct {
	mu    sync.Mutex
	since time.Time
	cause error
}

// ErrWaiting is the cause where no call has failed yet.
var ErrWaiting = errors.New("still waiting")

// Set takes the latest result, of which nil ends the trouble.
func (t *Trouble) Set(err error) { t.SetSince(time.Now(), err) }

// SetSince is Set for trouble that was noticed late.
func (t *Trouble) SetSince(since time.Time, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cause == nil {
		t.since = since
	}
	t.cause = err
}

// Get returns how long the trouble has lasted, and its latest cause or nil.
func (t *Trouble) Get() (time.Duration, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.since), t.cause
}

// Beyond describes the trouble, if it has lasted longer than patience.
func (t *Trouble) Beyond(patience time.Duration, what string) error {
	if lasted, cause := t.Get(); cause != nil && lasted > patience {
		return fmt.Errorf("%s for %v: %w", what, lasted.Round(time.Millisecond), cause)
	}
	return nil
}

// Log writes a warning twice a minute at most, however many partitions and retries meet its cause.
type Log struct {
	Logger *slog.Logger

	mu   sync.Mutex
	last map[[2]string]time.Time
}

const repeatAfter = 30 * time.Second

// Warn leaves out a topic that is "" and an error that is nil.
func (l *Log) Warn(message, topic string, err error) {
	if !l.isDue([2]string{message, topic}) {
		return
	}
	var attrs []slog.Attr
	if topic != "" {
		attrs = append(attrs, slog.String("topic", topic))
	}
	if err != nil {
		attrs = append(attrs, slog.Any("error", err))
	}
	l.Logger.LogAttrs(context.Background(), slog.LevelWarn, "offsetstore: "+message, attrs...)
}

func (l *Log) isDue(key [2]string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.last[key]) < repeatAfter {
		return false
	}
	if l.last == nil {
		l.last = map[[2]string]time.Time{}
	}
	maps.DeleteFunc(l.last, func(_ [2]string, at time.Time) bool { return time.Since(at) >= repeatAfter })
	l.last[key] = time.Now()
	return true
}

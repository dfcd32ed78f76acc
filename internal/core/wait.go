package core

import (
	"context"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Backoff is a pause that doubles from Shortest to Longest.
type Backoff struct {
	Shortest, Longest time.Duration
	last              time.Duration
}

// Sleep is [Sleep] for the next pause.
func (b *Backoff) Sleep(ctx context.Context) bool {
	b.last = min(max(2*b.last, b.Shortest), b.Longest)
	return Sleep(ctx, b.last)
}

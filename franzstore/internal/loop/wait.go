package loop

import (
	"context"
	"time"
)

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// signal wakes the one receiver of a channel that holds one value.
func signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// awaitSignal also returns when ctx ends, and at due unless that is zero.
func awaitSignal(ctx context.Context, ch chan struct{}, due time.Time) {
	var timer <-chan time.Time
	if !due.IsZero() {
		timer = time.After(time.Until(due))
	}
	select {
	case <-ch:
	case <-timer:
	case <-ctx.Done():
	}
}

// outlast returns a context that ends so long after ctx.
func outlast(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	if by == 0 {
		return context.WithCancel(ctx)
	}
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() { sleep(longer, by); cancel() })
	return longer, func() { unwatch(); cancel() }
}

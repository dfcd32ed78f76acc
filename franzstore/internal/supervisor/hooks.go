package supervisor

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// hookTime keeps the hooks that come before a last commit from using up that commit's time.
type hookTime struct {
	allowance time.Duration // what they may add to it
	running   atomic.Int64
}

func (h *hookTime) wrap(cfg *checkpoint.Config) {
	const asLongAsACallMayTake = 30 * time.Second
	if revoked := cfg.OnRevoked; revoked != nil {
		h.allowance += asLongAsACallMayTake
		cfg.OnRevoked = func(ctx context.Context, last offsetstore.Position, lost bool) error {
			defer h.enter()()
			return revoked(ctx, last, lost)
		}
	}
	if flush := cfg.BeforeCommit; flush != nil {
		h.allowance += asLongAsACallMayTake
		cfg.BeforeCommit = func(ctx context.Context, positions []offsetstore.Position) error {
			defer h.enter()()
			return flush(inside(ctx), positions)
		}
	}
}

func (h *hookTime) enter() (leave func()) {
	h.running.Add(1)
	return func() { h.running.Add(-1) }
}

// sleepBeside returns when ctx ends, or once no hook has been running for d in all.
func (h *hookTime) sleepBeside(ctx context.Context, d time.Duration) {
	const step = 50 * time.Millisecond
	for d > 0 && wait.Sleep(ctx, step) {
		if h.running.Load() == 0 {
			d -= step
		}
	}
}

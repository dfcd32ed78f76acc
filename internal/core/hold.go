package core

import (
	"context"
	"fmt"
	"reflect"
	"sync"
)

// ErrHeld is the ErrLocked that waiting does not cure.
var ErrHeld = fmt.Errorf("%w: another consumer has this partition; stop that one, or give each consumer a store of its own", ErrLocked)

// Hold is the locks by which a consumer keeps a partition to itself, in a store that
// cannot fence.
//
// It travels in the context of the consumer's Get, and each store that the call reaches
// adds its lock. A method for that would be lost behind a wrapper, and would miss the
// names that a wrapper changes.
type Hold struct {
	mu       sync.Mutex
	unlocks  []func()
	released bool
}

type holdKey struct{}

// In returns ctx with the Hold.
func (h *Hold) In(ctx context.Context) context.Context { return context.WithValue(ctx, holdKey{}, h) }

// HoldIn returns nil for any caller but a consumer.
func HoldIn(ctx context.Context) *Hold {
	h, _ := ctx.Value(holdKey{}).(*Hold)
	return h
}

// Add keeps a lock until Release. If that has been, as after a Get that hung, it unlocks at once.
func (h *Hold) Add(unlock func()) {
	h.mu.Lock()
	h.unlocks = append(h.unlocks, unlock)
	released := h.released
	h.mu.Unlock()
	if released {
		h.Release()
	}
}

// Release gives up the locks.
func (h *Hold) Release() {
	h.mu.Lock()
	unlocks := h.unlocks
	h.unlocks, h.released = nil, true
	h.mu.Unlock()
	for _, unlock := range unlocks {
		unlock()
	}
}

// Loader is any store.
type Loader interface {
	Load(topic string, partition int32) (*int64, error)
}

var heldInProcess sync.Map // a *Hold for each heldPartition

type heldPartition struct {
	store Loader
	key   Key
}

// HoldInProcess keeps other consumers of the same open store out of a partition, if ctx
// has a Hold. A store that cannot be compared has no identity to go by.
func HoldInProcess(ctx context.Context, store Loader, key Key) error {
	h := HoldIn(ctx)
	if h == nil || !reflect.ValueOf(store).Comparable() {
		return nil
	}
	partition := heldPartition{store, key}
	if holder, taken := heldInProcess.LoadOrStore(partition, h); !taken {
		h.Add(func() { heldInProcess.Delete(partition) })
	} else if holder != h {
		return ErrHeld
	}
	return nil
}

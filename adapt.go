package offsetstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Adapt lifts a two-method store, or a wrapper around a store, to a [Store].
//
// It always goes through s.Load and s.Save, even if s has more methods, so a
// wrapper is never bypassed. Topic IDs, metadata, progress and claims are therefore not
// kept, a batch is saved one partition after the other, and List and Delete
// fail with [errors.ErrUnsupported]. Close closes s if it is an [io.Closer].
func Adapt(s OffsetStore) Store { return &adapter{inner: s} }

type adapter struct {
	inner  OffsetStore
	closed atomic.Bool
}

var errTwoMethods = fmt.Errorf("%w: the store has only Load and Save", errors.ErrUnsupported)

func (a *adapter) Load(topic string, partition int32) (*int64, error) {
	return offsetOf(a.Get(context.Background(), topic, partition))
}

func (a *adapter) Save(topic string, partition int32, offset int64) error {
	return a.Commit(context.Background(), Position{Topic: topic, Partition: partition, Offset: offset})
}

func (a *adapter) Get(ctx context.Context, topic string, partition int32) (*Position, error) {
	if err := cmp.Or(usable(ctx, a.closed.Load()), valid.Key(topic, partition)); err != nil {
		return nil, newError("load", topic, partition, err)
	}
	if err := a.hold(ctx, core.Key{Topic: topic, Partition: partition}); err != nil {
		return nil, newError("load", topic, partition, err)
	}
	offset, err := a.inner.Load(topic, partition)
	if err == nil && offset != nil && *offset < 0 {
		// Clients read a negative offset as "the start" or "the end".
		err = fmt.Errorf("%w: Load returned %d; it must return nil when nothing is stored", ErrCorrupt, *offset)
	}
	if err != nil || offset == nil {
		return nil, wrapOnce("load", topic, partition, err)
	}
	return &Position{Topic: topic, Partition: partition, Offset: *offset}, nil
}

// hold takes a consumer's lock, for which Load has no context.
func (a *adapter) hold(ctx context.Context, key core.Key) error {
	if files, ok := a.inner.(*FileStore); ok {
		return files.tree.Hold(ctx, key)
	}
	return core.HoldInProcess(ctx, a.inner, key)
}

func (a *adapter) Commit(ctx context.Context, positions ...Position) error {
	if err := checkBatch(positions, usable(ctx, a.closed.Load()), saveError); err != nil {
		return err
	}
	var errs []error
	for _, p := range core.LastWins(positions) {
		err := ctx.Err()
		if err == nil {
			err = a.inner.Save(p.Topic, p.Partition, p.Offset)
		}
		if err != nil {
			errs = append(errs, wrapOnce("save", p.Topic, p.Partition, err))
		}
	}
	return core.Join(errs)
}

func (a *adapter) List(ctx context.Context) ([]Position, error) {
	return nil, fmt.Errorf("offsetstore: list: %w", cmp.Or(usable(ctx, a.closed.Load()), errTwoMethods))
}

func (a *adapter) Delete(ctx context.Context, topic string, partition int32) error {
	return newError("delete", topic, partition, cmp.Or(usable(ctx, a.closed.Load()), errTwoMethods))
}

func (a *adapter) Close() error {
	if closer, ok := a.inner.(io.Closer); !a.closed.Swap(true) && ok {
		return closer.Close()
	}
	return nil
}

// wrapOnce is newError, unless err already names the partition.
func wrapOnce(op, topic string, partition int32, err error) error {
	var e *Error
	if errors.As(err, &e) && e.Topic == topic && e.Partition == partition {
		return err
	}
	return newError(op, topic, partition, err)
}

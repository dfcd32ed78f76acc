package offsetstore

import (
	"context"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// This file holds the checks and error wrapping that this package's stores share.

// usable returns why a store cannot start an operation, or nil.
func usable(ctx context.Context, closed bool) error {
	if closed {
		return ErrClosed
	}
	return ctx.Err()
}

// checkBatch returns the error for a Commit that must write nothing: because of
// refusal, if that is not nil, or because a position is invalid.
func checkBatch(positions []Position, refusal error, wrap func(Position, error) error) error {
	if refusal != nil {
		return core.WrapBatch(positions, refusal, wrap)
	}
	return valid.Batch(positions, wrap)
}

// newError wraps err in an *Error, unless it is nil.
func newError(op, topic string, partition int32, err error) error {
	return core.Wrap[Error](op, topic, partition, "", err)
}

func saveError(p Position, err error) error { return newError("save", p.Topic, p.Partition, err) }

// offsetOf turns the results of Get into those of Load.
func offsetOf(p *Position, err error) (*int64, error) {
	if p == nil || err != nil {
		return nil, err
	}
	return &p.Offset, nil
}

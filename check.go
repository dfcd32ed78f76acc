package offsetstore

import (
	"context"
	"fmt"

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
	switch {
	case refusal == nil:
		return valid.Batch(positions, wrap)
	case len(positions) == 1:
		return wrap(positions[0], refusal)
	}
	return fmt.Errorf("offsetstore: save %d positions: %w", len(positions), refusal)
}

// newError wraps err in an *Error, unless it is nil.
func newError(op, topic string, partition int32, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Topic: topic, Partition: partition, Err: err}
}

func saveError(p Position, err error) error { return newError("save", p.Topic, p.Partition, err) }

// offsetOf turns the results of Get into those of Load.
func offsetOf(p *Position, err error) (*int64, error) {
	if p == nil || err != nil {
		return nil, err
	}
	return &p.Offset, nil
}

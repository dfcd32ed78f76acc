// Package core is the vocabulary that the root module's packages share: the errors,
// the partition key, batches of positions, a consumer's locks, and waiting.
//
// It cannot import package offsetstore, so it takes that one's types as parameters.
package core

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// These are package offsetstore's, which says what they mean.
var (
	ErrInvalid  = errors.New("invalid argument")
	ErrCorrupt  = errors.New("corrupt data")
	ErrLocked   = errors.New("store is locked")
	ErrReadOnly = errors.New("store is read-only")
	ErrClosed   = errors.New("store is closed")
	ErrBroken   = errors.New("store must be opened again")
	ErrFenced   = errors.New("fenced: the claim on this partition has ended")
)

// FactsPrefix begins the names of package facts' pages. Our stores keep those apart from
// the history's, so that starting the history afresh leaves them alone.
const FactsPrefix = "facts"

// Key names a partition.
type Key struct {
	Topic     string
	Partition int32
}

// Compare is the order of List: by topic, then partition number.
func (k Key) Compare(other Key) int {
	if byTopic := strings.Compare(k.Topic, other.Topic); byTopic != 0 {
		return byTopic
	}
	return cmp.Compare(k.Partition, other.Partition)
}

// Error has the fields of offsetstore.Error.
type Error = struct {
	Op        string
	Topic     string
	Partition int32
	Path      string
	Err       error
}

type errorPointer[E any] interface {
	*E
	error
}

// Wrap returns err as a partition's error of the type *E, or nil. path may be "".
func Wrap[E ~Error, P errorPointer[E]](op, topic string, partition int32, path string, err error) error {
	if err == nil {
		return nil
	}
	wrapped := E(Error{op, topic, partition, path, err})
	return P(&wrapped)
}

// WrapBatch returns err as that of a commit which has failed as a whole, or nil.
// wrap makes one position's error.
func WrapBatch[P any](batch []P, err error, wrap func(P, error) error) error {
	switch {
	case err == nil:
		return nil
	case len(batch) == 1:
		return wrap(batch[0], err)
	}
	return fmt.Errorf("offsetstore: save %d positions: %w", len(batch), err)
}

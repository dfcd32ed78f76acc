package checkpoint

import (
	"errors"
	"slices"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// The causes that callers can test for with [errors.Is].
var (
	// ErrNoOffset means that nothing is stored, and either OnMissing is Fail or Kafka
	// shows that the store was lost.
	ErrNoOffset = errors.New("no stored offset")
	// ErrOutOfRange means that the log does not hold the stored offset.
	ErrOutOfRange = errors.New("offset out of range")
	// ErrTopicRecreated means that the stored offset belongs to an earlier
	// topic of the same name.
	ErrTopicRecreated = errors.New("topic was recreated")
	// ErrMirrorChanged means that someone has changed the copy of a position in Kafka, so
	// that it is not clear which of the two is meant.
	ErrMirrorChanged = errors.New("the mirrored offset was changed")
	// ErrRevoked means that the Partition has ended: by Revoke, Lose or Close, or for
	// a cause that the error wraps too. A call that a Seek overtook returns it as well.
	ErrRevoked = errors.New("partition is no longer assigned")
	// ErrRecordsLost means that AtMostOnce saved records ahead which were not
	// handled, and that the position could not be moved back to them.
	ErrRecordsLost = errors.New("records were saved ahead and not handled")
)

// StoreError is how Assign says that the store has failed.
type StoreError struct{ Err error }

func (e StoreError) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e StoreError) Unwrap() error { return e.Err }

// LogError is how Assign says that the log has given no answer that it can use.
type LogError struct{ Err error }

func (e LogError) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e LogError) Unwrap() error { return e.Err }

// IsPermanent reports whether err needs a person, rather than another try.
func IsPermanent(err error) bool {
	return err != nil && (errors.As(err, new(permanent)) || slices.ContainsFunc([]error{
		offsetstore.ErrInvalid, offsetstore.ErrCorrupt, offsetstore.ErrReadOnly, offsetstore.ErrClosed, offsetstore.ErrBroken, core.ErrHeld,
		ErrNoOffset, ErrOutOfRange, ErrTopicRecreated, ErrMirrorChanged, ErrRecordsLost,
	}, func(target error) bool { return errors.Is(err, target) }))
}

// Permanent marks an error that waiting will not cure, such as a refused login.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Backoff is the pause between tries. It doubles from 0.1 s up to its field Longest, or
// 2 s, and has jitter. Next returns the next pause, and Sleep(ctx) reports whether that
// passed before ctx ended. The zero value is ready.
type Backoff = core.Backoff

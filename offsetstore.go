// Package offsetstore remembers where a consumer of a log is, so that after a
// restart, a kill -9 or a power cut it resumes from the right record.
//
// One rule holds everywhere: a stored offset is the next record to read. After
// record 41 is handled, save 42.
//
// [OffsetStore] is the two-method interface that consumer code needs, and
// [FileStore] implements it with one small text file per partition. [Store]
// adds batches, metadata, listing and deletion.
package offsetstore

import (
	"cmp"
	"context"
	"fmt"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// OffsetStore keeps one offset per partition. An implementation must be safe
// for concurrent use; package storetest checks one.
//
// A topic is 1 to 249 characters of A-Z, a-z, 0-9, '.', '_' and '-', and is not
// "." or "..". Partitions and offsets are not negative.
type OffsetStore interface {
	// Load returns the next offset to read, or nil, nil when nothing is stored.
	// A position that is there but cannot be read is an error, never nil.
	Load(topic string, partition int32) (*int64, error)

	// Save returns once the offset would survive a power cut. It may move
	// backwards. After an error either the old or the new offset is stored.
	Save(topic string, partition int32, offset int64) error
}

// Position is a partition's offset and what is kept with it.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64 // the next record to read

	// TopicID tells a recreated topic from the old one, and is "" when
	// unknown. It is at most 128 bytes of UTF-8 without NUL.
	TopicID string

	// Metadata is the caller's own: at most 4096 bytes of UTF-8 without NUL.
	Metadata string

	// Token comes from [Claimer.Claim] and goes with writes. Other stores
	// ignore it, and reads leave it 0.
	Token int64

	// Epoch is the leader epoch of the record before Offset. It shows whether
	// the log was cut below Offset and has grown again.
	Epoch Epoch

	// Progress is what is known of the records from Offset on.
	Progress Progress
}

// Progress says which records ahead of a position are finished, and where a stable batch
// ends. It counts only where Offset is its position's, so whatever else moves the position
// voids it. Stores return one that does not count as the zero value.
type Progress struct {
	Offset int64
	Data   string // package checkpoint's: at most 32 KiB of base64's characters
}

// Epoch is a Kafka leader epoch, and the offset that it belongs to. It counts only
// where Offset is its position's, and above 0, and Number is not negative. So
// whatever moves a position without knowing the new epoch leaves it unknown. Stores
// return an unknown epoch as the zero value.
type Epoch struct {
	Number int32
	Offset int64
}

// Validate checks the limits above and those of [OffsetStore], as every store does
// before it writes. Its error matches [ErrInvalid].
func (p Position) Validate() error {
	return cmp.Or(valid.Key(p.Topic, p.Partition), valid.Value(p.Offset, p.TopicID, p.Metadata), valid.Progress(p.Progress.Data))
}

// Store is what every store of this project offers. Save is Commit of one bare
// Position, so it clears all but the offset.
type Store interface {
	OffsetStore

	// Get returns the stored position, or nil, nil when there is none.
	Get(ctx context.Context, topic string, partition int32) (*Position, error)

	// Commit stores the positions durably. It checks the whole batch first and
	// writes nothing if any is invalid. If a partition is named twice, the last
	// wins. Each store says whether a batch is all-or-nothing.
	Commit(ctx context.Context, positions ...Position) error

	// List returns the readable positions, by topic and then partition number,
	// together with the joined errors of those that are not readable.
	List(ctx context.Context) ([]Position, error)

	// Delete removes a position durably. An absent one is no error.
	Delete(ctx context.Context, topic string, partition int32) error

	// Close releases the store. Later calls fail with [ErrClosed], except
	// Close, which does nothing.
	Close() error
}

// Claimer is a store that several machines share. A write that carries any
// token but the partition's latest fails with [ErrFenced]. A write with no
// token (Save, Delete, an operator's Commit) succeeds and ends the current
// claim.
type Claimer interface {
	// Claim makes the caller the partition's owner. It returns the stored
	// position, nil if there is none, and the token for the owner's writes.
	Claim(ctx context.Context, topic string, partition int32) (stored *Position, token int64, err error)
}

// Move takes a partition from the offset From to a position.
type Move struct {
	From int64
	To   Position
}

// Transactor is a store that can put the caller's own writes, through a Tx, in one
// transaction with positions. Package storetest checks one.
type Transactor[Tx any] interface {
	Store

	// TransactAll makes all the moves and runs fn, which may be nil, or does nothing. It is
	// [ErrFenced] unless each stored offset is From and, in a [Claimer], each token is the
	// latest. nil means that it is known to have committed. fn's error comes back as it is,
	// unwrapped, only if the connection held; any other error is the store's, and no record's.
	TransactAll(ctx context.Context, moves []Move, fn func(Tx) error) error
}

// The causes that callers can test for with [errors.Is].
var (
	// ErrInvalid means that an argument is out of bounds. Nothing was written.
	ErrInvalid = core.ErrInvalid
	// ErrCorrupt means that something is stored but cannot be understood.
	ErrCorrupt = core.ErrCorrupt
	// ErrLocked means that another writer, or a partition's consumer, keeps this one out.
	ErrLocked = core.ErrLocked
	// ErrReadOnly means that a store opened with [ReadOnly] was written to.
	ErrReadOnly = core.ErrReadOnly
	// ErrClosed means that a store was used after Close.
	ErrClosed = core.ErrClosed
	// ErrBroken means that this open store takes no more writes, however often
	// they are tried: close it and open it again.
	ErrBroken = core.ErrBroken
	// ErrFenced means that a write carried a token that is not the latest.
	ErrFenced = core.ErrFenced
)

// Error is one partition's failure. A batch joins several with [errors.Join].
type Error struct {
	Op        string // such as "load", "save" or "delete"
	Topic     string
	Partition int32
	Path      string // the file, where there is one
	Err       error
}

// Error names the operation, the partition, the file and the cause.
func (e *Error) Error() string {
	if e.Path == "" {
		return fmt.Sprintf("offsetstore: %s %.260q partition %d: %v", e.Op, e.Topic, e.Partition, e.Err)
	}
	return fmt.Sprintf("offsetstore: %s %.260q partition %d (%s): %v", e.Op, e.Topic, e.Partition, e.Path, e.Err)
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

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

package consume

import (
	"context"
	"encoding/base64"
	"fmt"
)

// Key names a partition.
type Key struct {
	Topic     string
	Partition int32
}

// Topic is what the cluster says of a topic.
type Topic struct {
	ID         string // from TopicID; "" if the client or the broker has none
	Partitions int32
}

// Range is a partition's log start offset and high watermark.
type Range struct{ Start, End int64 }

// Cluster answers questions about the log, freshly and never from a cache.
type Cluster interface {
	// Topics leaves out the topics that do not exist, and does not create them.
	Topics(ctx context.Context, names []string) (map[string]Topic, error)
	// Ranges returns what it could learn, together with the error of the rest.
	Ranges(ctx context.Context, topic string, partitions []int32) (map[int32]Range, error)
}

// Source is a Kafka client, whose records have type R.
type Source[R any] interface {
	Cluster
	Coordinator
	// Open starts to read at exactly offset. A partition has one Reader at a time.
	Open(ctx context.Context, key Key, topicID string, offset int64) (Reader[R], error)
	Offset(record R) int64
	Key(record R) []byte
}

// Reader delivers one partition in order. It must never move by itself: when its
// offset is out of range it fails. After any error the loop closes it, checks
// the position against the log, and opens another.
type Reader[R any] interface {
	// Read waits for records, and returns soon after ctx is cancelled.
	Read(ctx context.Context) (Batch[R], error)
	Close()
}

// Batch is the result of one Read.
type Batch[R any] struct {
	Records []R
	Next    int64 // the offset after trailing records that are not delivered, or 0
}

// Fatal marks an error that waiting will not cure, such as a refused login.
type Fatal struct{ Err error }

func (f Fatal) Error() string { return f.Err.Error() }

// Unwrap returns the cause.
func (f Fatal) Unwrap() error { return f.Err }

// Truncated is a Reader's error when the log has lost its records from At on,
// and may since have grown again with others.
type Truncated struct{ At int64 }

func (t Truncated) Error() string { return fmt.Sprintf("the log was truncated at offset %d", t.At) }

// TopicID spells an ID as Kafka's own tools do, so that all clients agree.
func TopicID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

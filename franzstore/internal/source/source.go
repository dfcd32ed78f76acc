// Package source is what the engine needs of Kafka.
package source

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Source is all of it.
type Source interface {
	Cluster
	Fetcher
	Prober
	Coordinator
}

// Key names a partition.
type Key struct {
	Topic     string
	Partition int32
}

// KeyOf returns the partition of a position.
func KeyOf(p offsetstore.Position) Key { return Key{p.Topic, p.Partition} }

// Wrap returns err as the partition's error, or nil.
func (k Key) Wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &offsetstore.Error{Op: op, Topic: k.Topic, Partition: k.Partition, Err: err}
}

// Topic is what the cluster says of a topic. The zero Topic does not exist.
type Topic = checkpoint.Topic

// Cluster answers questions about the log, freshly and never from a cache.
type Cluster interface {
	// Topics leaves out those of which the cluster is not sure. It creates none.
	Topics(ctx context.Context, names []string) (map[string]Topic, error)
	// TopicNames lists all but Kafka's internal topics.
	TopicNames(ctx context.Context) ([]string, error)
	Bounds(ctx context.Context, key Key) (checkpoint.Bounds, error)
	// Committed lists a group's offsets in Kafka, as they are.
	Committed(ctx context.Context, group string) ([]offsetstore.Position, error)
}

// Prober tells why a partition gets no records.
type Prober interface {
	// IsThrottled reports whether a quota has lately held a fetch back.
	IsThrottled() bool
	// Gap returns the offset after those from next on that hold no record, such
	// as compaction leaves. That is next if a record is there, and ErrUnstable
	// if nothing can be read there yet.
	Gap(ctx context.Context, key Key, topicID string, next int64) (int64, error)
}

// Fetcher fetches the partitions that were added, each in order. It never moves
// one by itself, and brings nothing that was fetched before a Remove. One
// goroutine makes all calls.
type Fetcher interface {
	Add(starts []offsetstore.Position)
	Remove(keys []Key)
	Pause(keys []Key)
	Resume(keys []Key)
	// Poll waits for fetches, and returns soon after ctx ends.
	Poll(ctx context.Context) []Fetch
}

// Fetch is one partition's share of a broker's response.
type Fetch struct {
	Key
	TopicID       string        // "" if the cluster has none
	Records       []*kgo.Record // with transaction markers
	HighWatermark int64
	Readable      int64 // the same or, under read_committed, the last stable offset
	Err           error // follows the records; what comes after it is of no use
}

// Coordinator is the consumer group protocol. Membership only says which
// partitions are ours: records always come from the Fetcher, at the store's
// offsets, never at Kafka's own committed ones.
type Coordinator interface {
	// Join is a member of the group until leave is called. It rejoins by itself
	// after errors, follows added partitions, and commits nothing.
	Join(group string, topics []string, to Listener) (leave func(), err error)

	// Subscribe changes the topics of the member.
	Subscribe(topics []string)

	// Confirm returns nil only if the coordinator still lists this member.
	Confirm(ctx context.Context) error

	// AwaitSharing returns once a member with an empty assignment is known to get nothing, or after a while.
	AwaitSharing(ctx context.Context)

	// Mirror commits positions to Kafka: as the member, if group is the one that was
	// joined, and otherwise as no member.
	Mirror(ctx context.Context, group string, positions []offsetstore.Position) error
}

// Listener is told of changes in membership. A rebalance waits for its methods.
type Listener interface {
	Assigned(keys []Key)
	// Revoked finishes the partitions' handlers and commits.
	Revoked(keys []Key)
	// Lost is Revoked for partitions that may have another owner already.
	Lost(keys []Key)
	// Failed reports an error of the group. One that is permanent ends the consumer.
	Failed(err error)
}

// ErrUnstable means that an open transaction keeps the reader at its offset.
var ErrUnstable = errors.New("an open transaction holds back the records from there on")

// ErrOtherTopic ends the reading of a topic that was deleted, or made anew.
var ErrOtherTopic = errors.New("the topic is gone or has a new ID")

// IsOtherTopic reports whether two topic IDs are both known and not the same.
func IsOtherTopic(a, b string) bool { return a != "" && b != "" && a != b }

// RequestTimeout is for a question to the cluster, with its retries.
const RequestTimeout = 15 * time.Second

// RecordOverhead is about the memory of a decoded record, apart from its bytes.
const RecordOverhead = 176

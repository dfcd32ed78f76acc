package cluster

import (
	"fmt"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// Log is a partition as the broker has it.
type Log struct {
	Start, End int64
	StableEnd  int64 // where an open transaction holds a consumer up, or else End
	TopicID    string

	epochEnds map[int32]int64 // where earlier epochs end, of those that were asked about
	err       error           // why nothing else is known
}

// Logs has the partitions that exist. A topic of which even that is in doubt has an
// error under [WholeTopic].
type Logs map[part.Key]Log

// WholeTopic stands in the place of a partition's number.
const WholeTopic = -1

// Trouble says why nothing is known of a partition, or is nil.
func (l Logs) Trouble(k part.Key) error {
	if log, known := l[k]; known && k.Partition != WholeTopic {
		if log.err != nil {
			return fmt.Errorf("%s is unavailable: %w", k, log.err)
		}
	} else if err := l[part.In(k.Topic, WholeTopic)].err; err != nil {
		return fmt.Errorf("topic %s is unavailable: %w", k.Topic, err)
	}
	return nil
}

func (l Logs) troubled() (keys []part.Key) {
	for k, log := range l {
		if log.err != nil {
			keys = append(keys, k)
		}
	}
	return part.Sorted(keys)
}

// IsGone reports whether the partition is known not to exist.
func (l Logs) IsGone(k part.Key) bool {
	_, exists := l[k]
	return !exists && l.Trouble(k) == nil
}

// NoSuchPartition is the error for a partition that [Logs.IsGone] reports.
func NoSuchPartition(k part.Key) error {
	return fmt.Errorf("partition %s does not exist in Kafka", k)
}

// MustHave fails if the topic is known not to exist.
func (l Logs) MustHave(topic string) error {
	if l.IsGone(part.In(topic, 0)) {
		return fmt.Errorf("topic %s does not exist in Kafka", topic)
	}
	return nil
}

// Cut returns the offset below p from which the log's records were replaced, if they were.
func (l Logs) Cut(p offsetstore.Position) (at int64, isCut bool) {
	at, known := l[part.Of(p)].epochEnds[p.Epoch.Number]
	return at, known && p.Epoch != (offsetstore.Epoch{}) && 0 <= at && at < p.Offset
}

// What Status says.
const (
	OK          = "ok"
	OutOfRange  = "out-of-range"
	Recreated   = "recreated"
	Gone        = "gone"
	Unavailable = "unavailable"
)

// Status says whether a consumer could resume from p.
func (l Logs) Status(p offsetstore.Position) string {
	_, isCut := l.Cut(p)
	switch log, exists := l[part.Of(p)]; {
	case l.Trouble(part.Of(p)) != nil:
		return Unavailable
	case !exists:
		return Gone
	case IsOtherTopic(p.TopicID, log.TopicID):
		return Recreated
	case p.Offset < log.Start || p.Offset > log.End || isCut:
		return OutOfRange
	}
	return OK
}

// Partitions returns those of a topic, in order.
func (l Logs) Partitions(topic string) (keys []part.Key) {
	for k := part.In(topic, 0); ; k.Partition++ {
		if _, exists := l[k]; !exists {
			return keys
		}
		keys = append(keys, k)
	}
}

// IsOtherTopic reports whether both topic IDs are known, and differ in more than their spelling.
func IsOtherTopic(a, b string) bool {
	a, b = checkpoint.CanonicalTopicID(a), checkpoint.CanonicalTopicID(b)
	return a != "" && b != "" && a != b
}

// EarlierTopic is the error for an offset whose status is Recreated.
func EarlierTopic(k part.Key, wayOut string) error {
	return fmt.Errorf("the offset of %s belongs to an earlier topic of that name, which was recreated; %s", k, wayOut)
}

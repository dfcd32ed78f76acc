package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/franzstore"
)

type positions = map[part.Key]offsetstore.Position

// Logs describes every partition of the topics, and whether its log was cut below the
// given positions. One is left out only if several answers say that it does not exist.
// Trouble that may pass is a partition's own error, once trying again has not helped.
func (b *Broker) Logs(ctx context.Context, topics []string, given ...positions) (found Logs, err error) {
	found = Logs{}
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	if len(topics) == 0 {
		return found, nil // to Kafka, no topics means all
	}
	Persist(ctx, b.timeout, func() bool {
		if err = b.look(ctx, found, topics, given); err != nil {
			return true
		}
		for _, k := range found.troubled() {
			if isRefusal(found[k].err) {
				err = found.Trouble(k)
				return true
			}
		}
		return len(found.troubled()) == 0
	})
	return found, cmp.Or(err, ctx.Err())
}

func isRefusal(err error) bool {
	cause, ok := errors.AsType[*kerr.Error](err)
	return ok && !cause.Retriable
}

// look asks for what found does not have yet.
func (b *Broker) look(ctx context.Context, found Logs, topics []string, given []positions) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	metadata, err := b.admin.Metadata(ctx, topics...)
	if err != nil {
		return fmt.Errorf("ask Kafka at %s for topics: %w", b.servers, err)
	}
	var asking sync.WaitGroup
	var mu sync.Mutex
	answers := Logs{}
	for _, topic := range topics {
		delete(found, part.In(topic, WholeTopic))
		// The first partition that this answer lacks is asked for too, to check the answer.
		count := int32(len(metadata.Topics[topic].Partitions))
		for partition := range count + 1 {
			k := part.In(topic, partition)
			if known, seen := found[k]; seen && known.err == nil && partition < count {
				continue
			}
			asking.Go(func() {
				log := b.logOf(ctx, k, given)
				if partition == count {
					if errors.Is(log.err, kerr.UnknownTopicOrPartition) {
						return
					}
					k.Partition, log.err = WholeTopic, cmp.Or(log.err, errors.New("the brokers differ on its partitions"))
				}
				mu.Lock()
				defer mu.Unlock()
				answers[k] = log
			})
		}
	}
	asking.Wait()
	maps.Copy(found, answers)
	return nil
}

func (b *Broker) logOf(ctx context.Context, k part.Key, given []positions) Log {
	got, err := franzstore.Bounds(b.Client, k.Topic, k.Partition)(ctx)
	if err == nil && got.End == math.MaxInt64 {
		err = kerr.OffsetNotAvailable
	}
	log := Log{got.Start, got.End, got.End - got.Unstable, got.TopicID, map[int32]int64{}, err}
	for _, positions := range given {
		if p := positions[k]; log.err == nil && got.Epochs != nil && p.Epoch != (offsetstore.Epoch{}) && !IsOtherTopic(p.TopicID, log.TopicID) {
			log.epochEnds[p.Epoch.Number], log.err = got.Epochs.EndOf(ctx, p.Epoch.Number)
			if errors.Is(log.err, checkpoint.ErrOutOfRange) { // another log, of which no record is known to be handled
				log.epochEnds[p.Epoch.Number], log.err = log.Start, nil
			}
		}
	}
	return log
}

// OffsetsAt finds each partition's first record at or after t, or else its end. One that
// does not answer gets an error in l.
func (b *Broker) OffsetsAt(ctx context.Context, t time.Time, l Logs, keys []part.Key) map[part.Key]int64 {
	offsets, failures := map[part.Key]int64{}, map[part.Key]error{}
	keys = slices.DeleteFunc(slices.Clone(keys), func(k part.Key) bool { return l.Trouble(k) != nil })
	Persist(ctx, b.timeout, func() bool {
		if len(keys) == 0 {
			return true
		}
		ctx, cancel := context.WithTimeout(ctx, b.timeout)
		defer cancel()
		// Negative times mean other things to Kafka.
		listed, err := b.admin.ListOffsetsAfterMilli(ctx, max(0, t.UnixMilli()), part.Topics(keys)...)
		keys = slices.DeleteFunc(keys, func(k part.Key) bool {
			answer, found := listed.Lookup(k.Topic, k.Partition)
			offsets[k], failures[k] = answer.Offset, cmp.Or(answer.Err, err, errors.New("the broker's answer leaves it out"))
			return found && answer.Err == nil && answer.Offset >= 0
		})
		return len(keys) == 0
	})
	for _, k := range keys {
		l[k] = Log{err: failures[k]}
	}
	return offsets
}

// FindGone returns the partitions that do not exist, and a line for each that is in doubt.
// It looks twice, since a broker that is starting up knows no topic.
func (b *Broker) FindGone(ctx context.Context, keys []part.Key) (gone []part.Key, doubts []string, _ error) {
	for look := 0; look < 2 && len(keys) > 0; look++ {
		time.Sleep(time.Duration(look) * time.Second)
		existing, err := b.Logs(ctx, part.Topics(keys))
		if err != nil {
			return nil, nil, err
		}
		keys = slices.DeleteFunc(keys, func(k part.Key) bool {
			if err := existing.Trouble(k); err != nil {
				doubts = append(doubts, fmt.Sprintf("%s is left as it is: %v", k, err))
			}
			return !existing.IsGone(k)
		})
	}
	return keys, doubts, nil
}

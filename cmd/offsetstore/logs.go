package main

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
	"github.com/offsetstore/offsetstore/franzstore"
)

// bounds is a partition's log as the broker has it.
type bounds struct {
	start, end int64
	topicID    string
	epochEnds  map[int32]int64 // where earlier epochs end, of those that were asked about
	err        error           // why nothing else is known
}

// logs has the partitions that exist. A topic of which even that is in doubt has an
// error under wholeTopic.
type logs map[key]bounds

const wholeTopic = -1

func topicsOf(keys []key) []string {
	topics := make([]string, len(keys))
	for i, k := range keys {
		topics[i] = k.topic
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// persist calls try until it reports success, or a leader's election should be over.
func persist(ctx context.Context, timeout time.Duration, try func() (done bool)) {
	for deadline := time.Now().Add(min(timeout, 5*time.Second)); !try() && time.Now().Before(deadline); {
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

// logs describes every partition of the topics, and whether its log was cut below the
// given positions. One is left out only if several answers say that it does not exist.
// Trouble that may pass is a partition's own error, once trying again has not helped.
func (b *broker) logs(ctx context.Context, topics []string, positions ...map[key]offsetstore.Position) (found logs, err error) {
	found = logs{}
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	if len(topics) == 0 {
		return found, nil // to Kafka, no topics means all
	}
	persist(ctx, b.timeout, func() bool {
		if err = b.look(ctx, found, topics, positions); err != nil {
			return true
		}
		for _, k := range found.troubled() {
			if cause, ok := errors.AsType[*kerr.Error](found[k].err); ok && !cause.Retriable {
				err = found.trouble(k)
				return true
			}
		}
		return len(found.troubled()) == 0
	})
	return found, cmp.Or(err, ctx.Err())
}

// look asks for what found does not have yet.
func (b *broker) look(ctx context.Context, found logs, topics []string, positions []map[key]offsetstore.Position) error {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	metadata, err := b.admin.Metadata(ctx, topics...)
	if err != nil {
		return fmt.Errorf("ask Kafka at %s for topics: %w", b.servers, err)
	}
	var asking sync.WaitGroup
	var mu sync.Mutex
	answers := logs{}
	for _, topic := range topics {
		delete(found, key{topic, wholeTopic})
		// The first partition that this answer lacks is asked for too, to check the answer.
		count := int32(len(metadata.Topics[topic].Partitions))
		for k := (key{topic, 0}); k.partition <= count; k.partition++ {
			known, seen := found[k]
			if seen && known.err == nil && k.partition < count {
				continue
			}
			partition := k
			asking.Go(func() {
				log := b.boundsOf(ctx, partition, positions)
				if partition.partition == count {
					if errors.Is(log.err, kerr.UnknownTopicOrPartition) {
						return
					}
					partition.partition, log.err = wholeTopic, cmp.Or(log.err, errors.New("the brokers differ on its partitions"))
				}
				mu.Lock()
				defer mu.Unlock()
				answers[partition] = log
			})
		}
	}
	asking.Wait()
	maps.Copy(found, answers)
	return nil
}

func (b *broker) boundsOf(ctx context.Context, k key, positions []map[key]offsetstore.Position) bounds {
	got, err := franzstore.Bounds(b.client, k.topic, k.partition)(ctx)
	if err == nil && got.End == math.MaxInt64 {
		err = kerr.OffsetNotAvailable
	}
	log := bounds{got.Start, got.End, got.TopicID, map[int32]int64{}, err}
	for _, given := range positions {
		if p := given[k]; log.err == nil && p.Epoch != (offsetstore.Epoch{}) && !isOtherTopic(p.TopicID, log.topicID) {
			log.epochEnds[p.Epoch.Number], log.err = got.Epochs.EndOf(ctx, p.Epoch.Number)
			if errors.Is(log.err, checkpoint.ErrOutOfRange) { // another log, of which no record is known to be handled
				log.epochEnds[p.Epoch.Number], log.err = log.start, nil
			}
		}
	}
	return log
}

// offsetsAt finds each partition's first record at or after t, or else its end. One that
// does not answer gets an error in l.
func (b *broker) offsetsAt(ctx context.Context, t time.Time, l logs, keys []key) map[key]int64 {
	offsets, failures := map[key]int64{}, map[key]error{}
	keys = slices.DeleteFunc(slices.Clone(keys), func(k key) bool { return l.trouble(k) != nil })
	persist(ctx, b.timeout, func() bool {
		if len(keys) == 0 {
			return true
		}
		ctx, cancel := context.WithTimeout(ctx, b.timeout)
		defer cancel()
		// Negative times mean other things to Kafka.
		listed, err := b.admin.ListOffsetsAfterMilli(ctx, max(0, t.UnixMilli()), topicsOf(keys)...)
		keys = slices.DeleteFunc(keys, func(k key) bool {
			answer, found := listed.Lookup(k.topic, k.partition)
			offsets[k], failures[k] = answer.Offset, cmp.Or(answer.Err, err, errors.New("the broker's answer leaves it out"))
			return found && answer.Err == nil && answer.Offset >= 0
		})
		return len(keys) == 0
	})
	for _, k := range keys {
		l[k] = bounds{err: failures[k]}
	}
	return offsets
}

// trouble says why nothing is known of a partition, or is nil.
func (l logs) trouble(k key) error {
	if log, known := l[k]; known && k.partition != wholeTopic {
		if log.err != nil {
			return fmt.Errorf("%s is unavailable: %w", k, log.err)
		}
	} else if err := l[key{k.topic, wholeTopic}].err; err != nil {
		return fmt.Errorf("topic %s is unavailable: %w", k.topic, err)
	}
	return nil
}

func (l logs) troubled() (keys []key) {
	for k, log := range l {
		if log.err != nil {
			keys = append(keys, k)
		}
	}
	slices.SortFunc(keys, compareKeys)
	return keys
}

func (l logs) isGone(k key) bool {
	_, exists := l[k]
	return !exists && l.trouble(k) == nil
}

// cut returns the offset below p from which the log's records were replaced, if they were.
func (l logs) cut(p offsetstore.Position) (at int64, isCut bool) {
	at, known := l[keyOf(p)].epochEnds[p.Epoch.Number]
	return at, known && p.Epoch != (offsetstore.Epoch{}) && 0 <= at && at < p.Offset
}

const (
	statusOK          = "ok"
	statusOutOfRange  = "out-of-range"
	statusRecreated   = "recreated"
	statusGone        = "gone"
	statusCorrupt     = "corrupt"
	statusMissing     = "missing"
	statusUnavailable = "unavailable"
)

// status says whether a consumer could resume from p.
func (l logs) status(p offsetstore.Position) string {
	_, isCut := l.cut(p)
	switch log, exists := l[keyOf(p)]; {
	case l.trouble(keyOf(p)) != nil:
		return statusUnavailable
	case !exists:
		return statusGone
	case isOtherTopic(p.TopicID, log.topicID):
		return statusRecreated
	case p.Offset < log.start || p.Offset > log.end || isCut:
		return statusOutOfRange
	}
	return statusOK
}

// partitions returns those of a topic, in order.
func (l logs) partitions(topic string) (keys []key) {
	for k := (key{topic, 0}); ; k.partition++ {
		if _, exists := l[k]; !exists {
			return keys
		}
		keys = append(keys, k)
	}
}

// isOtherTopic reports whether both topic IDs are known, and differ in more than their spelling.
func isOtherTopic(a, b string) bool {
	a, b = checkpoint.CanonicalTopicID(a), checkpoint.CanonicalTopicID(b)
	return a != "" && b != "" && a != b
}

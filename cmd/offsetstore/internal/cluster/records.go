package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// Records yields what a consumer would get from an offset on, up to the log's StableEnd.
// It fetches by hand, which tells where the log ends also behind markers and compacted gaps.
func (b *Broker) Records(ctx context.Context, k part.Key, from int64, log Log) iter.Seq2[*kgo.Record, error] {
	level, _ := b.Client.OptValue(kgo.FetchIsolationLevel).(int8)
	return b.records(ctx, k, from, log.StableEnd, level)
}

// OldestFrom returns the time of the first record from an offset on, or the zero time if
// there is none. A record that waits for its transaction counts, since it holds up the rest.
func (b *Broker) OldestFrom(ctx context.Context, k part.Key, from int64, log Log) (time.Time, error) {
	for _, records := range []iter.Seq2[*kgo.Record, error]{b.Records(ctx, k, from, log), b.records(ctx, k, max(from, log.StableEnd), log.End, 0)} {
		for r, err := range records {
			switch {
			case err != nil:
				return time.Time{}, err
			case !HasTime(r):
				return time.Time{}, fmt.Errorf("the record at offset %d of %s has no time", r.Offset, k)
			}
			return r.Timestamp, nil
		}
	}
	return time.Time{}, nil
}

// RecordAt returns nil if the offset has none. The record may be of a transaction that is open or was aborted.
func (b *Broker) RecordAt(ctx context.Context, k part.Key, offset int64) (*kgo.Record, error) {
	for r, err := range b.records(ctx, k, offset, offset+1, 0) {
		return r, err
	}
	return nil, nil
}

// HasTime reports whether the record's producer or the broker gave it one.
func HasTime(r *kgo.Record) bool { return r.Timestamp.UnixMilli() >= 0 }

func (b *Broker) records(ctx context.Context, k part.Key, from, end int64, isolation int8) iter.Seq2[*kgo.Record, error] {
	return func(yield func(*kgo.Record, error) bool) {
		// The first batch comes whole whatever the limit, and is often all that is wanted.
		for next, most := from, int32(1); next < end; most = 1 << 20 {
			var records []*kgo.Record
			var after int64
			var err error
			Persist(ctx, b.timeout, func() bool {
				records, after, err = b.fetch(ctx, k, next, most, isolation)
				return err == nil || isRefusal(err)
			})
			for _, r := range records {
				if r.Offset >= end || !yield(r, nil) {
					return
				}
			}
			if err != nil {
				yield(nil, fmt.Errorf("read %s at offset %d: %w", k, max(next, after), err))
				return
			}
			if after <= next {
				return // compaction has emptied the rest
			}
			next = after
		}
	}
}

func (b *Broker) fetch(ctx context.Context, k part.Key, offset int64, most int32, isolation int8) (_ []*kgo.Record, next int64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	topic, leader, err := b.leaderOf(ctx, k)
	if err != nil {
		return nil, 0, err
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = k.Partition, offset, most
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = isolation
	req.Topics = []kmsg.FetchRequestTopic{{Topic: k.Topic, TopicID: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	resp, err := req.RequestWith(ctx, b.Client.Broker(int(leader)))
	if err == nil && (len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0) {
		err = cmp.Or(kerr.ErrorForCode(resp.ErrorCode), errors.New("the broker's answer leaves it out"))
	}
	if err != nil {
		return nil, 0, err
	}
	opts := kgo.ProcessFetchPartitionOpts{Topic: k.Topic, Partition: k.Partition, Offset: offset}
	if isolation != 0 {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	got, next := kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return got.Records, next, got.Err
}

// leaderOf remembers a topic's answer for a second, which spares a request for each of its partitions.
func (b *Broker) leaderOf(ctx context.Context, k part.Key) (topicID [16]byte, leader int32, _ error) {
	b.leaders.Lock()
	defer b.leaders.Unlock()
	if _, known := b.leaders.Topics[k.Topic]; !known || time.Since(b.leaders.at) > time.Second {
		metadata, err := b.admin.Metadata(ctx, k.Topic)
		if err != nil {
			return topicID, 0, err
		}
		b.leaders.Metadata, b.leaders.at = metadata, time.Now()
	}
	topic := b.leaders.Topics[k.Topic]
	if p, found := topic.Partitions[k.Partition]; found && p.Leader >= 0 {
		return topic.ID, p.Leader, nil
	}
	return topicID, 0, cmp.Or[error](topic.Err, kerr.LeaderNotAvailable)
}

package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Gap implements source.Prober. A transaction's marker counts as a record.
func (c *Cluster) Gap(ctx context.Context, key source.Key, topicID string, next int64) (int64, error) {
	records, after, err := c.probe(ctx, key, topicID, next)
	if err != nil || len(records) > 0 {
		return next, err
	}
	return after, nil
}

// Markers is checkpoint.Bounds.Markers.
type Markers struct{ Cluster *Cluster }

// Pass moves p past the markers and aborted records that one fetch finds there.
func (m Markers) Pass(ctx context.Context, p offsetstore.Position) (offsetstore.Position, error) {
	records, after, err := m.Cluster.probe(ctx, source.KeyOf(p), p.TopicID, p.Offset)
	if err != nil {
		return p, err
	}
	for _, r := range records {
		if !r.Attrs.IsControl() {
			return p, nil
		}
		p.Offset, p.Epoch = r.Offset+1, offsetstore.Epoch{Number: r.LeaderEpoch, Offset: r.Offset + 1}
	}
	p.Offset = after
	return p, nil
}

// probe makes a small fetch, which the client decodes. after is the offset that follows it.
func (c *Cluster) probe(ctx context.Context, key source.Key, topicID string, next int64) (_ []*kgo.Record, after int64, _ error) {
	topic, at, err := c.locate(ctx, key)
	if err != nil || topic.idText != topicID {
		return nil, 0, cmp.Or(err, source.ErrOtherTopic)
	}
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = key.Partition, at.epoch, next, 16<<10
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.SessionEpoch = -1, -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: key.Topic, TopicID: topic.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	opts := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: next, Topic: key.Topic, Partition: key.Partition}
	if req.IsolationLevel = isolationOf(c.client); req.IsolationLevel != 0 {
		opts.IsolationLevel = kgo.ReadCommitted()
	}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(at.broker)))
	if err != nil || len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, 0, cmp.Or(err, ErrNoResult)
	}
	answer := &resp.Topics[0].Partitions[0]
	decompressor, _ := c.client.OptValue(kgo.WithDecompressor).(kgo.Decompressor) // with the client's limit
	got, after := kgo.ProcessFetchPartition(opts, answer, cmp.Or(decompressor, kgo.DefaultDecompressor()), nil)
	if got.Err == nil && after == next && req.IsolationLevel != 0 && answer.LastStableOffset <= next && next < answer.HighWatermark {
		return nil, 0, source.ErrUnstable
	}
	return got.Records, after, got.Err
}

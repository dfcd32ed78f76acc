package franzstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// cluster implements consume.Cluster with raw requests, which bypass the
// client's metadata cache.
type cluster struct{ client *kgo.Client }

func (c cluster) Topics(ctx context.Context, names []string) (map[string]consume.Topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		topic := kmsg.NewMetadataRequestTopic()
		topic.Topic = &name
		req.Topics = append(req.Topics, topic)
	}
	resp, err := req.RequestWith(ctx, c.client)
	if err != nil {
		return nil, classify(fmt.Errorf("metadata from %v: %w", c.client.OptValue(kgo.SeedBrokers), err))
	}
	topics := map[string]consume.Topic{}
	for _, t := range resp.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case t.Topic == nil, errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.LeaderNotAvailable):
		case err != nil:
			return nil, classify(fmt.Errorf("topic %q: %w", *t.Topic, err))
		default:
			topics[*t.Topic] = consume.Topic{ID: consume.TopicID(t.TopicID), Partitions: int32(len(t.Partitions))}
		}
	}
	return topics, nil
}

func (c cluster) Ranges(ctx context.Context, topic string, partitions []int32) (map[int32]consume.Range, error) {
	// The client finds the leaders itself.
	ranges, err := consume.GatherRanges(map[string][]int32{"": partitions}, func(_ string, partitions []int32, timestamp int64) (map[int32]int64, error) {
		return c.offsets(ctx, topic, partitions, timestamp)
	})
	return ranges, classify(err)
}

// offsets asks as a read_uncommitted client, for which the end is the high
// watermark and does not stop at an open transaction.
func (c cluster) offsets(ctx context.Context, topic string, partitions []int32, timestamp int64) (map[int32]int64, error) {
	reqTopic := kmsg.NewListOffsetsRequestTopic()
	reqTopic.Topic = topic
	for _, partition := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, timestamp
		reqTopic.Partitions = append(reqTopic.Partitions, p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = append(req.Topics, reqTopic)

	offsets := map[int32]int64{}
	var failure error
	for _, shard := range c.client.RequestSharded(ctx, req) {
		resp, ok := shard.Resp.(*kmsg.ListOffsetsResponse)
		if shard.Err != nil || !ok {
			failure = cmp.Or(failure, shard.Err)
			continue
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					failure = cmp.Or(failure, err)
				} else {
					offsets[p.Partition] = p.Offset
				}
			}
		}
	}
	return offsets, failure
}

// classify marks the errors that waiting will not cure.
func classify(err error) error {
	for _, refusal := range []error{
		kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed,
		kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.InvalidTopicException,
		kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout, kerr.InvalidGroupID, kerr.FencedInstanceID,
	} {
		if errors.Is(err, refusal) {
			return consume.Fatal{Err: err}
		}
	}
	return err
}

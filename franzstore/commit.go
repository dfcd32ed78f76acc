package franzstore

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/consume"
	"github.com/offsetstore/offsetstore/internal/valid"
)

var errNoResult = errors.New("the broker's response leaves it out")

// commitOffsets commits to Kafka. Only a partition that the response names
// without an error has succeeded.
func commitOffsets(ctx context.Context, client *kgo.Client, group string, id identity, positions []offsetstore.Position) error {
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for _, p := range positions {
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition, partition.Offset, partition.Metadata = p.Partition, p.Offset, &p.Metadata
		byTopic[p.Topic] = append(byTopic[p.Topic], partition)
	}
	// Newer brokers want topics by ID, and answer by ID.
	topics, err := cluster{client}.Topics(ctx, slices.Collect(maps.Keys(byTopic)))
	if err != nil {
		return failAll(positions, err)
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = group, id.memberID, id.instanceID, id.generation
	names := map[[16]byte]string{}
	for name, topic := range topics {
		t := kmsg.NewOffsetCommitRequestTopic()
		t.Topic, t.Partitions = name, byTopic[name]
		_, _ = base64.RawURLEncoding.Decode(t.TopicID[:], []byte(topic.ID)) // our own encoding, or empty
		names[t.TopicID] = name
		req.Topics = append(req.Topics, t)
	}

	results := map[consume.Key]error{}
	if len(req.Topics) > 0 {
		resp, err := req.RequestWith(ctx, client)
		if err != nil {
			return failAll(positions, err)
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				results[consume.Key{Topic: cmp.Or(t.Topic, names[t.TopicID]), Partition: p.Partition}] = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	var failures []error
	for _, p := range positions {
		err, answered := results[consume.Key{Topic: p.Topic, Partition: p.Partition}]
		switch _, exists := topics[p.Topic]; {
		case !exists:
			err = kerr.UnknownTopicOrPartition
		case !answered:
			err = errNoResult
		case id == nobody:
			err = explainActive(group, err)
		}
		failures = append(failures, failSave(p, err))
	}
	return valid.Join(failures)
}

// explainActive says what Kafka's answers to an outsider's write mean.
func explainActive(group string, err error) error {
	for _, active := range []error{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.GroupSubscribedToTopic, kerr.NonEmptyGroup} {
		if errors.Is(err, active) {
			return fmt.Errorf("%w: group %q is active; stop its members first (%w)", offsetstore.ErrLocked, group, err)
		}
	}
	return err
}

func fail(op, topic string, partition int32, err error) error {
	if err == nil {
		return nil
	}
	return &offsetstore.Error{Op: op, Topic: topic, Partition: partition, Err: err}
}

func failSave(p offsetstore.Position, err error) error {
	return fail("save", p.Topic, p.Partition, err)
}

func failAll(positions []offsetstore.Position, err error) error {
	if len(positions) == 1 {
		return failSave(positions[0], err)
	}
	return fmt.Errorf("offsetstore: save %d positions: %w", len(positions), err)
}

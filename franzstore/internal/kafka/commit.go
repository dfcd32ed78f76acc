package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/loop"
)

// identity is how a commit names its sender.
type identity struct {
	memberID   string
	instanceID *string
	generation int32
}

var nobody = identity{generation: -1}

// Commit writes a group's own offsets, as none of its members. No partition may be
// named twice.
func (c *Cluster) Commit(ctx context.Context, group string, positions []offsetstore.Position) error {
	return c.commit(ctx, group, nobody, positions)
}

// commit counts a partition as written only if the response names it without an error.
func (c *Cluster) commit(ctx context.Context, group string, id identity, positions []offsetstore.Position) error {
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for _, p := range positions {
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition, partition.Offset, partition.Metadata = p.Partition, p.Offset, &p.Metadata
		partition.LeaderEpoch = epochOf(p)
		byTopic[p.Topic] = append(byTopic[p.Topic], partition)
	}
	// Newer brokers want topics by ID, and answer by ID.
	topics, err := c.layouts.ask(ctx, slices.Collect(maps.Keys(byTopic))...)
	if err != nil {
		return FailAll(positions, err)
	}
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = group, id.memberID, id.instanceID, id.generation
	names := map[[16]byte]string{}
	for name, partitions := range byTopic {
		if topic := topics[name]; len(topic.leaders) > 0 {
			names[topic.id] = name
			req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: name, TopicID: topic.id, Partitions: partitions})
		}
	}

	results := map[loop.Key]error{}
	if len(req.Topics) > 0 {
		resp, err := req.RequestWith(ctx, c.client)
		if err != nil {
			return FailAll(positions, err)
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				results[loop.Key{Topic: cmp.Or(t.Topic, names[t.TopicID]), Partition: p.Partition}] = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	var failures []error
	for _, p := range positions {
		err, answered := results[loop.KeyOf(p)]
		switch topic, agreed := topics[p.Topic]; {
		case !agreed:
			err = errUnsure
		case len(topic.leaders) == 0:
			err = kerr.UnknownTopicOrPartition
		case !answered:
			err = ErrNoResult
		case id == nobody:
			err = ExplainActive(group, err)
		}
		failures = append(failures, loop.KeyOf(p).Wrap("save", err))
	}
	return loop.Join(failures)
}

// epochOf returns the epoch that counts for p, or -1, which is Kafka's "unknown".
func epochOf(p offsetstore.Position) int32 {
	if p.Epoch.Offset == p.Offset && p.Offset > 0 && p.Epoch.Number >= 0 {
		return p.Epoch.Number
	}
	return -1
}

// ExplainActive says what Kafka's answers to an outsider's write mean.
func ExplainActive(group string, err error) error {
	for _, active := range []error{kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.RebalanceInProgress, kerr.GroupSubscribedToTopic, kerr.NonEmptyGroup} {
		if errors.Is(err, active) {
			return fmt.Errorf("%w: group %q is active; stop its members first (%w)", offsetstore.ErrLocked, group, err)
		}
	}
	return err
}

// FailAll is the error of a commit that has failed as a whole.
func FailAll(positions []offsetstore.Position, err error) error {
	if len(positions) == 1 {
		return loop.KeyOf(positions[0]).Wrap("save", err)
	}
	return fmt.Errorf("offsetstore: save %d positions: %w", len(positions), err)
}

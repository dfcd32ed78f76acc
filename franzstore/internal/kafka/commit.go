package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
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
	// Newer brokers want topics by ID, and answer by ID.
	var named []string
	for _, p := range positions {
		named = append(named, p.Topic)
	}
	topics, err := c.layouts.ask(ctx, named...)
	if err != nil {
		return FailAll(positions, err)
	}
	if gone := slices.DeleteFunc(slices.Clone(positions), func(p offsetstore.Position) bool {
		now, agreed := topics[p.Topic]
		return p.Token == 0 || !agreed || len(now.leaders) > 0 && !source.IsOtherTopic(p.TopicID, now.idText)
	}); len(gone) > 0 { // its claim went with it, and another topic of that name must not get its offset
		return fence(gone, source.ErrOtherTopic)
	}
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for _, p := range positions {
		partition := kmsg.NewOffsetCommitRequestTopicPartition()
		partition.Partition, partition.Offset, partition.Metadata = p.Partition, p.Offset, &p.Metadata
		partition.LeaderEpoch = epochOf(p)
		byTopic[p.Topic] = append(byTopic[p.Topic], partition)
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

	results := map[source.Key]error{}
	if len(req.Topics) > 0 {
		resp, err := req.RequestWith(ctx, c.client)
		if err != nil {
			return FailAll(positions, err)
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				results[source.Key{Topic: cmp.Or(t.Topic, names[t.TopicID]), Partition: p.Partition}] = kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	var failures []error
	for _, p := range positions {
		err, answered := results[source.KeyOf(p)]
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
		failures = append(failures, source.KeyOf(p).Wrap("save", err))
	}
	return errs.Join(failures)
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
		return source.KeyOf(positions[0]).Wrap("save", err)
	}
	return fmt.Errorf("offsetstore: save %d positions: %w", len(positions), err)
}

// Committed implements source.Cluster. It fails while a transaction is about to change an offset.
func (c *Cluster) Committed(ctx context.Context, group string) ([]offsetstore.Position, error) {
	positions, failures, err := c.FetchOffsets(ctx, group, nil, true)
	// A topic that was just deleted, or may not be read, is none of ours.
	failures = slices.DeleteFunc(failures, func(err error) bool {
		return isAny(err, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.TopicAuthorizationFailed)
	})
	return positions, classify(cmp.Or(err, cmp.Or(failures...)))
}

// FetchOffsets returns a group's offsets as Kafka has them, for nil topics all. stable
// makes one that a transaction is about to change a failure.
func (c *Cluster) FetchOffsets(ctx context.Context, name string, topics []kmsg.OffsetFetchRequestGroupTopic, stable bool) (positions []offsetstore.Position, failures []error, err error) {
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group, group.Topics = name, topics
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Groups, req.RequireStable = append(req.Groups, group), stable
	resp, err := req.RequestWith(ctx, c.client)
	if err != nil {
		return nil, nil, err
	}
	if len(resp.Groups) != 1 {
		return nil, nil, cmp.Or(kerr.ErrorForCode(resp.ErrorCode), ErrNoResult)
	}
	switch err := kerr.ErrorForCode(resp.Groups[0].ErrorCode); {
	case errors.Is(err, kerr.GroupIDNotFound):
		return nil, nil, nil
	case err != nil:
		return nil, nil, err
	case topics != nil && len(resp.Groups[0].Topics) == 0:
		return nil, nil, ErrNoResult
	}
	for _, t := range resp.Groups[0].Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				failures = append(failures, source.Key{Topic: t.Topic, Partition: p.Partition}.Wrap("load", err))
			} else if p.Offset >= 0 {
				position := offsetstore.Position{Topic: t.Topic, Partition: p.Partition, Offset: p.Offset}
				if p.Metadata != nil {
					position.Metadata = *p.Metadata
				}
				if p.LeaderEpoch >= 0 && p.Offset > 0 {
					position.Epoch = offsetstore.Epoch{Number: p.LeaderEpoch, Offset: p.Offset}
				}
				positions = append(positions, position)
			}
		}
	}
	return positions, failures, nil
}

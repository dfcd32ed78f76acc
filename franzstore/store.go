package franzstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/kafka"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Store is a consumer group's own committed offsets, those that Kafka keeps in
// __consumer_offsets, as an [offsetstore.Store]. It is for reading them and for
// moving positions in and out; a member of the group takes [GroupOffsets]. Kafka cannot keep all that other stores do:
//
//   - TopicID is dropped. Metadata is kept. So is Epoch, as the commit's leader
//     epoch. Another client's is read only if the log bears it out. Progress is kept in the
//     metadata as far as it fits, where there is no other.
//   - Offsets expire once the group has been empty for offsets.retention.minutes
//     (seven days by default), and go when their topic is deleted.
//   - Only partitions that exist can be written, and only while the group has no
//     members. A batch is not all-or-nothing.
//   - There are no claims, and durability is that of the cluster's replication.
type Store struct {
	client  *kgo.Client
	cluster *kafka.Cluster
	group   string
	closed  atomic.Bool
}

var _ offsetstore.Store = (*Store)(nil)

// NewStore returns the offsets of group. It makes no request. The client stays
// the caller's, and need not consume anything.
func NewStore(client *kgo.Client, group string) (*Store, error) {
	if client == nil || group == "" {
		return nil, fmt.Errorf("franzstore: %w: a Store needs a client and a group", offsetstore.ErrInvalid)
	}
	return &Store{client: client, cluster: kafka.NewCluster(client), group: group}, nil
}

// KafkaGroup returns the group whose offsets these are. A member of that group cannot use them as its store.
func (s *Store) KafkaGroup() string { return s.group }

// MaxProgress tells package checkpoint how much fits.
func (s *Store) MaxProgress() int { return kafka.DefaultMaxProgress }

// callTimeout bounds Load and Save, which have no context.
const callTimeout = 30 * time.Second

// Load implements [offsetstore.OffsetStore].
func (s *Store) Load(topic string, partition int32) (*int64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	p, err := s.Get(ctx, topic, partition)
	if p == nil {
		return nil, err
	}
	return &p.Offset, nil
}

// Save implements [offsetstore.OffsetStore].
func (s *Store) Save(topic string, partition int32, offset int64) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return s.Commit(ctx, offsetstore.Position{Topic: topic, Partition: partition, Offset: offset})
}

// Get implements [offsetstore.Store].
func (s *Store) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	if err := cmp.Or(s.usable(ctx), offsetstore.Position{Topic: topic, Partition: partition}.Validate()); err != nil {
		return nil, fail("load", topic, partition, err)
	}
	want := kmsg.NewOffsetFetchRequestGroupTopic()
	want.Topic, want.Partitions = topic, []int32{partition}
	positions, failures, err := s.fetch(ctx, []kmsg.OffsetFetchRequestGroupTopic{want})
	switch {
	case err != nil:
		return nil, fail("load", topic, partition, err)
	case len(failures) > 0 && s.isGone(ctx, topic, partition, failures[0]):
		return nil, nil
	case len(failures) > 0:
		return nil, failures[0]
	case len(positions) == 0:
		return nil, nil
	}
	return &positions[0], nil
}

// List implements [offsetstore.Store]. Kafka leaves out the topics that the
// client may not describe.
func (s *Store) List(ctx context.Context) (positions []offsetstore.Position, err error) {
	var failures []error
	if err = s.usable(ctx); err == nil {
		positions, failures, err = s.fetch(ctx, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("offsetstore: list group %q: %w", s.group, err)
	}
	slices.SortFunc(positions, func(a, b offsetstore.Position) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return positions, errs.Join(failures)
}

func (s *Store) fetch(ctx context.Context, topics []kmsg.OffsetFetchRequestGroupTopic) (positions []offsetstore.Position, failures []error, err error) {
	positions, failures, err = s.cluster.FetchOffsets(ctx, s.group, topics, false)
	var checks sync.WaitGroup
	for i, commit := range positions {
		positions[i], _ = checkpoint.Untag(commit)
		positions[i].TopicID = ""
		if positions[i].Epoch != commit.Epoch && commit.Epoch != (offsetstore.Epoch{}) {
			checks.Go(func() {
				if s.isBorneOut(ctx, commit) {
					positions[i].Epoch = commit.Epoch
				}
			})
		}
	}
	checks.Wait()
	return positions, failures, err
}

// epochTimeout keeps a partition without a leader from holding up a read of its offset.
const epochTimeout = time.Second

// isBorneOut reports whether an epoch that no tag vouches for is its record's. Other clients
// may commit an older one, and then the log has left that epoch before the offset.
func (s *Store) isBorneOut(ctx context.Context, commit offsetstore.Position) bool {
	ctx, cancel := context.WithTimeout(ctx, epochTimeout)
	defer cancel()
	end, err := s.cluster.EndOfEpoch(ctx, source.KeyOf(commit), commit.Epoch.Number)
	return errors.Is(err, checkpoint.ErrOutOfRange) || err == nil && (end < 0 || end >= commit.Offset)
}

// isGone reports whether err only says that the partition does not exist, and
// the cluster agrees.
func (s *Store) isGone(ctx context.Context, topic string, partition int32, err error) bool {
	if !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.UnknownTopicID) {
		return false
	}
	topics, err := s.cluster.Topics(ctx, []string{topic})
	known, agreed := topics[topic]
	return err == nil && agreed && partition >= known.Partitions
}

// Commit implements [offsetstore.Store]. It fails with [offsetstore.ErrLocked]
// while the group has members.
func (s *Store) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	if err := s.usable(ctx); err != nil {
		return kafka.FailAll(positions, err)
	}
	var invalid []error
	last := map[source.Key]offsetstore.Position{}
	for _, p := range positions {
		invalid = append(invalid, fail("save", p.Topic, p.Partition, p.Validate()))
		p.Token = 0
		last[source.KeyOf(p)] = checkpoint.TagEpoch(ctx, p)
	}
	if err := errs.Join(invalid); err != nil || len(positions) == 0 {
		return err
	}
	return s.cluster.Commit(ctx, s.group, slices.Collect(maps.Values(last)))
}

// Delete implements [offsetstore.Store].
func (s *Store) Delete(ctx context.Context, topic string, partition int32) error {
	if err := cmp.Or(s.usable(ctx), offsetstore.Position{Topic: topic, Partition: partition}.Validate()); err != nil {
		return fail("delete", topic, partition, err)
	}
	req := kmsg.NewPtrOffsetDeleteRequest()
	req.Group = s.group
	req.Topics = []kmsg.OffsetDeleteRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: partition}}}}
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	if err == nil || errors.Is(err, kerr.GroupIDNotFound) || s.isGone(ctx, topic, partition, err) {
		return nil
	}
	return fail("delete", topic, partition, kafka.ExplainActive(s.group, err))
}

// Close implements [offsetstore.Store], and leaves the client open.
func (s *Store) Close() error {
	s.closed.Store(true)
	return nil
}

func (s *Store) usable(ctx context.Context) error {
	if s.closed.Load() {
		return offsetstore.ErrClosed
	}
	return ctx.Err()
}

func fail(op, topic string, partition int32, err error) error {
	return source.Key{Topic: topic, Partition: partition}.Wrap(op, err)
}

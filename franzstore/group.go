package franzstore

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/consume"
)

// coordinator implements consume.Coordinator. The group's member is a client of
// its own that fetches nothing, so a partition can be claimed again and reread
// without a rebalance.
type coordinator struct {
	opts     []kgo.Opt
	outsider *kgo.Client
	member   atomic.Pointer[member]
}

type member struct {
	*kgo.Client
	group string
}

type groupErrors struct{ to consume.Listener }

func (h groupErrors) OnGroupManageError(err error) { h.to.Failed(classify(err)) }

func (c *coordinator) Join(ctx context.Context, group string, topics []string, to consume.Listener) error {
	tell := func(event func([]consume.Key)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) { event(consume.Keys(partitions)) }
	}
	client, err := kgo.NewClient(slices.Concat(
		// The group's leader notices added partitions only when it looks.
		[]kgo.Opt{kgo.MetadataMinAge(250 * time.Millisecond), kgo.MetadataMaxAge(5 * time.Second)},
		c.opts,
		[]kgo.Opt{
			kgo.ConsumerGroup(group), kgo.ConsumeTopics(topics...), kgo.DisableAutoCommit(), kgo.WithHooks(groupErrors{to}),
			kgo.WithContext(context.Background()),
			kgo.OnPartitionsAssigned(tell(to.Assigned)), kgo.OnPartitionsRevoked(tell(to.Revoked)), kgo.OnPartitionsLost(tell(to.Lost)),
			kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
				return nil, nil // nothing to fetch
			}),
		},
	)...)
	if err != nil {
		return err
	}
	c.member.Store(&member{client, group})
	<-ctx.Done()
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = client.LeaveGroupContext(leaving) // else the session times out
	client.CloseAllowingRebalance()
	return nil
}

// identity is how a request names its sender.
type identity struct {
	memberID   string
	instanceID *string
	generation int32
}

var nobody = identity{generation: -1}

func (m *member) identity() (identity, error) {
	if m == nil {
		return nobody, errNotJoined
	}
	var id identity
	if id.memberID, id.generation = m.GroupMetadata(); id.memberID == "" || id.generation < 0 {
		return nobody, errNotJoined
	}
	if instance, _ := m.OptValue(kgo.InstanceID).(string); instance != "" {
		id.instanceID = &instance
	}
	return id, nil
}

var errNotJoined = errors.New("not a member of the group yet")

func (c *coordinator) Confirm(ctx context.Context) error {
	m := c.member.Load()
	id, err := m.identity()
	if err != nil {
		return err
	}
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.MemberID, req.InstanceID, req.Generation = m.group, id.memberID, id.instanceID, id.generation
	resp, err := req.RequestWith(ctx, c.outsider)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

func (c *coordinator) Mirror(ctx context.Context, group string, offsets map[consume.Key]int64) (err error) {
	id := nobody
	if m := c.member.Load(); m != nil && m.group == group {
		if id, err = m.identity(); err != nil {
			return err
		}
	}
	positions := make([]offsetstore.Position, 0, len(offsets))
	for key, offset := range offsets {
		positions = append(positions, offsetstore.Position{Topic: key.Topic, Partition: key.Partition, Offset: offset})
	}
	return commitOffsets(ctx, c.outsider, group, id, positions)
}

package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// coordinator implements source.Coordinator. The group's member is a client of its
// own that fetches nothing, so a partition can be claimed again and reread without
// a rebalance.
type coordinator struct {
	opts    []kgo.Opt
	cluster *Cluster
	member  atomic.Pointer[member]
	offsets *Offsets // nil unless the positions are in Kafka
}

type member struct {
	*kgo.Client
	cluster *Cluster
	group   string
	topics  atomic.Pointer[[]string]
	to      source.Listener
	made    chan struct{} // closed once Client is set, which a callback may come before

	listed    batcher[string, bool] // by member ID
	checkOnce sync.Once
	tasks     sync.WaitGroup
}

const leaveTimeout = 5 * time.Second

func (c *coordinator) Join(group string, topics []string, to source.Listener) (leave func(), err error) {
	m := &member{cluster: c.cluster, group: group, to: to, made: make(chan struct{})}
	m.topics.Store(&topics)
	life, end := context.WithCancel(context.Background())
	m.listed.life, m.listed.send = life, m.findListed
	tell := func(event func([]source.Key)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			<-m.made
			event(KeysOf(partitions))
		}
	}
	assigned := func(keys []source.Key) { c.offsets.own(keys); m.assigned(keys) }
	revoked := func(keys []source.Key) { to.Revoked(keys); c.offsets.release(keys) }
	lost := func(keys []source.Key) { c.offsets.lose(keys); to.Lost(keys); c.offsets.release(keys) }
	// The group's leader notices added partitions only when it looks.
	looking := []kgo.Opt{kgo.MetadataMinAge(250 * time.Millisecond), kgo.MetadataMaxAge(5 * time.Second)}
	defer close(m.made)
	m.Client, err = kgo.NewClient(slices.Concat(defaults, looking, c.opts, []kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topics...), kgo.DisableAutoCommit(), kgo.WithContext(life),
		kgo.WithHooks(memberHooks{m}),
		kgo.OnPartitionsAssigned(tell(assigned)), kgo.OnPartitionsRevoked(tell(revoked)), kgo.OnPartitionsLost(tell(lost)),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return nil, nil // nothing to fetch
		}),
	})...)
	if err != nil {
		end()
		return nil, err
	}
	c.member.Store(m)
	return func() {
		leaving, cancel := context.WithTimeout(life, leaveTimeout)
		defer cancel()
		_ = m.LeaveGroupContext(leaving) // or else the session times out
		end()                            // Close would wait for a join that is under way
		m.CloseAllowingRebalance()
		m.tasks.Wait()
	}, nil
}

func (c *coordinator) Subscribe(topics []string) {
	m := c.member.Load()
	before := *m.topics.Swap(&topics)
	m.PurgeTopicsFromConsuming(slices.DeleteFunc(slices.Clone(before), func(name string) bool { return slices.Contains(topics, name) })...)
	m.AddConsumeTopics(topics...)
}

type memberHooks struct{ member *member }

// OnGroupManageError implements kgo.HookGroupManageError.
func (h memberHooks) OnGroupManageError(err error) {
	m := h.member
	if errors.Is(err, kerr.TopicAuthorizationFailed) { // the coordinator does not say which
		err = m.cluster.nameDenied(*m.topics.Load(), err)
	}
	m.to.Failed(classify(err))
}

// nameDenied adds to a refusal the topics that the client may not read or, if Kafka does not tell, all.
func (c *Cluster) nameDenied(names []string, refusal error) error {
	ctx, cancel := context.WithTimeout(c.client.Context(), leaveTimeout)
	defer cancel()
	req := metadataRequest(names)
	req.IncludeTopicAuthorizedOperations = true
	var denied []string
	if resp, err := req.RequestWith(ctx, c.client); err == nil {
		for _, t := range resp.Topics {
			if t.Topic != nil && (t.ErrorCode == kerr.TopicAuthorizationFailed.Code || t.ErrorCode == 0 && t.AuthorizedOperations&(1<<kmsg.ACLOperationRead) == 0) {
				denied = append(denied, *t.Topic)
			}
		}
	}
	if len(denied) == 0 {
		denied = names
	}
	return fmt.Errorf("it may not read all of the topics %q: %w", denied, refusal)
}

// KeysOf lists the partitions that a callback of the client is given.
func KeysOf(partitions map[string][]int32) (keys []source.Key) {
	for topic, numbers := range partitions {
		for _, partition := range numbers {
			keys = append(keys, source.Key{Topic: topic, Partition: partition})
		}
	}
	return keys
}

// assigned checks the assignment. A static member that restarts gets its old one,
// with no rebalance, even if its topics have changed.
func (m *member) assigned(keys []source.Key) {
	n, topics := len(keys), *m.topics.Load()
	keys = slices.DeleteFunc(keys, func(key source.Key) bool { return !slices.Contains(topics, key.Topic) })
	if len(keys) < n {
		m.ForceRebalance()
	} else if m.instanceID() != nil {
		m.checkOnce.Do(func() { m.tasks.Go(m.rejoinIfTopicIsUnread) })
	}
	m.to.Assigned(keys)
}

func (m *member) rejoinIfTopicIsUnread() {
	ctx, cancel := context.WithTimeout(m.Context(), batchTimeout)
	defer cancel()
	group, err := m.cluster.describe(ctx, m.group)
	names := *m.topics.Load()
	topics, topicsErr := m.cluster.Topics(ctx, names)
	if err == nil && group.State != "Stable" || errors.Is(err, kerr.GroupIDNotFound) {
		return // it is rebalancing anyway, or on the new protocol, where the broker sees to this
	}
	read := map[string]bool{}
	for _, other := range group.Members {
		assignment, _ := kgo.ParseConsumerSyncAssignment(other.MemberAssignment) // a rebalance does no harm
		for topic := range assignment {
			read[topic] = true
		}
	}
	if err != nil || topicsErr != nil || slices.ContainsFunc(names, func(name string) bool {
		topic, sure := topics[name]
		return !read[name] && (!sure || topic.Partitions > 0)
	}) {
		m.ForceRebalance()
	}
}

// describe is for a group on the classic protocol.
func (c *Cluster) describe(ctx context.Context, name string) (group kmsg.DescribeGroupsResponseGroup, _ error) {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{name}
	resp, err := req.RequestWith(ctx, c.client)
	if err != nil || len(resp.Groups) != 1 {
		return group, cmp.Or(err, ErrNoResult)
	}
	return resp.Groups[0], kerr.ErrorForCode(resp.Groups[0].ErrorCode)
}

// findListed asks who is in the group. A heartbeat would not do: a coordinator that
// is loading answers any without an error.
func (m *member) findListed(ctx context.Context, _ []string) (map[string]bool, error) {
	listed := map[string]bool{}
	classic, err := m.cluster.describe(ctx, m.group)
	for _, other := range classic.Members {
		listed[other.MemberID] = true
	}
	if len(listed) > 0 || err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return listed, err
	}
	req := kmsg.NewPtrConsumerGroupDescribeRequest()
	req.Groups = []string{m.group}
	resp, err := req.RequestWith(ctx, m.cluster.client)
	if err != nil {
		return nil, err
	}
	for _, group := range resp.Groups {
		if group.ErrorCode == kerr.TopicAuthorizationFailed.Code { // another member has a topic that we may not describe
			return m.findSelf(ctx)
		}
		if err := kerr.ErrorForCode(group.ErrorCode); err != nil {
			return nil, err
		}
		for _, other := range group.Members {
			listed[other.MemberID] = true
		}
	}
	return listed, nil
}

// findSelf is for the new protocol, whose coordinator checks who asks for offsets.
func (m *member) findSelf(ctx context.Context) (map[string]bool, error) {
	id, err := m.identity()
	if err != nil {
		return nil, err
	}
	group := kmsg.NewOffsetFetchRequestGroup()
	group.Group, group.MemberID, group.MemberEpoch, group.Topics = m.group, &id.memberID, id.generation, []kmsg.OffsetFetchRequestGroupTopic{}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Groups = append(req.Groups, group)
	resp, err := req.RequestWith(ctx, m.cluster.client)
	if err != nil || len(resp.Groups) != 1 {
		return nil, cmp.Or(err, ErrNoResult)
	}
	return map[string]bool{id.memberID: true}, kerr.ErrorForCode(resp.Groups[0].ErrorCode)
}

func (m *member) instanceID() *string {
	if instance, _ := m.OptValue(kgo.InstanceID).(string); instance != "" {
		return &instance
	}
	return nil
}

var errNotJoined = errors.New("not a member of the group at present")

func (m *member) identity() (identity, error) {
	if m == nil {
		return nobody, errNotJoined
	}
	memberID, generation := m.GroupMetadata()
	if memberID == "" || generation < 0 {
		return nobody, errNotJoined
	}
	return identity{memberID, m.instanceID(), generation}, nil
}

func (c *coordinator) Confirm(ctx context.Context) error {
	m := c.member.Load()
	id, err := m.identity()
	if err != nil {
		return err
	}
	listed, err := m.listed.ask(ctx, id.memberID)
	if err == nil && !listed[id.memberID] {
		return errNotJoined
	}
	return err
}

func (c *coordinator) Mirror(ctx context.Context, group string, positions []offsetstore.Position) (err error) {
	id := nobody
	if m := c.member.Load(); m != nil && m.group == group {
		if id, err = m.identity(); err != nil {
			return err
		}
	}
	return c.cluster.commit(ctx, group, id, positions)
}

// WillRejoin reports whether an error from PollFetches only says that the client has lost its
// membership, for a reason that may pass.
func WillRejoin(err error) bool {
	return errors.As(err, new(*kgo.ErrGroupSession)) && !errors.As(err, new(*offsetstore.Error)) && !checkpoint.IsPermanent(classify(err)) && !isRefusedLogin(err)
}

package kafkatest

import (
	"errors"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Group is what the coordinator says of a consumer group.
type Group struct {
	State    string // "" if there is no such group
	Protocol string // the balancer's name, or "consumer" for the new protocol
	Members  []Member
	epoch    int32 // only the new protocol tells it
}

// Member is one member of a Group.
type Member struct {
	ID, ClientID string
	InstanceID   *string
	Assigned     kadm.TopicsSet
}

// Group describes a group of either protocol.
func (b *Broker) Group(name string) (group Group) {
	b.Admin(func(admin *kadm.Client) error {
		described, _ := admin.DescribeConsumerGroups(b.t.Context(), name) // fails for a classic group
		if g, found := described[name]; found && g.Err == nil {
			group = Group{State: g.State, Protocol: "consumer", epoch: g.Epoch}
			for _, m := range g.Members {
				group.Members = append(group.Members, Member{m.MemberID, m.ClientID, m.InstanceID, m.Assignment})
			}
			return nil
		}
		classic, _ := admin.DescribeGroups(b.t.Context(), name) // fails while the coordinator moves
		if g := classic[name]; g.Err == nil && g.State != "Dead" {
			group = Group{State: g.State, Protocol: g.Protocol}
			for _, m := range g.Members {
				member := Member{ID: m.MemberID, ClientID: m.ClientID, InstanceID: m.InstanceID}
				if assignment, ok := m.Assigned.AsConsumer(); ok {
					for _, t := range assignment.Topics {
						member.Assigned.Add(t.Topic, t.Partitions...)
					}
				}
				group.Members = append(group.Members, member)
			}
		}
		return nil
	})
	return group
}

// HasNewProtocol reports whether the broker serves KIP-848 as Kafka 4 does. With an older
// one, franz-go falls back to the classic protocol.
func (b *Broker) HasNewProtocol() (has bool) {
	b.Admin(func(admin *kadm.Client) error {
		brokers, err := admin.ApiVersions(b.t.Context())
		for _, broker := range brokers {
			version, _ := broker.KeyMaxVersion(kmsg.ConsumerGroupHeartbeat.Int16())
			has, err = version >= 1, errors.Join(err, broker.Err)
		}
		return err
	})
	return has
}

// Settled reports whether a group has finished sharing so many partitions among
// so many members, and gives its generation.
func (b *Broker) Settled(name string, members, partitions int) (generation int32, settled bool) {
	group := b.Group(name)
	for _, m := range group.Members {
		if len(m.Assigned) == 0 {
			return 0, false
		}
		for _, assigned := range m.Assigned {
			partitions -= len(assigned)
		}
	}
	switch {
	case group.State != "Stable" || len(group.Members) != members || partitions != 0:
		return 0, false
	case group.Protocol == "consumer":
		return group.epoch, true
	}
	return b.generation(name, group.Members[0])
}

// generation finds a classic group's generation, which no request returns, by
// sending heartbeats until one has it right.
func (b *Broker) generation(group string, m Member) (int32, bool) {
	client := b.Client()
	defer client.Close()
	req := kmsg.NewPtrHeartbeatRequest()
	req.Group, req.MemberID, req.InstanceID = group, m.ID, m.InstanceID
	for ; req.Generation < 1000; req.Generation++ {
		if resp, err := req.RequestWith(b.t.Context(), client); err != nil || resp.ErrorCode != kerr.IllegalGeneration.Code {
			return req.Generation, err == nil && resp.ErrorCode == 0
		}
	}
	return 0, false
}

// Evict removes a group's members, as the end of their sessions would. They
// learn of it from their next heartbeat.
func (b *Broker) Evict(group string) {
	client := b.Client()
	defer client.Close()
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group = group
	for _, m := range b.Group(group).Members {
		req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: m.ID})
	}
	resp, err := req.RequestWith(b.t.Context(), client)
	require.NoError(b.t, err)
	require.Zero(b.t, resp.ErrorCode)
	for _, m := range resp.Members {
		require.Zero(b.t, m.ErrorCode)
	}
}

// Commit sets Kafka's own offsets for partitions 0, 1 and so on.
func (b *Broker) Commit(group, topic string, offsets ...int64) {
	var all kadm.Offsets
	for partition, offset := range offsets {
		all.AddOffset(topic, int32(partition), offset, -1)
	}
	b.Admin(func(admin *kadm.Client) error {
		responses, err := admin.CommitOffsets(b.t.Context(), group, all)
		return errors.Join(err, responses.Error())
	})
}

// Committed returns Kafka's own offsets for partitions 0, 1 and so on, up to the
// first that has none.
func (b *Broker) Committed(group, topic string) (offsets []int64) {
	b.Admin(func(admin *kadm.Client) error {
		commits, err := admin.FetchOffsets(b.t.Context(), group)
		for {
			commit, found := commits.Lookup(topic, int32(len(offsets)))
			if !found {
				break
			}
			offsets = append(offsets, commit.At)
		}
		if errors.Is(err, kerr.GroupIDNotFound) {
			return nil
		}
		return err
	})
	return offsets
}

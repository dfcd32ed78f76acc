package kafkagostore

import (
	"log/slog"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// balancer is a kafka.GroupBalancer as franz-go's.
type balancer struct {
	kafka.GroupBalancer
	*member
}

// member is what a member's balancers share.
type member struct {
	stopping, closed <-chan struct{} // the caller's context, and the client's
	joinBackoff      time.Duration
	logger           *slog.Logger
}

// OnNewClient implements kgo.HookNewClient. The group's client is made last.
func (m *member) OnNewClient(client *kgo.Client) { m.closed = client.Context().Done() }

func balancers(own []kafka.GroupBalancer, self *member) (all []kgo.GroupBalancer) {
	for _, b := range own {
		all = append(all, balancer{b, self})
	}
	return all
}

func (balancer) IsCooperative() bool { return false }

// JoinGroupMetadata writes version 0, since a leader on kafka-go refuses any field
// after the user data.
func (b balancer) JoinGroupMetadata(topics []string, _ map[string][]int32, _ int32) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics, UserData: b.awaitUserData()}).AppendTo(nil)
}

// awaitUserData holds back the join, which franz-go gives a balancer no way to fail.
// Without the data, the leader would plan wrongly.
func (b balancer) awaitUserData() []byte {
	for {
		data, err := b.UserData()
		if err == nil {
			return data
		}
		b.logger.Warn("offsetstore: cannot join the group without a balancer's user data; still trying", "balancer", b.ProtocolName(), "error", err)
		select {
		case <-time.After(b.joinBackoff):
		case <-b.stopping:
			return nil
		case <-b.closed:
			return nil
		}
	}
}

func (balancer) ParseSyncAssignment(data []byte) (map[string][]int32, error) {
	if len(data) == 0 {
		return nil, nil // a leader on kafka-go leaves out a member that gets nothing
	}
	return kgo.ParseConsumerSyncAssignment(data)
}

func (b balancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	group, err := kgo.NewConsumerBalancer(b, members)
	return group, group.MemberTopics(), err
}

// Balance implements kgo.ConsumerBalancerBalance.
func (b balancer) Balance(group *kgo.ConsumerBalancer, counts map[string]int32) kgo.IntoSyncAssignment {
	var members []kafka.GroupMember
	group.EachMember(func(m *kmsg.JoinGroupResponseMember, meta *kmsg.ConsumerMemberMetadata) {
		members = append(members, kafka.GroupMember{ID: m.MemberID, Topics: meta.Topics, UserData: meta.UserData})
	})
	assigned, plan := b.AssignGroups(members, partitions(group.Info(), counts)), group.NewPlan()
	group.EachMember(func(m *kmsg.JoinGroupResponseMember, _ *kmsg.ConsumerMemberMetadata) {
		for topic, ids := range assigned[m.MemberID] {
			for _, id := range ids {
				plan.AddPartition(m, topic, int32(id))
			}
		}
	})
	return plan
}

// partitions come with their brokers, for balancers that go by racks.
func partitions(info kgo.BalanceInfo, counts map[string]int32) (all []kafka.Partition) {
	brokers := func(ids ...int32) (found []kafka.Broker) {
		for _, id := range ids {
			known := info.Brokers()[id]
			b := kafka.Broker{ID: int(id), Host: known.Host, Port: int(known.Port)}
			if known.Rack != nil {
				b.Rack = *known.Rack
			}
			found = append(found, b)
		}
		return found
	}
	for topic, n := range counts {
		known := info.Topics()[topic].Partitions
		for id := range int(n) {
			p := kafka.Partition{Topic: topic, ID: id}
			if id < len(known) {
				k := known[id]
				p.Leader, p.Replicas, p.Isr, p.OfflineReplicas = brokers(k.Leader)[0], brokers(k.Replicas...), brokers(k.ISR...), brokers(k.OfflineReplicas...)
			}
			all = append(all, p)
		}
	}
	return all
}

package saramastore

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// strategies returns the configured ones, and whether all are cooperative.
func strategies(conf *sarama.Config) (all []sarama.BalanceStrategy, cooperative bool) {
	all = slices.Clone(conf.Consumer.Group.Rebalance.GroupStrategies)
	if only := conf.Consumer.Group.Rebalance.Strategy; only != nil { // deprecated, but it still wins in sarama
		all = []sarama.BalanceStrategy{only}
	}
	cooperative = true
	for i, strategy := range all {
		// These two keep state, and the caller may share its Config between members.
		for _, fresh := range []sarama.BalanceStrategy{sarama.NewBalanceStrategySticky(), sarama.NewBalanceStrategyCooperativeSticky()} {
			if reflect.TypeOf(strategy) == reflect.TypeOf(fresh) {
				all[i] = fresh
			}
		}
		declared, ok := strategy.(sarama.RebalanceProtocolBalanceStrategy)
		cooperative = cooperative && ok && slices.Contains(declared.SupportedProtocols(), sarama.RebalanceProtocolCooperative)
	}
	return all, cooperative
}

// partitionCounts has 0 for a topic that does not exist.
type partitionCounts map[string]int32

// join goes through one rebalance. Only the group's leader gets planned.
func (m *member) join(ctx context.Context) (assigned []consume.Key, planned partitionCounts, err error) {
	s := m.source
	ctx, cancel := context.WithTimeout(ctx, s.conf.Consumer.Group.Rebalance.Timeout+s.timeout)
	defer cancel()
	join, err := m.joinRequest()
	if err != nil {
		return nil, nil, consume.Fatal{Err: err}
	}
	joined, err := askCoordinator(ctx, s, m.group, (*sarama.Broker).JoinGroup, join, func(r *sarama.JoinGroupResponse) sarama.KError {
		if r.Err == sarama.ErrNoError || r.Err == sarama.ErrMemberIdRequired {
			m.member = r.MemberId
		}
		return r.Err
	})
	if err != nil {
		return nil, nil, err
	}
	m.generation, m.contact = joined.GenerationId, time.Now()
	i := slices.IndexFunc(m.strategies, func(s sarama.BalanceStrategy) bool { return s.Name() == joined.GroupProtocol })
	if i < 0 {
		return nil, nil, fmt.Errorf("the group chose the strategy %q, which was not offered", joined.GroupProtocol)
	}
	strategy := m.strategies[i]

	sync := &sarama.SyncGroupRequest{Version: 4, GroupId: m.group, MemberId: m.member, GroupInstanceId: m.instance, GenerationId: m.generation}
	if joined.LeaderId == m.member {
		if planned, err = m.plan(ctx, strategy, joined, sync); err != nil {
			return nil, nil, fmt.Errorf("assigning the partitions: %w", err)
		}
	}
	synced, err := askCoordinator(ctx, s, m.group, (*sarama.Broker).SyncGroup, sync, func(r *sarama.SyncGroupResponse) sarama.KError { return r.Err })
	if err != nil {
		return nil, nil, err
	}
	m.contact = time.Now()
	assignment := &sarama.ConsumerGroupMemberAssignment{}
	if len(synced.MemberAssignment) > 0 {
		if assignment, err = synced.GetMemberAssignment(); err != nil {
			return nil, nil, err
		}
	}
	if m.userData = assignment.UserData; m.userData == nil {
		m.userData = s.conf.Consumer.Group.Member.UserData
	}
	if observer, ok := strategy.(sarama.OnAssignmentBalanceStrategy); ok {
		observer.OnAssignment(assignment, m.generation)
	}
	return consume.Keys(assignment.Topics), planned, nil
}

func (m *member) joinRequest() (*sarama.JoinGroupRequest, error) {
	conf := m.source.conf
	req := sarama.NewJoinGroupRequest(conf.Version)
	req.GroupId, req.MemberId, req.GroupInstanceId, req.ProtocolType = m.group, m.member, m.instance, "consumer"
	req.SessionTimeout = int32(conf.Consumer.Group.Session.Timeout.Milliseconds())
	req.RebalanceTimeout = int32(conf.Consumer.Group.Rebalance.Timeout.Milliseconds())

	byTopic := map[string][]int32{}
	for _, key := range m.owned {
		byTopic[key.Topic] = append(byTopic[key.Topic], key.Partition)
	}
	var owned []*sarama.OwnedPartition
	for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
		owned = append(owned, &sarama.OwnedPartition{Topic: topic, Partitions: byTopic[topic]})
	}
	for _, strategy := range m.strategies {
		meta := &sarama.ConsumerGroupMemberMetadata{Version: 2, Topics: m.topics, UserData: m.userData, OwnedPartitions: owned, GenerationID: m.generation}
		if source, ok := strategy.(sarama.SubscriptionUserDataBalanceStrategy); ok {
			// sarama's contract for an error is to send the usual data.
			if data, err := source.SubscriptionUserData(slices.Clone(m.topics)); err == nil {
				meta.UserData = data
			}
		}
		if err := req.AddGroupProtocolMetadata(strategy.Name(), meta); err != nil {
			return nil, err
		}
	}
	return req, nil
}

// plan adds every member's assignment to req.
func (m *member) plan(ctx context.Context, strategy sarama.BalanceStrategy, joined *sarama.JoinGroupResponse, req *sarama.SyncGroupRequest) (partitionCounts, error) {
	members, err := joined.GetMembers()
	if err != nil {
		return nil, err
	}
	names := slices.Clone(m.topics)
	for _, meta := range members {
		names = append(names, meta.Topics...)
	}
	counts, err := m.count(ctx, slices.Compact(slices.Sorted(slices.Values(names))))
	if err != nil {
		return nil, err
	}
	partitions := map[string][]int32{}
	for topic, n := range counts {
		for partition := range n {
			partitions[topic] = append(partitions[topic], partition)
		}
	}
	var plan sarama.BalanceStrategyPlan
	if len(partitions) > 0 { // some strategies refuse to plan nothing
		if plan, err = strategy.Plan(members, partitions); err != nil {
			return nil, err
		}
	}
	for id := range members {
		assignment := &sarama.ConsumerGroupMemberAssignment{Topics: plan[id]}
		if assignment.UserData, err = strategy.AssignmentData(id, plan[id], m.generation); err != nil {
			return nil, err
		}
		if err := req.AddGroupAssignmentMember(id, assignment); err != nil {
			return nil, err
		}
	}
	return counts, nil
}

func (m *member) count(ctx context.Context, names []string) (partitionCounts, error) {
	ctx, cancel := context.WithTimeout(ctx, m.source.timeout)
	defer cancel()
	topics, err := m.source.Topics(ctx, names)
	counts := partitionCounts{}
	for _, name := range names {
		counts[name] = topics[name].Partitions
	}
	return counts, err
}

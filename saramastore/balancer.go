package saramastore

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// balancer is a sarama.BalanceStrategy as franz-go's. The bytes are those of
// sarama's own codecs, so that either kind of member can lead the other.
type balancer struct {
	strategy sarama.BalanceStrategy
	*memberState
}

// memberState is what a member's balancers share. franz-go calls them in turn.
type memberState struct {
	cooperative bool   // all of them are
	configured  []byte // Member.UserData
	assigned    []byte // the user data of the last assignment, which replaces that
	client      *kgo.Client
}

// OnNewClient implements kgo.HookNewClient. The group's client is made last.
func (m *memberState) OnNewClient(client *kgo.Client) { m.client = client }

func strategiesOf(conf *sarama.Config) []sarama.BalanceStrategy {
	rebalance := &conf.Consumer.Group.Rebalance
	if rebalance.Strategy != nil { // deprecated, but it still wins in sarama
		return []sarama.BalanceStrategy{rebalance.Strategy}
	}
	return rebalance.GroupStrategies
}

// rebalancesCooperatively follows sarama, which does so if every strategy can.
func rebalancesCooperatively(conf *sarama.Config) bool {
	strategies := strategiesOf(conf)
	for _, strategy := range strategies {
		declared, ok := strategy.(sarama.RebalanceProtocolBalanceStrategy)
		if !ok || !slices.Contains(declared.SupportedProtocols(), sarama.RebalanceProtocolCooperative) {
			return false
		}
	}
	return len(strategies) > 0
}

func balancerOptions(conf *sarama.Config) []kgo.Opt {
	state := &memberState{cooperative: rebalancesCooperatively(conf), configured: conf.Consumer.Group.Member.UserData}
	var balancers []kgo.GroupBalancer
	for _, strategy := range strategiesOf(conf) {
		// These two keep state, and the caller may share its Config between members.
		for _, fresh := range []sarama.BalanceStrategy{sarama.NewBalanceStrategySticky(), sarama.NewBalanceStrategyCooperativeSticky()} {
			if reflect.TypeOf(strategy) == reflect.TypeOf(fresh) {
				strategy = fresh
			}
		}
		balancers = append(balancers, balancer{strategy, state})
	}
	return []kgo.Opt{kgo.Balancers(balancers...), kgo.WithHooks(state)}
}

func (b balancer) ProtocolName() string { return b.strategy.Name() }

func (b balancer) IsCooperative() bool { return b.cooperative }

func (b balancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	meta := kmsg.ConsumerMemberMetadata{Version: 2, Topics: topics, UserData: b.configured, Generation: generation}
	if b.assigned != nil {
		meta.UserData = b.assigned
	}
	if source, ok := b.strategy.(sarama.SubscriptionUserDataBalanceStrategy); ok {
		// sarama's contract for an error is to send the usual data.
		if data, err := source.SubscriptionUserData(slices.Clone(topics)); err == nil {
			meta.UserData = data
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(owned)) {
		meta.OwnedPartitions = append(meta.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: topic, Partitions: owned[topic]})
	}
	return meta.AppendTo(nil)
}

func (b balancer) ParseSyncAssignment(data []byte) (_ map[string][]int32, err error) {
	assignment := &sarama.ConsumerGroupMemberAssignment{}
	if len(data) > 0 {
		if assignment, err = (&sarama.SyncGroupResponse{MemberAssignment: data}).GetMemberAssignment(); err != nil {
			return nil, err
		}
	}
	b.assigned = assignment.UserData
	if observer, ok := b.strategy.(sarama.OnAssignmentBalanceStrategy); ok {
		_, generation := b.client.GroupMetadata()
		observer.OnAssignment(assignment, generation)
	}
	return assignment.Topics, nil
}

func (b balancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	group, err := kgo.NewConsumerBalancer(b, members)
	return group, group.MemberTopics(), err
}

// Balance implements kgo.ConsumerBalancerBalance.
func (b balancer) Balance(group *kgo.ConsumerBalancer, counts map[string]int32) kgo.IntoSyncAssignment {
	assignments, err := b.plan(group, counts)
	group.SetError(err)
	return assignments
}

func (b balancer) plan(group *kgo.ConsumerBalancer, counts map[string]int32) (assignments, error) {
	var joined sarama.JoinGroupResponse
	for _, m := range group.Members() {
		joined.Members = append(joined.Members, sarama.GroupMember{MemberId: m.MemberID, Metadata: m.ProtocolMetadata})
	}
	members, err := joined.GetMembers()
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
		if plan, err = b.strategy.Plan(members, partitions); err != nil {
			return nil, err
		}
	}
	var sync sarama.SyncGroupRequest
	for id := range members {
		data, err := b.strategy.AssignmentData(id, plan[id], group.Info().Generation)
		if err = cmp.Or(err, sync.AddGroupAssignmentMember(id, &sarama.ConsumerGroupMemberAssignment{Topics: plan[id], UserData: data})); err != nil {
			return nil, err
		}
	}
	var all assignments
	for _, a := range sync.GroupAssignments {
		all = append(all, kmsg.SyncGroupRequestGroupAssignment{MemberID: a.MemberId, MemberAssignment: a.Assignment})
	}
	return all, nil
}

type assignments []kmsg.SyncGroupRequestGroupAssignment

func (a assignments) IntoSyncAssignment() []kmsg.SyncGroupRequestGroupAssignment { return a }

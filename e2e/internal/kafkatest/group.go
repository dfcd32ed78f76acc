package kafkatest

import (
	"errors"
	"slices"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Settled reports whether a group has finished sharing so many partitions among
// so many members, and gives its generation.
func (b *Broker) Settled(group string, members, partitions int) (generation int32, settled bool) {
	info := b.GroupInfo(group)
	if info == nil {
		return 0, false
	}
	waiting := slices.ContainsFunc(info.Members, func(m kfake.GroupMember) bool { return m.NumAssigned() == 0 })
	return info.Epoch, info.State == "Stable" && len(info.Members) == members && info.NumAssigned() == partitions && !waiting
}

// Evict removes a group's members, as the end of their sessions would. They
// learn of it from their next heartbeat.
func (b *Broker) Evict(group string) {
	client := b.client()
	defer client.Close()
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group = group
	for _, m := range b.GroupInfo(group).Members {
		req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: m.MemberID})
	}
	resp, err := req.RequestWith(b.t.Context(), client)
	require.NoError(b.t, err)
	require.Zero(b.t, resp.ErrorCode)
	for _, m := range resp.Members {
		require.Zero(b.t, m.ErrorCode)
	}
}

// RefuseJoins tells everyone who joins a group to try later, until the fault is
// removed.
func (b *Broker) RefuseJoins() *kfake.FaultHandle {
	return b.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
}

// HoldStaleHeartbeats keeps those who are no longer members of a group from
// finding out, by not answering their heartbeats until release is called.
func (b *Broker) HoldStaleHeartbeats(group string) (release func()) {
	members := b.GroupInfo(group).Members
	released := make(chan struct{})
	b.ControlKey(kmsg.Heartbeat.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		select {
		case <-released:
			return nil, nil, false
		default:
		}
		id := req.(*kmsg.HeartbeatRequest).MemberID
		if !slices.ContainsFunc(members, func(m kfake.GroupMember) bool { return m.MemberID == id }) {
			b.SleepControl(func() {
				select {
				case <-released:
				case <-b.t.Context().Done():
				}
			})
		}
		return nil, nil, false
	})
	return func() { close(released) }
}

// Commit sets Kafka's own offsets for partitions 0, 1 and so on.
func (b *Broker) Commit(group, topic string, offsets ...int64) {
	client := b.client()
	defer client.Close()
	var all kadm.Offsets
	for partition, offset := range offsets {
		all.AddOffset(topic, int32(partition), offset, -1)
	}
	responses, err := kadm.NewClient(client).CommitOffsets(b.t.Context(), group, all)
	require.NoError(b.t, errors.Join(err, responses.Error()))
}

// Committed returns Kafka's own offsets for partitions 0, 1 and so on, up to the
// first that has none.
func (b *Broker) Committed(group, topic string) (offsets []int64) {
	info := b.GroupInfo(group)
	for info != nil {
		commit, ok := info.Commits[topic][int32(len(offsets))]
		if !ok {
			break
		}
		offsets = append(offsets, commit.Offset)
	}
	return offsets
}

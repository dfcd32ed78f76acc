package kafka

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// sharingPatience covers a heartbeat, a revoke and a second round.
const sharingPatience = 30 * time.Second

// AwaitSharingFor is for a member whose assignment is empty. Unless rebalances are eager, that is how
// each begins, while the others give partitions up. It returns once all have an owner and none is the
// member's, or after sharingPatience.
func (c *Cluster) AwaitSharingFor(ctx context.Context, member *kgo.Client) {
	ctx, cancel := context.WithTimeout(ctx, sharingPatience)
	defer cancel()
	for pause := 250 * time.Millisecond; !c.getsNothing(ctx, member) && wait.Sleep(ctx, pause); {
		pause = min(2*pause, 2*time.Second)
	}
}

func (c *Cluster) getsNothing(ctx context.Context, member *kgo.Client) bool {
	name, _ := member.OptValue(kgo.ConsumerGroup).(string)
	id, _ := member.GroupMetadata()
	group, err := c.describe(ctx, name)
	if len(group.Members) == 0 && (err == nil || errors.Is(err, kerr.GroupIDNotFound)) {
		return c.getsNothingFromBroker(ctx, name, id)
	}
	topics, topicsErr := c.Topics(ctx, member.GetConsumeTopics())
	unowned := 0
	for _, topic := range topics {
		unowned += int(topic.Partitions)
	}
	for _, other := range group.Members {
		assignment, _ := kgo.ParseConsumerSyncAssignment(other.MemberAssignment)
		for topic, partitions := range assignment {
			if _, isRead := topics[topic]; isRead && other.MemberID != id {
				unowned -= len(partitions)
			}
		}
	}
	return err == nil && topicsErr == nil && group.State == "Stable" && unowned <= 0
}

// getsNothingFromBroker is for the new protocol, where the broker says what each member is to get.
func (c *Cluster) getsNothingFromBroker(ctx context.Context, name, id string) bool {
	req := kmsg.NewPtrConsumerGroupDescribeRequest()
	req.Groups = []string{name}
	resp, err := req.RequestWith(ctx, c.client)
	return err == nil && len(resp.Groups) == 1 && resp.Groups[0].State == "Stable" &&
		slices.ContainsFunc(resp.Groups[0].Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
			return m.MemberID == id && len(m.TargetAssignment.TopicPartitions) == 0
		})
}

func (c *coordinator) AwaitSharing(ctx context.Context) {
	c.cluster.AwaitSharingFor(ctx, c.member.Load().Client)
}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Group is what a coordinator says of a group, on either protocol.
type Group struct {
	Name, State, Strategy string
	Coordinator           kadm.BrokerDetail
	Members               []Member
}

// Member is a consumer in a Group.
type Member struct {
	ID, Host, ClientID string
	Assigned           kadm.TopicsSet
}

// Dead is Kafka's word for the state of a group that it does not know.
const Dead = "Dead"

// Groups returns the names of the consumer groups.
func (b *Broker) Groups(ctx context.Context) (names []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	listed, err := b.admin.ListGroups(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask Kafka at %s for groups: %w", b.servers, err)
	}
	for name, g := range listed {
		if g.ProtocolType == "consumer" || g.ProtocolType == "" { // one that has only had commits has no type
			names = append(names, name)
		}
	}
	return names, nil
}

// Group describes one.
func (b *Broker) Group(ctx context.Context, name string) (Group, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	modern, _ := b.admin.DescribeConsumerGroups(ctx, name) // fails for a classic group, and on an older broker
	if described, found := modern[name]; found && described.Err == nil {
		g := Group{Name: name, State: described.State, Strategy: described.AssignorName, Coordinator: described.Coordinator}
		for _, m := range described.Members {
			g.Members = append(g.Members, Member{m.MemberID, m.ClientHost, m.ClientID, m.Assignment})
		}
		return g, nil
	}
	classic, err := b.admin.DescribeGroups(ctx, name)
	described := classic[name]
	if err = cmp.Or(err, described.Err); errors.Is(err, kerr.GroupIDNotFound) {
		described.State = Dead
	} else if err != nil {
		return Group{}, b.aboutGroup(name, err)
	}
	g := Group{Name: name, State: described.State, Strategy: described.Protocol, Coordinator: described.Coordinator}
	for _, m := range described.Members {
		member := Member{ID: m.MemberID, Host: m.ClientHost, ClientID: m.ClientID}
		if assignment, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range assignment.Topics {
				member.Assigned.Add(t.Topic, t.Partitions...)
			}
		}
		g.Members = append(g.Members, member)
	}
	return g, nil
}

// Mirrored returns the topics for which a group's offsets are only copies of a store's positions.
func (b *Broker) Mirrored(ctx context.Context, group string) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	commits, err := b.admin.FetchOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, b.aboutGroup(group, err)
	}
	topics := map[string]bool{}
	commits.Each(func(commit kadm.OffsetResponse) {
		if _, isCopy := checkpoint.Untag(offsetstore.Position{Offset: commit.At, Metadata: commit.Metadata}); isCopy {
			topics[commit.Topic] = true
		}
	})
	return topics, nil
}

func (b *Broker) aboutGroup(name string, err error) error {
	return fmt.Errorf("ask Kafka at %s for group %q: %w", b.servers, name, err)
}

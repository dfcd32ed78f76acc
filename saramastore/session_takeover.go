package saramastore

import (
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore"
)

var errNoMember = errors.New("this consumer is not a member")

// groupOffsets asks Kafka for the group's offsets of all the session's claims.
func (s *session) groupOffsets() (*sarama.OffsetFetchResponse, error) {
	offsets, err := interruptible(s.ctx, func() (*sarama.OffsetFetchResponse, error) {
		offsets, err := s.askCoordinator()
		if err != nil {
			_ = s.w.client.RefreshCoordinator(s.w.cfg.Group) // for the next try, which reports what is still wrong
		}
		return offsets, err
	})
	// A member that was just evicted looks the same, until a heartbeat ends its session.
	if errors.Is(err, errNoMember) && sleep(s.ctx, 2*s.w.client.Config().Consumer.Group.Heartbeat.Interval) {
		err = invalid(err.Error() + "; Group must be the ID that the ConsumerGroup was made with")
	}
	if err != nil {
		return nil, fmt.Errorf("group %q: %w", s.w.cfg.Group, err)
	}
	return offsets, nil
}

func (s *session) askCoordinator() (*sarama.OffsetFetchResponse, error) {
	conf, group := s.w.client.Config(), s.w.cfg.Group
	coordinator, err := s.w.client.Coordinator(group)
	if err != nil {
		return nil, err
	}
	if err := checkMember(coordinator, group, s.kafka.MemberID()); err != nil {
		return nil, err
	}
	req := sarama.NewOffsetFetchRequest(conf.Version, group, s.kafka.Claims())
	// As sarama does, wait for the offsets of an open transaction.
	req.RequireStable = conf.Consumer.IsolationLevel == sarama.ReadCommitted && req.Version >= 7
	offsets, err := coordinator.FetchOffset(req)
	if err != nil {
		hangUp(coordinator)
		return nil, err
	}
	if err := offsets.GroupError(); err != sarama.ErrNoError {
		return nil, err
	}
	for _, c := range s.all {
		block := offsets.GetBlock(c.topic, c.partition)
		if block == nil {
			return nil, sarama.ErrIncompleteResponse
		}
		if block.Err != sarama.ErrNoError {
			return nil, block.Err
		}
	}
	return offsets, nil
}

// checkMember keeps a misspelt group from reading as one with no offsets, and another
// group's offsets from being taken over. A session does not tell its group.
func checkMember(coordinator *sarama.Broker, group, member string) error {
	resp, err := coordinator.DescribeGroups(&sarama.DescribeGroupsRequest{Groups: []string{group}})
	if err != nil {
		hangUp(coordinator)
		return err
	}
	if len(resp.Groups) != 1 {
		return sarama.ErrIncompleteResponse
	}
	described := resp.Groups[0]
	if described.Err != sarama.ErrNoError && described.Err != sarama.ErrGroupIDNotFound {
		return described.Err
	}
	if described.Members[member] == nil {
		return errNoMember
	}
	return nil
}

// takeOver returns the position that Kafka has for a claim, or nil.
func (s *session) takeOver(offsets *sarama.OffsetFetchResponse, c *claimed) *offsetstore.Position {
	block := offsets.GetBlock(c.topic, c.partition)
	if block.Offset < 0 {
		return nil
	}
	position := &offsetstore.Position{Topic: c.topic, Partition: c.partition, Offset: block.Offset, Metadata: block.Metadata}
	if err := position.Validate(); err != nil { // other clients may commit any bytes
		s.w.cfg.Checkpoint.Logger.Warn("offsetstore: Kafka's offset is taken over without its metadata", "topic", c.topic, "partition", c.partition, "error", err)
		position.Metadata = ""
	}
	return position
}

package saramastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// seat is this member's place in its group.
type seat struct {
	group, member string
	instance      *string // set for a static member
	generation    int32
}

func (s *source) currentSeat() seat {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seat
}

func (s *source) setSeat(to seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seat = to
}

// askCoordinator is ask for a group's request. code picks the response's error,
// after which, as after any other, the coordinator is looked up again.
func askCoordinator[Req, Resp any](ctx context.Context, s *source, group string,
	send func(*sarama.Broker, Req) (Resp, error), req Req, code func(Resp) sarama.KError,
) (resp Resp, err error) {
	s.mu.Lock()
	addr := s.coordinators[group]
	s.mu.Unlock()
	if addr == "" {
		if addr, err = s.findCoordinator(ctx, group); err != nil {
			return resp, err
		}
	}
	if resp, err = ask(ctx, s.pool, addr, send, req); err == nil {
		err = refusal(code(resp))
	}
	if err != nil {
		addr = ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.coordinators[group] = addr
	return resp, err
}

func (s *source) findCoordinator(ctx context.Context, group string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	req := &sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: group, CoordinatorType: sarama.CoordinatorGroup}
	resp, err := askAny(ctx, &s.cluster, (*sarama.Broker).FindCoordinator, req)
	switch {
	case err != nil:
		return "", err
	case resp.Err != sarama.ErrNoError || resp.Coordinator == nil:
		return "", cmp.Or(refusal(resp.Err), error(sarama.ErrConsumerCoordinatorNotAvailable))
	}
	return resp.Coordinator.Addr(), nil
}

func (s *source) heartbeat(ctx context.Context, as seat) error {
	req := &sarama.HeartbeatRequest{Version: 4, GroupId: as.group, MemberId: as.member, GroupInstanceId: as.instance, GenerationId: as.generation}
	_, err := askCoordinator(ctx, s, as.group, (*sarama.Broker).Heartbeat, req, func(r *sarama.HeartbeatResponse) sarama.KError { return r.Err })
	return err
}

var errNoMember = errors.New("not a member of the group at present")

func (s *source) Confirm(ctx context.Context) error {
	as := s.currentSeat()
	if as.member == "" {
		return errNoMember
	}
	return s.heartbeat(ctx, as)
}

func (s *source) Mirror(ctx context.Context, group string, offsets map[consume.Key]int64) error {
	req := sarama.NewOffsetCommitRequest(s.conf, group)
	if as := s.currentSeat(); as.group == group {
		if as.member == "" {
			return errNoMember
		}
		req.ConsumerID, req.GroupInstanceId, req.ConsumerGroupGeneration = as.member, as.instance, as.generation
	}
	for key, offset := range offsets {
		req.AddBlockWithLeaderEpoch(key.Topic, key.Partition, offset, -1, 0, "")
	}
	var failed consume.Key
	_, err := askCoordinator(ctx, s, group, (*sarama.Broker).CommitOffset, req, func(r *sarama.OffsetCommitResponse) sarama.KError {
		for topic, codes := range r.Errors {
			for partition, code := range codes {
				if code != sarama.ErrNoError {
					failed = consume.Key{Topic: topic, Partition: partition}
					return code
				}
			}
		}
		return sarama.ErrNoError
	})
	if failed.Topic != "" {
		return fmt.Errorf("topic %q, partition %d: %w", failed.Topic, failed.Partition, err)
	}
	return err
}

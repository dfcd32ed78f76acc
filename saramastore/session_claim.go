package saramastore

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// consume gives a claim to the handler, if it starts where the store says.
//
// If the offset leaves the log later on, sarama closes the claim and ends the session. The
// next Setup then applies OnOutOfRange.
func (s *session) consume(claim sarama.ConsumerGroupClaim) error {
	defer func() {
		if s.kafka.Context().Err() == nil {
			s.endedByClaim.Store(true)
		}
	}()
	if s.ctx.Err() != nil {
		return nil
	}
	if err := s.open(claim); err != nil {
		s.fail(err)
		return err
	}
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	return s.w.handler.ConsumeClaim(s, closedBy(ctx, claim))
}

func (s *session) open(claim sarama.ConsumerGroupClaim) error {
	c := s.claims[claim.Topic()][claim.Partition()]
	if c == nil {
		return invalid(fmt.Sprintf("%s/%d was claimed after Setup, as in a cooperative rebalance", claim.Topic(), claim.Partition()))
	}
	c.opened.Store(true)
	s.moving.Lock()
	defer s.moving.Unlock()
	switch at := claim.InitialOffset(); {
	case at < 0: // ResetInvalidOffsets has put Consumer.Offsets.Initial in its place
		return c.wrapError("start", fmt.Errorf("%w: sarama did not find the stored offset %d in the log, and would start at one of its ends", checkpoint.ErrOutOfRange, c.start))
	case at < c.rewound || at > c.start:
		return c.wrapError("start", fmt.Errorf("sarama would start at offset %d, and the store says %d", at, c.start))
	}
	return nil
}

// unopened names the claims that never came, if sarama ended the session because it could
// not open one. It tells that only to its logger or the group's Errors, and Consume returns nil.
func (s *session) unopened() (names []string) {
	if s.endedByClaim.Load() || !errors.Is(context.Cause(s.kafka.Context()), sarama.ErrSessionConsumeClaimExited) {
		return nil
	}
	for _, c := range s.all {
		if !c.opened.Load() {
			names = append(names, fmt.Sprintf("%s/%d", c.topic, c.partition))
		}
	}
	return names
}

// closedBy makes a claim's Messages close when ctx ends, since a handler need not watch
// the session's context.
func closedBy(ctx context.Context, claim sarama.ConsumerGroupClaim) sarama.ConsumerGroupClaim {
	// sarama's own claim is a PartitionConsumer, so its messages need no second channel.
	if consumer, ok := claim.(sarama.PartitionConsumer); ok {
		context.AfterFunc(ctx, consumer.AsyncClose)
		return claim
	}
	relay := relayedClaim{claim, make(chan *sarama.ConsumerMessage)}
	go relay.run(ctx)
	return relay
}

// relayedClaim stands in for a claim that cannot be closed, such as a middleware's.
type relayedClaim struct {
	sarama.ConsumerGroupClaim
	messages chan *sarama.ConsumerMessage
}

func (r relayedClaim) Messages() <-chan *sarama.ConsumerMessage { return r.messages }

func (r relayedClaim) run(ctx context.Context) {
	defer close(r.messages)
	for source := r.ConsumerGroupClaim.Messages(); ; {
		select {
		case m, open := <-source:
			if !open {
				return
			}
			select {
			case r.messages <- m:
			case <-ctx.Done():
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

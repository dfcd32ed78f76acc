package saramastore

import (
	"context"
	"errors"
	"math"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

func (s *session) Claims() map[string][]int32 { return s.kafka.Claims() }
func (s *session) MemberID() string           { return s.kafka.MemberID() }
func (s *session) GenerationID() int32        { return s.kafka.GenerationID() }
func (s *session) Context() context.Context   { return s.ctx }

func (s *session) MarkMessage(m *sarama.ConsumerMessage, metadata string) {
	s.MarkOffset(m.Topic, m.Partition, m.Offset+1, metadata)
}

func (s *session) MarkOffset(topic string, partition int32, offset int64, metadata string) {
	if c := s.claims[topic][partition]; c != nil {
		s.failUnlessRevoked(c.position.Mark(offset, metadata))
	}
}

// failUnlessRevoked ignores a partition that has ended: that ends the session, whose last
// commit says why.
func (s *session) failUnlessRevoked(err error) {
	if err != nil && !errors.Is(err, checkpoint.ErrRevoked) {
		s.fail(err)
	}
}

// Commit outlasts the session's context, which has ended by the time of Cleanup.
func (s *session) Commit() {
	// A failure that is permanent ends the partition. The Checkpointer retries the
	// others, and the last commit reports what is still unsaved.
	_ = s.checkpointer.Commit(context.WithoutCancel(s.ctx))
}

func (s *session) ResetOffset(topic string, partition int32, offset int64, metadata string) {
	if c := s.claims[topic][partition]; c != nil && c.position.Err() == nil {
		s.failUnlessRevoked(s.reset(c, offset, metadata))
	}
}

func (s *session) reset(c *claimed, offset int64, metadata string) error {
	ctx := context.WithoutCancel(s.ctx)
	s.moving.Lock()
	defer s.moving.Unlock()
	var err error
	switch {
	case offset == sarama.OffsetOldest || offset == sarama.OffsetNewest:
		if offset, err = s.resolve(ctx, c, offset); err != nil {
			return c.wrapError("reset", err)
		}
	case offset < 0:
		return c.wrapError("reset", invalid("the offset is negative, and neither OffsetOldest nor OffsetNewest"))
	case offset > c.position.Next():
		return nil
	}
	if offset < c.position.Next() {
		// Kafka goes back first, so that it is not ahead of the store.
		c.rewound = min(c.rewound, offset)
		s.kafka.ResetOffset(c.topic, c.partition, offset, tag(offset))
		s.kafka.Commit()
	}
	if err := c.position.SetMetadata(metadata); err != nil {
		return err
	}
	if offset != c.position.Next() {
		_ = c.position.Seek(ctx, offset) // it has moved in any case, and a failed write fares as in Commit
	}
	return nil
}

// resolve turns OffsetOldest or OffsetNewest into an offset.
func (s *session) resolve(ctx context.Context, c *claimed, which int64) (offset int64, _ error) {
	err := s.retry(func() error {
		bounds, err := franzstore.Bounds(s.cluster, c.topic, c.partition)(ctx)
		offset = bounds.End - bounds.Unstable
		if which == sarama.OffsetOldest {
			offset = bounds.Start
		}
		if offset == math.MaxInt64 {
			return sarama.ErrOffsetNotAvailable
		}
		return err
	})
	return offset, err
}

package saramastore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

// storePatience is how long the store may fail while a session starts.
const storePatience = 20 * time.Second

// start readies the session for its claims. One that ends meanwhile has not failed, and
// consumes nothing.
func (s *session) start() error {
	if err := s.claimAll(); err != nil {
		return s.unlessEnded(err)
	}
	s.checkpointer.ExpectPartitions(func() error { return nil })
	s.w.warnOnce.Do(s.w.warnOfSkips)
	s.setUp = true
	if err := s.w.handler.Setup(s); err != nil {
		return err
	}
	return s.unlessEnded(s.retry(s.steer))
}

func (s *session) unlessEnded(err error) error {
	if s.ctx.Err() != nil {
		return nil
	}
	return withKError(err)
}

func (s *session) claimAll() error {
	if err := s.checkGroup(); err != nil {
		return err
	}
	sub := franzstore.Subscription(s.cluster, s.w.cfg.Group, slices.Collect(maps.Keys(s.claims))...)
	sub.Patience, sub.KeepsMetadata = storePatience, true
	subscriber, err := s.checkpointer.Subscribe(s.ctx, sub)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(s.ctx)
	defer fail(nil)
	var claiming sync.WaitGroup
	for _, c := range s.all {
		claiming.Go(func() {
			position, err := subscriber.Claim(ctx, c.topic, c.partition)
			if err != nil {
				fail(err)
				return
			}
			c.position = position
			// The last commit says why.
			context.AfterFunc(position.Context(), func() { s.cancel(position.Err()) })
		})
	}
	claiming.Wait()
	return context.Cause(ctx)
}

var errNoMember = errors.New("this consumer is not a member")

// checkGroup keeps a misspelt group from reading as one with no offsets, and another
// group's offsets from being taken over. A session does not tell its group.
func (s *session) checkGroup() error {
	if s.w.groupIsRight.Load() {
		return nil
	}
	err := s.retry(s.findMember)
	if errors.Is(err, errNoMember) {
		// A member that was just evicted looks the same, until a heartbeat ends its session.
		select {
		case <-time.After(2 * s.w.client.Config().Consumer.Group.Heartbeat.Interval):
		case <-s.ctx.Done():
		}
	}
	if err != nil {
		return fmt.Errorf("group %q: %w", s.w.cfg.Group, err)
	}
	s.w.groupIsRight.Store(true)
	return nil
}

func (s *session) findMember() error {
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{s.w.cfg.Group}
	resp, err := req.RequestWith(s.ctx, s.cluster)
	if err != nil {
		return err
	}
	for _, group := range resp.Groups {
		switch err := kerr.ErrorForCode(group.ErrorCode); {
		case kerr.IsRetriable(err):
			return err
		case slices.ContainsFunc(group.Members, func(m kmsg.DescribeGroupsResponseGroupMember) bool { return m.MemberID == s.kafka.MemberID() }):
			return nil
		}
	}
	return fmt.Errorf("%w: %w; Group must be the ID that the ConsumerGroup was made with", offsetstore.ErrInvalid, errNoMember)
}

// steer puts sarama at the store's positions. Its auto-commit sends them to Kafka, so they
// are made durable first: Kafka must not get ahead of the store.
func (s *session) steer() error {
	s.moving.Lock()
	defer s.moving.Unlock()
	for _, c := range s.all {
		c.start = c.position.Next()
		c.rewound = c.start
	}
	if err := s.checkpointer.Commit(s.ctx); err != nil {
		return err
	}
	for _, c := range s.all {
		// Each of these moves one way only.
		s.kafka.MarkOffset(c.topic, c.partition, c.start, tag(c.start))
		s.kafka.ResetOffset(c.topic, c.partition, c.start, tag(c.start))
	}
	return nil
}

func tag(offset int64) string { return checkpoint.Tag(offsetstore.Position{Offset: offset}) }

// retry repeats try after errors that may pass, until storePatience is up or the session ends.
func (s *session) retry(try func() error) error {
	for deadline, pause := time.Now().Add(storePatience), (checkpoint.Backoff{}); ; {
		err := try()
		if err == nil || checkpoint.IsPermanent(err) || time.Now().After(deadline) || !pause.Sleep(s.ctx) {
			return err
		}
	}
}

package saramastore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
)

const (
	retryFor     = 20 * time.Second
	firstRetry   = 100 * time.Millisecond
	slowestRetry = 2 * time.Second
)

// start readies the session for its claims. One that ends meanwhile has not failed, and
// consumes nothing.
func (s *session) start() error {
	if err := s.retry(s.assign); err != nil {
		return s.unlessEnded(err)
	}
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
	return err
}

// assign takes on the claims that are not assigned yet.
func (s *session) assign() error {
	committed := sync.OnceValues(s.groupOffsets)
	errs := make([]error, len(s.all))
	var running sync.WaitGroup
	for i, c := range s.all {
		if c.position != nil {
			continue
		}
		fallback := func(context.Context) (*offsetstore.Position, error) {
			offsets, err := committed()
			if err != nil {
				return nil, err
			}
			return s.takeOver(offsets, c), nil
		}
		running.Go(func() {
			c.position, errs[i] = s.checkpointer.AssignFrom(s.ctx, c.topic, c.partition, Bounds(s.w.client, c.topic, c.partition), fallback)
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

// steer puts sarama at the store's positions. Its auto-commit sends them to Kafka, so they
// are made durable first: Kafka must not get ahead of the store.
func (s *session) steer() error {
	s.moving.Lock()
	defer s.moving.Unlock()
	metadata := make([]string, len(s.all))
	for i, c := range s.all {
		c.start, metadata[i] = c.position.Next(), c.position.Metadata()
		c.rewound = c.start
	}
	if err := s.checkpointer.Commit(s.ctx); err != nil {
		return err
	}
	for i, c := range s.all {
		// Each of these moves one way only.
		s.kafka.MarkOffset(c.topic, c.partition, c.start, metadata[i])
		s.kafka.ResetOffset(c.topic, c.partition, c.start, metadata[i])
	}
	return nil
}

// retry repeats try after errors that may pass, until retryFor is up or the session ends.
func (s *session) retry(try func() error) error {
	deadline := time.Now().Add(retryFor)
	for pause := firstRetry; ; pause = min(2*pause, slowestRetry) {
		err := try()
		if err == nil || isPermanent(err) || s.ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		s.w.cfg.Checkpoint.Logger.Warn("offsetstore: the session is held up, and tries again", "error", err)
		if !sleep(s.ctx, pause) {
			return err
		}
	}
}

// sleep reports whether d has passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

package saramastore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// session is one generation of the group, with a Checkpointer of its own. It is the
// ConsumerGroupSession that the program's handler sees.
type session struct {
	w            *wrapped
	kafka        sarama.ConsumerGroupSession
	checkpointer *checkpoint.Checkpointer
	cluster      *kgo.Client                   // for our questions, which would delay sarama's fetches
	claims       map[string]map[int32]*claimed // complete before the handler runs
	all          []*claimed

	ctx    context.Context // ends with sarama's, or at a failure
	cancel context.CancelCauseFunc
	failed atomic.Pointer[error] // the first failure

	setUp        bool        // the handler's Setup was called
	endedByClaim atomic.Bool // a ConsumeClaim returned while sarama's session was alive
	moving       sync.Mutex  // keeps the moves of sarama's own offsets apart
}

// claimed is one partition of a session.
type claimed struct {
	topic     string
	partition int32
	position  *checkpoint.Partition // nil until it is assigned
	opened    atomic.Bool           // sarama has called ConsumeClaim

	// sarama was put at start. If a ResetOffset comes before it opens the claim, it
	// starts as far back as rewound. Both are under session.moving.
	start, rewound int64
}

func (c *claimed) wrapError(op string, err error) error {
	return &offsetstore.Error{Op: op, Topic: c.topic, Partition: c.partition, Err: err}
}

func newSession(w *wrapped, kafka sarama.ConsumerGroupSession) (*session, error) {
	s := &session{w: w, kafka: kafka, claims: map[string]map[int32]*claimed{}}
	for topic, partitions := range kafka.Claims() {
		s.claims[topic] = map[int32]*claimed{}
		for _, partition := range partitions {
			c := &claimed{topic: topic, partition: partition}
			s.claims[topic][partition] = c
			s.all = append(s.all, c)
		}
	}
	var err error
	if s.cluster, err = (connector{w.client}).Connect(); err != nil {
		return nil, err
	}
	if s.checkpointer, err = checkpoint.New(w.store, w.cfg.Checkpoint); err != nil {
		s.cluster.Close()
		return nil, err
	}
	s.checkpointer.ExpectPartitions(func() error { return errors.New("the session is starting") })
	s.ctx, s.cancel = context.WithCancelCause(kafka.Context())
	return s, nil
}

// fail ends the session, for Cleanup to return err.
func (s *session) fail(err error) {
	s.failed.CompareAndSwap(nil, &err)
	s.cancel(err)
}

func (s *session) failure() error {
	if err := s.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// lastChance is how long the last commit may hold up anything but a rebalance, unless it has hooks to wait for.
const lastChance = 5 * time.Second

// end commits after the handler's Cleanup, which may still mark.
func (s *session) end() error {
	defer s.cluster.Close()
	defer s.cancel(nil)
	var cleanup error
	if s.setUp {
		cleanup = s.w.handler.Cleanup(s)
	}
	failure := s.failure() // Revoke reports its own

	// The group waits for this member until its rebalance timeout, and then moves on.
	patience := s.w.client.Config().Consumer.Group.Rebalance.Timeout / 2
	switch cfg, rebalances := s.w.cfg.Checkpoint, errors.Is(context.Cause(s.kafka.Context()), sarama.ErrRebalanceInProgress); {
	case rebalances && cfg.Monitor != nil:
		cfg.Monitor.ExpectRestart()
	case !rebalances && cfg.OnRevoked == nil && cfg.BeforeCommit == nil:
		patience = min(patience, lastChance)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), patience)
	defer cancel()
	var assigned []*checkpoint.Partition
	for _, c := range s.all {
		if c.position != nil {
			assigned = append(assigned, c.position)
		}
	}
	err := s.checkpointer.Revoke(ctx, assigned...)
	if err != nil && !errors.Is(err, checkpoint.ErrRevoked) {
		err = fmt.Errorf("saramastore: the session's last commit: %w", err)
	}
	return errors.Join(failure, cleanup, err, s.checkpointer.Close(ctx))
}

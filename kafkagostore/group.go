package kafkagostore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// leaveTimeout bounds each step of leaving, which only spares the others a wait.
const leaveTimeout = 5 * time.Second

// groupConfig leaves WatchPartitionChanges off: that watcher creates missing
// topics where the broker lets it, and otherwise rebalances without pause.
func groupConfig(cfg kafka.ReaderConfig, group string, topics []string) kafka.ConsumerGroupConfig {
	return kafka.ConsumerGroupConfig{
		ID: group, Topics: topics, Brokers: cfg.Brokers, Dialer: cfg.Dialer, GroupBalancers: cfg.GroupBalancers,
		HeartbeatInterval: cfg.HeartbeatInterval, SessionTimeout: cfg.SessionTimeout, RebalanceTimeout: cfg.RebalanceTimeout,
		PartitionWatchInterval: cfg.PartitionWatchInterval, JoinGroupBackoff: cmp.Or(cfg.JoinGroupBackoff, time.Second),
		Logger: cfg.Logger, ErrorLogger: cfg.ErrorLogger,
	}
}

// Join subscribes only to the topics that exist, because kafka-go's leader would
// create a missing one, or else assign nothing at all. When the topics or their
// partitions change, it leaves and joins again.
func (s *source) Join(ctx context.Context, group string, topics []string, to consume.Listener) error {
	s.joined.Store(&group)
	for ctx.Err() == nil {
		// The loop asks the same, and reports the errors.
		existing, _ := s.Topics(ctx, topics)
		if len(existing) == 0 {
			sleep(ctx, time.Second)
			continue
		}
		m := &member{source: s, to: to, topics: topics, existing: existing}
		m.config = groupConfig(s.cfg, group, slices.Sorted(maps.Keys(existing)))
		if err := m.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// member is one stay in the group.
type member struct {
	*source
	config   kafka.ConsumerGroupConfig
	to       consume.Listener
	topics   []string
	existing map[string]consume.Topic // as seen before it joined
}

func (m *member) run(ctx context.Context) error {
	life, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	m.config.Dialer = dialerFor(life, m.dialer, func(tied) {})
	if err := m.config.Validate(); err != nil { // fills in the defaults
		return err
	}
	group, err := kafka.NewConsumerGroup(m.config)
	if err != nil {
		return err
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	tasks.Go(func() {
		for sleep(ctx, m.config.PartitionWatchInterval) && !m.outdated(ctx) {
		}
		leave()
	})

	for ctx.Err() == nil {
		gen, err := group.Next(ctx)
		if err != nil {
			if ctx.Err() == nil && !isAny(err, kafka.RebalanceInProgress) {
				m.to.Failed(classify(err))
			}
			continue
		}
		// kafka-go rejoins only when the function has returned.
		started, release := make(chan context.Context), make(chan struct{})
		gen.Start(func(current context.Context) { started <- current; <-release })
		if current := <-started; current.Err() == nil {
			m.hold(ctx, gen, current.Done())
		}
		if ctx.Err() != nil || m.outdated(ctx) {
			disconnect() // or it would rejoin before it is closed
			close(release)
			group.Close()
			m.leave(life, gen)
			return nil
		}
		close(release)
	}
	// Close waits for the join that is under way, and then leaves.
	defer time.AfterFunc(leaveTimeout, disconnect).Stop()
	return group.Close()
}

func (m *member) outdated(ctx context.Context) bool {
	now, err := m.Topics(ctx, m.topics)
	return err == nil && !maps.EqualFunc(now, m.existing, func(a, b consume.Topic) bool { return a.Partitions == b.Partitions })
}

// hold keeps a generation's partitions until it or ctx ends. It has heartbeats of
// its own, since kafka-go's stop at the start of a rebalance, while handlers are
// still finishing, and do not say why.
func (m *member) hold(ctx context.Context, gen *kafka.Generation, ended <-chan struct{}) {
	var keys []consume.Key
	for topic, partitions := range gen.Assignments {
		for _, p := range partitions {
			keys = append(keys, consume.Key{Topic: topic, Partition: int32(p.ID)})
		}
	}
	m.generation.Store(gen)
	defer m.generation.Store(nil)

	var tasks sync.WaitGroup
	defer tasks.Wait()
	beating, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	began := time.Now()
	var heard atomic.Int64 // since began, when the coordinator last knew this member
	stillOurs := func() bool {
		ctx, cancel := context.WithTimeout(beating, leaveTimeout)
		defer cancel()
		sent := time.Since(began)
		err := m.heartbeat(ctx, gen)
		if err == nil || isAny(err, kafka.RebalanceInProgress) {
			heard.Store(int64(sent))
		}
		return !isAny(err, kafka.UnknownMemberId, kafka.IllegalGeneration) &&
			time.Since(began)-time.Duration(heard.Load()) < m.config.SessionTimeout
	}
	tasks.Go(func() {
		for sleep(beating, m.config.HeartbeatInterval) {
			stillOurs()
		}
	})

	m.to.Assigned(keys)
	select {
	case <-ended:
	case <-ctx.Done():
	}
	if stillOurs() {
		m.to.Revoked(keys)
	} else {
		m.to.Lost(keys)
	}
}

func (m *member) leave(ctx context.Context, gen *kafka.Generation) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	req := &kmsg.LeaveGroupRequest{Version: 2, Group: gen.GroupID, MemberID: gen.MemberID}
	_ = m.askCoordinator(ctx, gen.GroupID, req, kmsg.NewPtrLeaveGroupResponse()) // or else the session expires
}

func (s *source) askCoordinator(ctx context.Context, group string, req kmsg.Request, resp kmsg.Response) error {
	found := kmsg.NewPtrFindCoordinatorResponse()
	if err := s.askAny(ctx, &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: group}, found); err != nil {
		return err
	}
	if err := codeError(found.ErrorCode); err != nil {
		return err
	}
	return s.ask(ctx, address(found.Host, found.Port), req, resp)
}

func (s *source) heartbeat(ctx context.Context, gen *kafka.Generation) error {
	req := &kmsg.HeartbeatRequest{Version: 2, Group: gen.GroupID, Generation: gen.ID, MemberID: gen.MemberID}
	resp := kmsg.NewPtrHeartbeatResponse()
	if err := s.askCoordinator(ctx, gen.GroupID, req, resp); err != nil {
		return err
	}
	return codeError(resp.ErrorCode)
}

var errNoGeneration = errors.New("the member is between two generations of the group")

func (s *source) Confirm(ctx context.Context) error {
	gen := s.generation.Load()
	if gen == nil {
		return errNoGeneration
	}
	return s.heartbeat(ctx, gen)
}

func (s *source) Mirror(ctx context.Context, group string, offsets map[consume.Key]int64) error {
	req, resp := kmsg.NewPtrOffsetCommitRequest(), kmsg.NewPtrOffsetCommitResponse()
	req.Version, req.Group, req.Generation = 7, group, -1
	if joined := s.joined.Load(); joined != nil && *joined == group {
		gen := s.generation.Load()
		if gen == nil {
			return errNoGeneration
		}
		req.Generation, req.MemberID = gen.ID, gen.MemberID
	}
	byTopic := map[string][]kmsg.OffsetCommitRequestTopicPartition{}
	for key, offset := range offsets {
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset = key.Partition, offset
		byTopic[key.Topic] = append(byTopic[key.Topic], p)
	}
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: topic, Partitions: partitions})
	}
	if err := s.askCoordinator(ctx, group, req, resp); err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := codeError(p.ErrorCode); err != nil {
				return fmt.Errorf("topic %q, partition %d: %w", t.Topic, p.Partition, err)
			}
		}
	}
	return nil
}

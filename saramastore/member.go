package saramastore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/internal/consume"
)

const (
	firstPause    = 50 * time.Millisecond
	watchInterval = 2 * time.Second // also the longest pause after an error
	leaveTimeout  = 2 * time.Second
)

// member follows the group protocol. It does without sarama.ConsumerGroup, which
// fetches each partition from Kafka's committed offset and fails if it cannot.
type member struct {
	source *source
	topics []string
	to     consume.Listener

	strategies  []sarama.BalanceStrategy
	cooperative bool
	userData    []byte

	seat
	owned   []consume.Key
	contact time.Time // when the coordinator last knew this member
}

func (s *source) Join(ctx context.Context, group string, topics []string, to consume.Listener) error {
	m := &member{source: s, topics: topics, to: to, userData: s.conf.Consumer.Group.Member.UserData}
	m.strategies, m.cooperative = strategies(s.conf)
	m.seat = seat{group: group, generation: sarama.GroupGenerationUndefined}
	if id := s.conf.Consumer.Group.InstanceId; id != "" {
		m.instance = &id
	}
	s.setSeat(m.seat)
	defer m.leave(ctx)

	for pause := firstPause; ; {
		assigned, planned, err := m.join(ctx)
		if err == nil {
			pause = firstPause
			err = m.serve(ctx, assigned, planned)
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil, errors.Is(err, sarama.ErrMemberIdRequired):
			continue
		case errors.Is(err, sarama.ErrRebalanceInProgress):
		default:
			if m.isOut(err) {
				m.lose(err)
			}
			to.Failed(err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
			pause = min(2*pause, watchInterval)
		}
	}
}

// isOut reports whether, after err, the partitions may have another owner.
func (m *member) isOut(err error) bool {
	return errors.Is(err, sarama.ErrUnknownMemberId) || errors.Is(err, sarama.ErrIllegalGeneration) ||
		errors.Is(err, sarama.ErrFencedInstancedId) || time.Since(m.contact) > m.source.conf.Consumer.Group.Session.Timeout
}

func (m *member) lose(cause error) {
	m.source.setSeat(seat{group: m.group})
	m.release(m.owned, m.to.Lost)
	m.generation = sarama.GroupGenerationUndefined
	// Otherwise the ID is kept, or the group would wait for its bearer to rejoin.
	if errors.Is(cause, sarama.ErrUnknownMemberId) {
		m.member = ""
	}
}

func (m *member) release(keys []consume.Key, tell func([]consume.Key)) {
	if len(keys) > 0 {
		tell(keys)
		m.source.forget(keys)
		m.owned = without(m.owned, keys)
	}
}

func without(keys, others []consume.Key) []consume.Key {
	drop := map[consume.Key]bool{}
	for _, key := range others {
		drop[key] = true
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key consume.Key) bool { return drop[key] })
}

// serve lasts one generation, and returns nil when it is time to rejoin.
// Heartbeats go on while the listener is busy.
func (m *member) serve(ctx context.Context, assigned []consume.Key, planned partitionCounts) error {
	alive, stop := context.WithCancel(context.WithoutCancel(ctx))
	over, rejoin := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()
	defer rejoin()
	out := make(chan error, 1)
	tasks.Go(func() { out <- m.beat(alive, rejoin); rejoin() })
	if len(planned) > 0 {
		tasks.Go(func() { m.watch(over, planned); rejoin() })
	}

	m.source.setSeat(m.seat)
	revoked := without(m.owned, assigned)
	m.release(revoked, m.to.Revoked)
	if added := without(assigned, m.owned); len(added) > 0 {
		m.owned = append(m.owned, added...)
		m.to.Assigned(added)
	}
	if len(revoked) == 0 { // otherwise another round must hand them on
		<-over.Done()
	}
	if len(out) == 0 && (!m.cooperative || ctx.Err() != nil) {
		m.release(m.owned, m.to.Revoked)
	}
	stop()
	return <-out
}

// beat sends heartbeats until ctx ends, or returns why the member is out.
func (m *member) beat(ctx context.Context, rejoin func()) error {
	conf := &m.source.conf.Consumer.Group
	for tick := time.Tick(conf.Heartbeat.Interval); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		sent := time.Now()
		attempt, cancel := context.WithTimeout(ctx, max(conf.Heartbeat.Interval, conf.Session.Timeout-sent.Sub(m.contact)))
		err := m.source.heartbeat(attempt, m.seat)
		cancel()
		switch {
		case err == nil:
			m.contact = sent
		case errors.Is(err, sarama.ErrRebalanceInProgress):
			m.contact = sent
			rejoin()
		case ctx.Err() == nil && m.isOut(err):
			return err
		}
	}
}

// watch returns when the partitions are no longer those that the plan was for.
func (m *member) watch(ctx context.Context, planned partitionCounts) {
	for tick := time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if now, err := m.count(ctx, slices.Collect(maps.Keys(planned))); err == nil && !maps.Equal(now, planned) {
			return
		}
	}
}

// leave spares the others the session timeout. A static member keeps its place.
func (m *member) leave(ctx context.Context) {
	m.release(m.owned, m.to.Revoked)
	m.source.setSeat(seat{group: m.group})
	if m.member == "" || m.instance != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	req := &sarama.LeaveGroupRequest{Version: 4, GroupId: m.group, MemberId: m.member, Members: []sarama.MemberIdentity{{MemberId: m.member}}}
	_, _ = askCoordinator(ctx, m.source, m.group, (*sarama.Broker).LeaveGroup, req, func(r *sarama.LeaveGroupResponse) sarama.KError { return r.Err })
}

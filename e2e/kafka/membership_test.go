package kafka

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestANewGroupUnderLatestReadsNothingOldHoweverItsFirstStartGoes(t *testing.T) {
	const partitions, each = 20, 5
	// Each start gets one position into the store, and hangs at its next claim.
	eachCase(t, map[string]bool{"it is interrupted": true, "a second member starts": false}, func(s *scene, interrupted bool) {
		s.broker.Create(s.topic, partitions)
		s.broker.Spread(s.topic, partitions, partitions*each)
		s.useGroup()
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		var claims atomic.Int32
		goOn := make(chan struct{})
		hold := func(ctx context.Context) error {
			if claims.Add(1) == 1 {
				return nil
			}
			return await(ctx, goOn)
		}
		s.store.claims.before.Store(&hold)
		stored := func() int {
			positions, err := s.store.List(s.Context())
			require.NoError(s, err)
			return len(positions)
		}
		first := s.start(nil)
		first.until("one position is stored", func() bool { return stored() == 1 && claims.Load() > 1 })
		members := 2
		if interrupted {
			first.stop()
			members = 1
		}
		s.store.claims.before.Store(nil)
		second := s.start(nil)
		second.untilSettled(members, partitions)
		close(goOn)
		second.untilStored(slices.Repeat([]int64{each}, partitions)...)
		second.stop()
		first.stop()
		assert.Empty(s, append(first.handled(), second.handled()...))

		s.broker.Grow(s.topic, partitions+1)
		s.broker.Fill(s.topic, partitions, 3)
		third := s.start(nil)
		third.untilHandled(3)
		third.stop()
		assert.Equal(s, span(0, 3), third.offsets(partitions), "a partition that really was added")
	})
}

var protocols = map[string]bool{"classic": false, "new protocol": true}

func (s *scene) useProtocol(isNew bool) {
	if isNew {
		s.need(newProtocol)
	}
	s.useGroup()
	s.cfg.NewProtocol = isNew
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	eachCase(t, protocols, func(s *scene, isNew bool) {
		s.need(staticMembers)
		s.seed(2, 10)
		s.useProtocol(isNew)
		s.cfg.InstanceID = "a"
		a := s.start(nil)
		a.untilStored(10, 10)
		s.cfg.InstanceID = "b"
		b := s.start(nil)
		generation := a.untilSettled(2, 2)

		b.stop()
		s.broker.Spread(s.topic, 2, 10)
		b = s.start(nil)
		b.untilStored(15, 15)
		assert.Equal(s, generation, b.untilSettled(2, 2))
		a.stop()
		b.stop()
		assert.Len(s, b.handled(), 5)
		assert.Len(s, a.handled(), 25)
	})
}

func TestAStaticMemberThatRestartsWithOtherTopicsReadsThoseOnly(t *testing.T) {
	type setting struct{ leader, keepsOld bool }
	eachCase(t, map[string]setting{
		"the leader, instead": {true, false}, "the leader, as well": {true, true},
		"a follower, instead": {false, false}, "a follower, as well": {false, true},
	}, func(s *scene, c setting) {
		s.need(staticMembers)
		other := s.broker.Name("other")
		s.broker.Create(other, 1)
		s.broker.Fill(other, 0, 3)
		s.seed(2, 10)
		s.useGroup()
		members := map[bool]*run{}
		names := map[bool]string{true: "leader", false: "follower"}
		for i, leader := range []bool{true, false} {
			s.cfg.InstanceID = names[leader]
			members[leader] = s.start(nil)
			members[leader].untilSettled(i+1, 2)
			members[leader].untilStored(10, 10)
		}

		members[c.leader].stop()
		s.broker.Spread(s.topic, 2, 10)
		s.cfg.InstanceID, s.cfg.Topics = names[c.leader], []string{other}
		if c.keepsOld {
			s.cfg.Topics = []string{other, s.topic}
		}
		r := s.start(nil)
		r.untilStored(15, 15)
		isOld := func(rec record) bool { return rec.Topic == s.topic }
		r.until("the new topic is read", func() bool { return len(slices.DeleteFunc(r.handled(), isOld)) == 3 })
		r.stop()
		members[!c.leader].stop()
		if !c.keepsOld {
			assert.Len(s, r.handled(), 3)
		}
	})
}

func TestTheNewProtocolRecoversFromAFenceAndMirrors(t *testing.T) {
	eachCase(t, modes, func(s *scene, m mode) {
		s.seed(1, 20)
		s.useProtocol(true)
		s.cfg.Mirror = s.group
		r := m.start(s, nil)
		r.untilMirrored(20)
		generation := r.untilSettled(1, 1)
		require.Equal(s, s.broker.HasNewProtocol(), s.broker.Group(s.group).Protocol == "consumer")

		require.NoError(s, s.sql.Save(s.topic, 0, 5))
		r.untilStored(20)
		assert.Equal(s, generation, r.untilSettled(1, 1))
		r.stop()
		assert.Equal(s, append(span(0, 20), span(5, 20)...), m.effects(r, 0))
		assert.Empty(s, s.broker.Group(s.group).Members)
	})
}

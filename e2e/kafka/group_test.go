package kafka

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// untilSettled waits until so many members share so many partitions, and returns
// the group's generation.
func (r *run) untilSettled(members, partitions int) (generation int32) {
	r.Helper()
	r.until("the group is settled", func() (settled bool) {
		generation, settled = r.broker.Settled(r.group, members, partitions)
		return settled
	})
	return generation
}

func TestGroupRefusesAStoreThatCannotFenceUnlessThereIsOneMember(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(2, 10)
		s.useFileStore()
		s.cfg.Group = s.group
		refused := s.start(nil)
		require.ErrorIs(s, refused.wait(), offsetstore.ErrInvalid)
		assert.ErrorContains(s, refused.err, "SingleMember")
		assert.Zero(s, s.broker.Group(s.group), "it joined before it refused")

		s.cfg.SingleMember = true
		require.NoError(s, s.store.Save(s.topic, 1, 4))
		r := s.start(nil)
		r.untilStored(10, 10)
		r.untilSettled(1, 2)
		r.stop()
		assert.Equal(s, span(0, 10), r.offsets(0))
		assert.Equal(s, span(4, 10), r.offsets(1))
	})
}

func TestGroupTakesOverKafkasOwnOffsetsAndWritesNone(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(2, 10)
		s.useGroup()
		s.broker.Commit(s.group, s.topic, 7, 7)
		require.NoError(s, s.store.Save(s.topic, 1, 4))
		r := s.start(nil)
		r.untilStored(10, 10)
		r.stop()
		assert.Equal(s, span(7, 10), r.offsets(0))
		assert.Equal(s, span(4, 10), r.offsets(1))
		assert.Equal(s, []int64{7, 7}, s.broker.Committed(s.group, s.topic))
		assert.Empty(s, s.broker.Group(s.group).Members, "a clean stop leaves the group")
		assert.Empty(s, s.log.String())
	})
}

func TestRebalancesLoseAndRepeatNothing(t *testing.T) {
	type setting struct {
		cooperative, newProtocol, tx bool
		workers                      int
	}
	eachCase(t, map[string]setting{
		"eager":                      {workers: 1},
		"eager, eight workers":       {workers: 8},
		"eager, exactly once":        {tx: true},
		"cooperative":                {cooperative: true, workers: 1},
		"cooperative, exactly once":  {cooperative: true, tx: true},
		"new protocol":               {newProtocol: true, workers: 1},
		"new protocol, exactly once": {newProtocol: true, tx: true},
	}, func(s *scene, c setting) {
		if c.cooperative {
			s.need(cooperative)
		}
		const partitions, first, wave, total = 4, 10, 70, 150
		s.seed(partitions, first)
		s.useProtocol(c.newProtocol)
		// With no background commit, only a revocation can hand a position over.
		s.cfg.Cooperative, s.cfg.Workers, s.cfg.Checkpoint.Interval = c.cooperative, c.workers, never
		start := s.start
		if c.tx {
			start = s.startTx
		}
		var hurry atomic.Bool
		work := func(context.Context, *run, record) error {
			if !hurry.Load() {
				time.Sleep(time.Duration(max(1, c.workers)) * 10 * time.Millisecond) // keeps the rebalances amid records
			}
			return nil
		}

		a := start(work)
		a.untilHandled(partitions * first) // so that whichever moves has a position to hand over
		s.broker.Spread(s.topic, partitions, partitions*wave)
		b := start(work)
		b.untilSettled(2, partitions)
		s.broker.Spread(s.topic, partitions, partitions*wave)
		b.untilHandled(1)
		if c.cooperative && !c.tx {
			assert.LessOrEqual(s, s.store.claims.count.Load(), int32(partitions+partitions/2), "a partition that stayed was claimed again")
		}
		a.stop()
		b.untilSettled(1, partitions)
		hurry.Store(true)

		handled := func(p int32) []int64 {
			if c.tx {
				return s.results(p)
			}
			return slices.Sorted(slices.Values(append(a.offsets(p), b.offsets(p)...)))
		}
		for p := range int32(partitions) {
			b.until("every record is handled", func() bool { return len(slices.Compact(handled(p))) >= total })
		}
		b.stop()
		for p := range int32(partitions) {
			got := handled(p)
			if c.workers > 1 {
				got = slices.Compact(got) // a stop cancels handlers, and may leave holes
			}
			assert.Equal(s, span(0, total), got)
			assert.EqualValues(s, total, s.stored(p))
		}
	})
}

func TestNothingIsWrittenAfterALoss(t *testing.T) {
	eachCase(t, map[string]bool{"eager": false, "cooperative": true}, func(s *scene, isCooperative bool) {
		if isCooperative {
			s.need(cooperative)
		}
		s.seed(1, 10)
		s.useGroup()
		s.cfg.Cooperative, s.cfg.Checkpoint.Interval = isCooperative, never
		r := s.start(nil)
		r.untilHandled(10)

		// Nobody claims the partition, so the store would take a late write.
		s.broker.Evict(s.group)
		r.until("it claims again", func() bool { return s.store.claims.count.Load() > 1 })
		require.Zero(s, s.stored(0))
		r.untilHandled(20)
		r.stop()
		assert.Equal(s, append(span(0, 10), span(0, 10)...), r.offsets(0))
	})
}

func TestEvictedMemberDoesNotTakeItsPartitionBack(t *testing.T) {
	eachCaseOnFake(t, modes, func(s *scene, m mode) {
		s.seed(1, 10)
		s.useGroup()
		r := m.start(s, nil)
		r.untilStored(10)

		joins := s.broker.RefuseJoins()
		s.broker.Evict(s.group)
		_, token, err := s.sql.Claim(s.Context(), s.topic, 0)
		require.NoError(s, err)
		s.broker.Fill(s.topic, 0, 10)
		r.until("it tries to join again", func() bool { return joins.Hits() > 0 })
		r.stop()

		assert.EqualValues(s, 10, s.stored(0))
		assert.NoError(s, s.sql.Commit(s.Context(), offsetstore.Position{Topic: s.topic, Offset: 11, Token: token}))
	})
}

func TestIdleOwnerResumesFromAnOperatorsWrite(t *testing.T) {
	eachCase(t, modes, func(s *scene, m mode) {
		s.seed(1, 20)
		s.useGroup()
		r := m.start(s, nil)
		r.untilStored(20)
		generation := r.untilSettled(1, 1)

		require.NoError(s, s.sql.Save(s.topic, 0, 5))
		r.untilStored(20)
		assert.Equal(s, generation, r.untilSettled(1, 1))
		r.stop()
		assert.Equal(s, append(span(0, 20), span(5, 20)...), m.effects(r, 0))
	})
}

func TestBusyOwnerResumesFromAnOperatorsWrite(t *testing.T) {
	eachCase(t, map[string]int64{"back": 3, "forward": 25}, func(s *scene, to int64) {
		s.seed(1, 20)
		s.useGroup()
		saved := make(chan struct{})
		r := s.start(at(10, func(ctx context.Context, _ *run) error { return await(ctx, saved) }))
		r.untilStored(10)

		s.broker.Fill(s.topic, 0, 5)
		require.NoError(s, s.sql.Save(s.topic, 0, to))
		close(saved)
		r.until("it claims again", func() bool { return s.store.claims.count.Load() > 1 })
		stale := len(r.offsets(0))
		s.broker.Fill(s.topic, 0, 5)
		r.untilStored(30)
		r.stop()

		offsets := r.offsets(0)
		resumed := len(offsets) - int(30-to)
		require.True(s, 10 <= resumed && resumed <= stale, "it did not resume at %d: %v", to, offsets)
		assert.Equal(s, append(span(0, int64(resumed)), span(to, 30)...), offsets)
	})
}

func TestBatchDoesNotCommitOverAnOperatorsWrite(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 20)
		s.useGroup()
		r := s.startTx(nil)
		r.untilStored(20)
		require.NoError(s, s.sql.Save(s.topic, 0, 5))
		s.broker.Fill(s.topic, 0, 5)
		r.untilStored(25)
		r.stop()
		assert.Equal(s, append(span(0, 20), span(5, 25)...), s.results(0))
	})
}

func TestLateClaimIsRecoveredFromWithoutARebalance(t *testing.T) {
	eachCase(t, modes, func(s *scene, m mode) {
		s.seed(2, 10)
		s.useGroup()
		r := m.start(s, nil)
		r.untilStored(10, 10)
		generation := r.untilSettled(1, 2)

		_, token, err := s.sql.Claim(s.Context(), s.topic, 0)
		require.NoError(s, err)
		s.broker.Fill(s.topic, 0, 10)
		s.broker.Fill(s.topic, 1, 10)
		r.untilStored(20, 20)
		assert.Equal(s, generation, r.untilSettled(1, 2))
		assert.ErrorIs(s, s.sql.Commit(s.Context(), offsetstore.Position{Topic: s.topic, Offset: 11, Token: token}), offsetstore.ErrFenced)
		r.stop()

		assert.Equal(s, span(0, 20), slices.Compact(slices.Sorted(slices.Values(m.effects(r, 0)))))
		assert.Equal(s, span(0, 20), m.effects(r, 1))
		if results := s.results(0); results != nil {
			assert.Equal(s, span(0, 20), results)
		}
	})
}

func TestFencedPartitionDoesNotStopTheOthers(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(3, 10)
		s.useGroup()
		s.cfg.Checkpoint.Interval = 100 * time.Millisecond // commits take all three together
		r := s.start(nil)
		r.untilStored(10, 10, 10)

		mayClaim := make(chan struct{})
		hold := func(ctx context.Context) error { return await(ctx, mayClaim) }
		s.store.claims.before.Store(&hold)
		_, _, err := s.sql.Claim(s.Context(), s.topic, 1)
		require.NoError(s, err)
		s.broker.Spread(s.topic, 3, 30)
		r.until("it tries to claim again", func() bool { return s.store.claims.count.Load() > 3 })
		s.broker.Spread(s.topic, 3, 30)
		r.untilStored(30, 10, 30)

		close(mayClaim)
		r.untilStored(30, 30, 30)
		r.stop()
		assert.Equal(s, span(0, 30), r.offsets(0))
		assert.Equal(s, span(0, 30), r.offsets(2))
	})
}

func TestGroupReadsAnAddedPartitionFromItsBeginningUnderLatest(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		s.useGroup()
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		r := s.start(nil)
		r.untilStored(10)

		s.broker.Grow(s.topic, 3)
		s.broker.Fill(s.topic, 1, 5)
		s.broker.Fill(s.topic, 2, 7)
		r.untilStored(10, 5, 7)
		r.stop()
		assert.Empty(s, r.offsets(0))
		assert.Equal(s, span(0, 5), r.offsets(1))
		assert.Equal(s, span(0, 7), r.offsets(2))
	})
}

func TestGroupWaitsForAMissingTopic(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.useGroup()
		r := s.start(nil)
		r.untilLogged(s.topic)
		s.seed(2, 10)
		r.untilStored(10, 10)
		r.stop()
		assert.Len(s, r.handled(), 20)
	})
}

func TestMemberWhoseHandlerFailsCommitsAndLeaves(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 100)
		s.useGroup()
		s.cfg.Checkpoint.Interval = never
		require.ErrorIs(s, s.start(at(42, failRun)).wait(), errHandler)
		assert.EqualValues(s, 42, s.stored(0))
		assert.Empty(s, s.broker.Group(s.group).Members)
	})
}

func TestResumesAtTheRightRecordUnderEveryOtherClient(t *testing.T) {
	eachCase(t, map[string]func(*scene){
		"files":      func(s *scene) { s.useFileStore() },
		"in a group": (*scene).useGroup,
	}, func(s *scene, prepare func(*scene)) {
		s.seed(1, 100)
		prepare(s)
		first, from := s.client, int64(0)
		stopAfter := func(c client, n int64) {
			s.client = c
			r := s.start(at(from+n-1, cancelRun))
			require.NoError(s, r.wait())
			require.Equal(s, span(from, from+n), r.offsets(0), c.name)
			from += n
		}
		for _, other := range clients {
			if other.name != first.name {
				stopAfter(first, 13)
				stopAfter(other, 7)
			}
		}
		stopAfter(first, 100-from)
		assert.EqualValues(s, 100, s.stored(0))
	})
}

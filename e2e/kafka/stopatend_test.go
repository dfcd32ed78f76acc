package kafka

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

func TestStopAtEndHandlesWhatTheLogHeldAtTheStartAndNoMore(t *testing.T) {
	eachSetup(t, allModes, func(s *scene, m mode) {
		const empty, plain, committed, aborted, open, trimmed = 0, 1, 2, 3, 4, 5
		s.broker.Create(s.topic, 6)
		for _, p := range []int32{plain, aborted, open, trimmed} {
			s.broker.Fill(s.topic, p, 3)
		}
		s.broker.Begin("a", kafkatest.Records(s.topic, committed, 3)...)(kgo.TryCommit)
		s.broker.Begin("b", kafkatest.Records(s.topic, aborted, 3)...)(kgo.TryAbort)
		end := s.broker.Begin("c", kafkatest.Records(s.topic, open, 3)...)
		s.broker.Trim(s.topic, trimmed, 3)
		s.cfg.StopAtEnd, s.cfg.BatchWait, s.cfg.Checkpoint.Interval = true, forever, never
		check := func(r *run) {
			s.Helper()
			require.NoError(s, r.wait())
			for p, want := range []int64{empty: 0, plain: 3, committed: 4, aborted: 7, open: 6, trimmed: 3} {
				assert.Equal(s, want, s.stored(int32(p)), "partition %d", p)
			}
			for p, n := range []int64{empty: 0, plain: 3, committed: 3, aborted: 3, open: 6, trimmed: 0} {
				assert.Equal(s, span(0, n), m.effects(r, int32(p)), "partition %d", p)
			}
		}
		// Later records are in the very first fetch, and the open transaction is waited for.
		release := s.useValve().hold(kmsg.Fetch)
		r := m.start(s, nil)
		r.untilStored(0, 0, 0, 0, 0, 3)
		s.broker.Spread(s.topic, 6, 12)
		release()
		r.until("the rest is handled", func() bool { return s.stored(aborted) == 7 })
		end(kgo.TryCommit)
		check(r)
	})
}

func TestStopAtEndEndsWhenCompactionHasRemovedTheLastRecords(t *testing.T) {
	runCases(t, eachBroker, allModes, func(s *scene, m mode) {
		s.broker.Create(s.topic, 1, kafkatest.Compacted...)
		s.broker.Fill(s.topic, 0, 10)
		s.useSQLite()
		s.cfg.StopAtEnd = true
		release := s.useValve().hold(kmsg.Fetch)
		r := m.start(s, nil)
		r.untilStored(0)
		later := kafkatest.Records(s.topic, 0, 11)
		s.broker.Produce(later[5:10]...)
		s.broker.Produce(later[10])
		s.broker.AwaitCompaction(s.topic, 11)
		release()
		require.NoError(s, r.wait())
		assert.Equal(s, span(0, 5), m.effects(r, 0))
		assert.EqualValues(s, 10, s.stored(0))
	})
}

func TestStopAtEndPassesALastBatchThatCompactionHasEmptied(t *testing.T) {
	t.Parallel()
	for name, m := range allModes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, clients[0], kafkatest.Start(t))
			s.seed(1, 10)
			s.useSQLite()
			require.NoError(s, s.store.Save(s.topic, 0, 5))
			s.emptyLastBatch()
			s.cfg.StopAtEnd = true
			r := m.start(s, nil)
			require.NoError(s, r.wait())
			assert.Empty(s, r.handled())
			assert.EqualValues(s, 10, s.stored(0))
		})
	}
}

func TestStopAtEndKeepsEachMemberUntilTheGroupIsDone(t *testing.T) {
	eachCase(t, allModes, func(s *scene, m mode) {
		s.seed(2, 20)
		s.useGroup()
		s.cfg.StopAtEnd = true
		// A record that fails keeps its partition unfinished, and holds up no rebalance.
		s.cfg.Retry = func(int, error) (time.Duration, bool) { return 100 * time.Millisecond, true }
		var allowed atomic.Int32
		work := func(_ context.Context, _ *run, rec record) error {
			if rec.Partition >= allowed.Load() {
				return errHandler
			}
			return nil
		}
		a, b := m.start(s, work), m.start(s, work)
		a.untilSettled(2, 2)
		allowed.Store(1)
		a.untilStored(20)
		select {
		case <-a.done:
		case <-b.done:
		case <-time.After(time.Second):
		}
		require.Len(s, s.broker.Group(s.group).Members, 2, "one has left while a partition is unfinished")

		allowed.Store(2)
		require.NoError(s, a.wait())
		require.NoError(s, b.wait())
		for p := range int32(2) {
			assert.Equal(s, span(0, 20), m.jointEffects(a, b, p))
			assert.EqualValues(s, 20, s.stored(p))
		}
	})
}

func TestStopAtEndRefusesATopicThatDoesNotExist(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.cfg.StopAtEnd = true
		r := s.start(nil)
		require.ErrorIs(s, r.wait(), kerr.UnknownTopicOrPartition)
		assert.ErrorContains(s, r.err, s.topic)
	})
}

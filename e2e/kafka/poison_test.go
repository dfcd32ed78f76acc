package kafka

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

// collectFailures sets an OnFailure that acks. Read the offsets once the run has ended.
func (s *scene) collectFailures() (offsets *[]int64) {
	offsets = new([]int64)
	s.cfg.OnFailure = func(_ context.Context, rec record, err error) error {
		assert.ErrorIs(s, err, errHandler)
		*offsets = append(*offsets, rec.Offset)
		return nil
	}
	return offsets
}

func spanWithout(from, to, missing int64) []int64 {
	return append(span(from, missing), span(missing+1, to)...)
}

func TestOnlyARecordThatFailsEveryTryReachesOnFailure(t *testing.T) {
	eachCase(t, allModes, func(s *scene, m mode) {
		const flaky, poison = 3, 7
		s.seed(1, 10)
		s.useSQLite()
		failed, monitor := s.collectFailures(), s.useMonitor()
		var tries []int
		s.cfg.Retry = func(try int, err error) (time.Duration, bool) {
			assert.ErrorIs(s, err, errHandler)
			tries = append(tries, try)
			return time.Millisecond, try < 3
		}
		stumbles := 0
		r := m.start(s, func(_ context.Context, _ *run, rec record) error {
			if rec.Offset == flaky && stumbles < 2 {
				stumbles++
				return errHandler
			}
			if rec.Offset == poison {
				return errHandler
			}
			return nil
		})
		r.untilStored(10)
		r.stop()
		assert.Equal(s, []int64{poison}, *failed)
		assert.Equal(s, spanWithout(0, 10, poison), m.effects(r, 0))
		require.Greater(s, len(tries), 3)
		assert.Equal(s, []int{1, 2, 3}, tries[len(tries)-3:], "the poison record's own")
		stats := monitor.Stats()
		assert.EqualValues(s, 9, stats.Handled)
		assert.EqualValues(s, 4, stats.Retries)
		assert.EqualValues(s, 1, stats.Failed)
	})
}

func TestARevokeAndAStopEndTheWaitForARetry(t *testing.T) {
	runCases(t, eachBroker, allModes, func(s *scene, m mode) {
		s.seed(2, 1)
		s.useGroup()
		failed := s.collectFailures()
		var waits atomic.Int32
		s.cfg.Retry = func(int, error) (time.Duration, bool) {
			waits.Add(1)
			return forever, true
		}
		s.cfg.BatchSize = 1
		a := m.start(s, at(0, failRun))
		a.until("both records wait, with one worker", func() bool { return waits.Load() == 2 })
		b := m.start(s, nil)
		b.untilHandled(1)
		a.stop()
		b.untilStored(1, 1)
		b.stop()
		assert.Len(s, b.handled(), 2)
		assert.Empty(s, *failed)
	})
}

func TestOnePoisonRecordInALargeBatchFailsAlone(t *testing.T) {
	eachSetup(t, batchModes, func(s *scene, m mode) {
		const total, poison = 5000, 321
		s.seed(1, total)
		s.cfg.BatchSize, s.cfg.BatchWait = total, forever
		failed := s.collectFailures()
		r := m.start(s, at(poison, failRun))
		r.untilStored(total)
		r.stop()
		assert.Equal(s, []int64{poison}, *failed)
		assert.Equal(s, spanWithout(0, total, poison), m.effects(r, 0))
	})
}

// gappedLogs each make a log of 40 offsets, and return those that hold a record. The
// gaps end right before 20.
var gappedLogs = map[string]func(*scene) []int64{
	"plain": func(s *scene) []int64 {
		s.seed(1, 40)
		return span(0, 40)
	},
	"compacted": func(s *scene) []int64 {
		s.broker.Create(s.topic, 1, kafkatest.Compacted...)
		records := kafkatest.Records(s.topic, 0, 40)
		for _, r := range records[15:20] {
			r.Key = records[30].Key
		}
		s.broker.Produce(records[:39]...)
		s.broker.Produce(records[39])
		s.broker.AwaitCompaction(s.topic, 35)
		return append(span(0, 15), span(20, 40)...)
	},
	"transactional": func(s *scene) []int64 {
		s.broker.Create(s.topic, 1)
		s.broker.Begin("a", kafkatest.Records(s.topic, 0, 15)...)(kgo.TryCommit) // 0 to 14, marker 15
		s.broker.Begin("b", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryAbort)   // 16 to 18, marker 19
		s.broker.Fill(s.topic, 0, 20)
		return append(span(0, 15), span(20, 40)...)
	},
}

func TestEightWorkersStopExactlyAtAPoisonRecord(t *testing.T) {
	runCases(t, eachBroker, gappedLogs, func(s *scene, write func(*scene) []int64) {
		offsets := write(s)
		s.cfg.Workers = 8
		for _, prepare := range memberships {
			prepare(s)
			poisoned := make(chan struct{})
			r := s.start(func(ctx context.Context, _ *run, rec record) error {
				switch rec.Offset {
				case 8, 14: // these are still running at the failure
					_ = await(ctx, poisoned)
					time.Sleep(100 * time.Millisecond)
				case 20:
					close(poisoned)
					return errHandler
				}
				return ctx.Err()
			})
			require.ErrorIs(s, r.wait(), errHandler)
			assert.ErrorContains(s, r.err, "offset 20: ")
			assert.EqualValues(s, 20, s.stored(0))
			assert.Subset(s, r.offsets(0), offsets[:slices.Index(offsets, 20)])
		}
	})
}

func TestAFailingOnFailureStopsExactlyAtItsRecord(t *testing.T) {
	runCases(t, eachBroker, gappedLogs, func(s *scene, write func(*scene) []int64) {
		offsets := write(s)
		s.cfg.OnFailure = func(context.Context, record, error) error { return errDisk }
		for name, m := range allModes {
			s.useSQLite()
			r := m.start(s, at(20, failRun))
			require.ErrorIs(s, r.wait(), errHandler, name)
			assert.ErrorIs(s, r.err, errDisk, name)
			assert.ErrorContains(s, r.err, "offset 20: ", name)
			assert.EqualValues(s, 20, s.stored(0), name)
			assert.Equal(s, offsets[:slices.Index(offsets, 20)], m.effects(r, 0), name)
		}
	})
}

func TestAFailedBatchIsReportedWithItsRangeAndTheStoredOffset(t *testing.T) {
	eachSetup(t, batchModes, func(s *scene, m mode) {
		s.seed(1, 40)
		s.cfg.BatchSize, s.cfg.BatchWait = 10, forever
		r := m.start(s, at(25, failRun))
		require.ErrorIs(s, r.wait(), errHandler)
		assert.ErrorContains(s, r.err, "offsets 20 to 29")
		assert.ErrorContains(s, r.err, "the stored offset is 20")
		assert.NotRegexp(s, `offset \d+: `, r.err.Error(), "it reads as the failure of one record")
		assert.EqualValues(s, 20, s.stored(0))
		assert.Equal(s, span(0, 20), m.effects(r, 0))
	})
}

func TestAFailedBatchIsReportedWithEachOfItsPartitions(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(2, 7)
		require.NoError(s, s.store.Save(s.topic, 1, 4))
		s.cfg.BatchSize, s.cfg.BatchWait = 10, forever
		r := s.startBatch(at(2, failRun))
		require.ErrorIs(s, r.wait(), errHandler)
		assert.ErrorContains(s, r.err, s.topic+"/0 offsets 0 to 6, stored offset 0")
		assert.ErrorContains(s, r.err, s.topic+"/1 offsets 4 to 6, stored offset 4")
		assert.Equal(s, []int64{0, 4}, []int64{s.stored(0), s.stored(1)})
	})
}

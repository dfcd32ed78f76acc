package kafka

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

// batch is the most that at-most-once delivery saves ahead in a partition.
const batch = 256

func TestAtMostOnceSavesOneBoundedBatchAhead(t *testing.T) {
	eachCase(t, workerCounts, func(s *scene, workers int) {
		const total = 5 * batch
		s.seed(2, total)
		s.cfg.Workers, s.cfg.Checkpoint.AtMostOnce = workers, true
		r := s.start(func(_ context.Context, r *run, rec record) error {
			stored, err := s.store.Load(s.topic, rec.Partition)
			if err != nil {
				return err
			}
			assert.Greater(s, *stored, rec.Offset, "handled before it was saved")
			if rec.Offset%16 == 0 {
				assert.LessOrEqual(s, int(*stored)-len(r.offsets(rec.Partition)), batch)
			}
			return nil
		})
		r.untilHandled(2 * total)
		r.stop()
	})
}

func TestAtMostOnceCleanStopLosesAndRepeatsNothing(t *testing.T) {
	eachCase(t, workerCounts, func(s *scene, workers int) {
		const total = 8 * batch
		s.seed(1, total)
		s.cfg.Workers, s.cfg.Checkpoint.AtMostOnce = workers, true
		var all []int64
		for _, offset := range []int64{0, 300, 700, 1200, total - 1} {
			r := s.start(at(offset, cancelRun))
			require.NoError(s, r.wait())
			all = append(all, r.offsets(0)...)
			require.ElementsMatch(s, span(0, s.stored(0)), all)
		}
		assert.Len(s, all, total)
	})
}

func TestAtMostOnceNeverRepeatsAFailedRecord(t *testing.T) {
	eachCase(t, workerCounts, func(s *scene, workers int) {
		s.seed(1, 600)
		s.cfg.Workers, s.cfg.Checkpoint.AtMostOnce = workers, true
		r := s.start(at(42, failRun))
		require.ErrorIs(s, r.wait(), errHandler)
		stored := s.stored(0)
		for _, offset := range append(r.offsets(0), 42) {
			assert.Less(s, offset, stored)
		}
		if workers == 1 {
			assert.EqualValues(s, 43, stored, "what was not started is given back")
		}
	})
}

func TestAtMostOnceCleanStopWaitsForABusyKey(t *testing.T) {
	eachClient(t, func(s *scene) {
		const busy, total = 30, 60
		s.broker.Create(s.topic, 1)
		records := kafkatest.Records(s.topic, 0, total)
		for i, record := range records {
			record.Key = fmt.Append(nil, max(i, busy-1))
		}
		s.broker.Produce(records...)
		s.cfg.Workers, s.cfg.Checkpoint.AtMostOnce = 8, true
		r := s.start(func(_ context.Context, r *run, rec record) error {
			if rec.Offset < busy {
				time.Sleep(200 * time.Millisecond) // in all, longer than the grace period
			} else {
				r.cancel()
			}
			return nil
		})
		require.NoError(s, r.wait())
		assert.Greater(s, s.stored(0), int64(busy))
		assert.ElementsMatch(s, span(0, s.stored(0)), r.offsets(0))
	})
}

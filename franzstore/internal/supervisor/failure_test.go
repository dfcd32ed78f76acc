package supervisor

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

func times(tries int, wait time.Duration) func(int, error) (time.Duration, bool) {
	return func(try int, _ error) (time.Duration, bool) { return wait, try < tries }
}

// collectDead sets an OnFailure that acks.
func (w *world) collectDead() *[]int64 {
	dead := new([]int64)
	w.cfg.OnFailure = func(_ context.Context, r *kgo.Record, err error) error {
		assert.ErrorIs(w, err, errHandler)
		w.mu.Lock()
		defer w.mu.Unlock()
		*dead = append(*dead, r.Offset)
		return nil
	}
	return dead
}

// eachMode gives the test a way to start that is the same for records and batches.
func eachMode(t *testing.T, partitions int, test func(w *world, start func(handler))) {
	eachWorkerCount(t, partitions, func(w *world) { test(w, w.start) })
	t.Run("records at most once", func(t *testing.T) {
		eachWorkerCount(t, partitions, func(w *world) { w.cfg.Checkpoint.AtMostOnce = true; test(w, w.start) })
	})
	eachBatchMode(t, partitions, func(w *world) { test(w, func(h handler) { w.startBatches(whole(h)) }) })
}

func TestRetryComesAfterEachTryAndOnFailureAfterTheLast(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		w.src.fill(0, 1, 1, 0)
		var monitor checkpoint.Monitor
		var tries []int
		w.cfg.Checkpoint.Monitor = &monitor
		w.cfg.Retry = func(try int, err error) (time.Duration, bool) {
			assert.Equal(w, errHandler, err)
			tries = append(tries, try)
			return time.Duration(try) * time.Minute, try < 3
		}
		dead := w.collectDead()
		start(at(0, failing, quick))
		pass(3*time.Minute - time.Second)
		require.Zero(w, monitor.Stats().Failed)
		require.ErrorContains(w, monitor.Healthy(2*time.Minute), "orders/0: a record has been stalled")
		w.src.fill(0, 4, 1, 0)
		pass(2 * time.Second)
		require.NoError(w, monitor.Healthy(0))
		w.stop()
		stats := monitor.Stats()
		assert.Equal(w, []int64{4, 2, 1}, []int64{stats.Handled, stats.Retries, stats.Failed})
		assert.Equal(w, []int{1, 2, 3}, tries)
		assert.Equal(w, []int64{0}, *dead)
		assert.EqualValues(w, 5, w.stored(0))
	})
}

func TestARecordThatAFailedTryHasProducedIsItselfAgain(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		w.src.fill(0, 3, 1, 0)
		w.cfg.Retry = times(2, 0)
		dead := w.collectDead()
		start(func(_ context.Context, r *kgo.Record) error {
			assert.Equal(w, keyOf(0), Key{Topic: r.Topic, Partition: r.Partition})
			r.Topic, r.Partition, r.Offset = "copy", 7, -1
			return errHandler
		})
		pass(0)
		w.stop()
		assert.Equal(w, span(0, 3), *dead)
	})
}

func TestAWaitForARetryHoldsItsKeyAndNoWorker(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 100, 10, 0)
		w.cfg.Workers, w.cfg.Retry = 2, times(2, time.Minute)
		began := time.Now()
		w.start(func(_ context.Context, r *kgo.Record) error {
			if r.Offset < 9 && time.Since(began) == 0 {
				return errHandler
			}
			return nil
		})
		require.Equal(w, []int64{9, 19, 29, 39, 49, 59, 69, 79, 89, 99}, w.offsets(0))
		pass(time.Minute)
		w.stop()
		for key := range int64(10) {
			assert.True(w, slices.IsSorted(slices.DeleteFunc(slices.Clone(w.handled[0]), func(offset int64) bool { return offset%10 != key })))
		}
		assert.EqualValues(w, 100, w.stored(0))
	})
}

func TestAWaitForARetryLetsOtherPartitionsOnAndEndsAtOnce(t *testing.T) {
	for name, end := range map[string]func(*world){
		"revoke": func(w *world) { w.src.listener.Revoked(w.keys()); w.stop() },
		"stop":   (*world).stop,
	} {
		t.Run(name, func(t *testing.T) {
			eachMode(t, 2, func(w *world, start func(handler)) {
				w.src.fill(0, 10, 1, 0)
				w.cfg.Group, w.cfg.BatchSize, w.cfg.Retry, w.cfg.DrainTimeout = "g", 1, times(2, time.Hour), time.Minute
				dead := w.collectDead()
				start(at(3, failing, quick))
				w.src.fill(1, 10, 1, 0)
				pass(time.Second)
				began := time.Now()
				end(w)
				assert.Zero(w, time.Since(began))
				assert.Empty(w, *dead)
				assert.Equal(w, map[int32][]int64{0: span(0, 3), 1: span(0, 10)}, w.handled)
				assert.EqualValues(w, 3, w.stored(0))
			})
		})
	}
}

func TestAtMostOnceLetsARecordThatWasPassedHaveItsRetry(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 10, 0)
		w.cfg.Workers, w.cfg.Checkpoint.AtMostOnce, w.cfg.Retry = 4, true, times(2, time.Second)
		dead := w.collectDead()
		w.start(at(3, failing, quick))
		w.stop()
		assert.Equal(w, []int64{3}, *dead)
	})
}

func TestARetryThatAStopCostsUnderAtMostOnceIsNamed(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 10, 0)
		w.cfg.Workers, w.cfg.Checkpoint.AtMostOnce, w.cfg.Retry = 4, true, times(2, time.Hour)
		w.start(at(3, failing, quick))
		w.cancel()
		err := <-w.done
		assert.ErrorIs(w, err, checkpoint.ErrRecordsLost)
		assert.ErrorContains(w, err, "1 of those from offset 3 to 3")
	})
}

func TestWhenOnFailureFailsThePositionStopsExactlyAtTheRecord(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		w.src.fill(0, 100, 1, 0)
		w.src.compacted = func(offset int64) bool { return 8 <= offset && offset < 20 }
		w.cfg.OnFailure = func(context.Context, *kgo.Record, error) error { return errDisk }
		start(at(20, failing, quick))
		err := <-w.done
		assert.ErrorIs(w, err, errHandler)
		assert.ErrorIs(w, err, errDisk)
		assert.ErrorContains(w, err, "offset 20: ")
		if w.cfg.Checkpoint.AtMostOnce {
			assert.ErrorContains(w, err, "it will not come again")
			assert.EqualValues(w, 21, w.stored(0))
		} else {
			assert.EqualValues(w, 20, w.stored(0))
		}
	})
}

func TestAPanicIsNeitherRetriedNorGivenToOnFailure(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		w.src.fill(0, 1, 1, 0)
		w.cfg.Retry = func(int, error) (time.Duration, bool) { w.Error("retried"); return 0, false }
		dead := w.collectDead()
		start(func(context.Context, *kgo.Record) error { panic("oh") })
		assert.ErrorContains(w, <-w.done, "offset 0: the handler panicked: oh")
		assert.Empty(w, *dead)
	})
}

func TestAHandlerThatAStopCutsShortMakesNoDeadLetter(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		w.src.fill(0, 1, 1, 0)
		dead := w.collectDead()
		start(func(ctx context.Context, _ *kgo.Record) error { <-ctx.Done(); return errHandler })
		w.cutShort()
		assert.Empty(w, *dead)
	})
}

func TestAfterAFailureTheErrorSaysWhatThePositionHasReached(t *testing.T) {
	stumbling := func() handler {
		began := time.Now()
		return func(context.Context, *kgo.Record) error {
			if time.Since(began) == 0 {
				return errDisk
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		eighth func() handler
		stored int64
		says   string
	}{
		"an earlier record is slow":   {func() handler { return taking(time.Second) }, 20, "partition 0: offset 20: "},
		"one waits for a retry":       {stumbling, 20, "partition 0: offset 20: "},
		"one does not return in time": {func() handler { return hanging }, 8, "partition 0: offset 20: the handler gave up (the stored offset is 8,"},
		"one fails later": {func() handler {
			return func(context.Context, *kgo.Record) error { time.Sleep(time.Second); return errHandler }
		}, 8, "partition 0: offset 8: "},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(w *world) {
				w.src.fill(0, 100, 100, 0)
				w.cfg.Workers = 8
				w.cfg.Retry = func(_ int, err error) (time.Duration, bool) { return time.Second, errors.Is(err, errDisk) }
				w.start(at(20, func(context.Context, *kgo.Record) error { time.Sleep(time.Millisecond); return errHandler }, at(8, c.eighth(), quick)))
				assert.ErrorContains(w, <-w.done, c.says)
				assert.Equal(w, c.stored, w.stored(0))
			})
		})
	}
}

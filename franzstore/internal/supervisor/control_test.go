package supervisor

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// eachWay runs test with a Control and a Monitor, in every way that records reach a handler.
func eachWay(t *testing.T, test func(w *world, start func(handler))) {
	type way struct {
		workers                                    int
		batches, atMostOnce, stable, inTx, isMixed bool
	}
	for name, c := range map[string]way{
		"one worker": {workers: 1}, "eight workers": {workers: 8}, "at most once": {workers: 8, atMostOnce: true},
		"one worker at most once": {workers: 1, atMostOnce: true},
		"batches":                 {batches: true}, "batches at most once": {batches: true, atMostOnce: true}, "stable batches": {batches: true, stable: true},
		"transactions": {batches: true, inTx: true}, "mixed transactions": {batches: true, inTx: true, isMixed: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 2, func(w *world) {
				w.cfg.Workers, w.cfg.Checkpoint.AtMostOnce, w.cfg.StableBatches, w.transactions, w.cfg.MixedBatches = c.workers, c.atMostOnce, c.stable, c.inTx, c.isMixed
				w.cfg.BatchSize, w.cfg.Control, w.cfg.Checkpoint.Monitor = 10, &Control{}, &checkpoint.Monitor{}
				if !c.batches {
					test(w, w.start)
					return
				}
				test(w, func(handle handler) { w.startBatches(whole(handle)) })
			})
		})
	}
}

func TestAPauseHoldsBackOnlyItsPartitionAndIsHealthy(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 1000, 3, 0)
		w.src.fill(1, 1000, 3, 0)
		control, monitor := w.cfg.Control, w.cfg.Checkpoint.Monitor
		if !w.cfg.Checkpoint.AtMostOnce {
			w.cfg.Checkpoint.MaxInFlight = 20
		}
		control.SetPaused(true, orders, nil)
		start(taking(10 * time.Millisecond))
		pass(time.Minute)
		require.Empty(w, append(w.offsets(0), w.offsets(1)...))

		control.SetPaused(false, orders, []int32{0})
		pass(time.Second)
		control.SetPaused(false, orders, nil)
		control.SetPaused(true, orders, []int32{0})
		pass(100 * time.Millisecond) // for what is running
		handled := w.offsets(0)
		require.NotEmpty(w, handled)
		pass(time.Minute)
		assert.Equal(w, handled, w.offsets(0))
		assert.Equal(w, span(0, 1000), w.offsets(1))
		assert.NoError(w, monitor.Healthy(time.Second))
		assert.ErrorContains(w, monitor.Ready(), "orders/0")
		stats := monitor.Stats().Partitions
		assert.Equal(w, []bool{true, false}, []bool{stats[0].Paused, stats[1].Paused})

		control.SetPaused(false, orders, []int32{0})
		pass(time.Minute)
		assert.NoError(w, monitor.Ready())
		w.stop()
		assert.Equal(w, span(0, 1000), w.offsets(0))
		assert.Empty(w, w.logged())
	})
}

func TestAPauseHoldsRetriesAndABatchThatIsFilling(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 3, 1, 0)
		w.cfg.BatchWait = 5 * time.Second
		w.cfg.Retry = func(int, error) (time.Duration, bool) { return time.Second, true }
		var tries atomic.Int64
		start(at(0, func(context.Context, *kgo.Record) error {
			if tries.Add(1) > 1 {
				return nil
			}
			w.cfg.Control.SetPaused(true, orders, nil)
			return errHandler
		}, quick))
		if w.batches {
			pass(time.Second)
			w.cfg.Control.SetPaused(true, orders, nil)
			pass(time.Minute)
			require.Zero(w, tries.Load())
			w.cfg.Control.SetPaused(false, orders, nil)
		}
		pass(time.Minute)
		require.EqualValues(w, 1, tries.Load())
		assert.NoError(w, w.cfg.Checkpoint.Monitor.Healthy(time.Second))
		w.cfg.Control.SetPaused(false, orders, nil)
		pass(time.Minute)
		w.stop()
		assert.Equal(w, span(0, 3), w.offsets(0))
	})
}

func TestAStopDuringAPauseLosesNothing(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 500, 3, 0)
		start(taking(10 * time.Millisecond))
		pass(505 * time.Millisecond)
		w.cfg.Control.SetPaused(true, orders, nil)
		pass(time.Minute)
		w.stop()
		w.cfg.Control.SetPaused(false, orders, nil)
		start(quick)
		pass(time.Minute)
		w.stop()
		assert.Equal(w, span(0, 500), w.offsets(0))
	})
}

// noteHooks returns a way to take the calls of OnAssigned and OnRevoked for partition 0.
func (w *world) noteHooks(isQuiet func() bool) (take func() []string) {
	var mu sync.Mutex
	var calls []string
	note := func(p offsetstore.Position, call string) error {
		mu.Lock()
		defer mu.Unlock()
		if p.Partition == 0 {
			assert.True(w, isQuiet(), "a handler is running")
			calls = append(calls, call)
		}
		return nil
	}
	w.cfg.Checkpoint.OnAssigned = func(_ context.Context, start offsetstore.Position) error {
		return note(start, fmt.Sprint("assigned ", start.Offset))
	}
	w.cfg.Checkpoint.OnRevoked = func(_ context.Context, last offsetstore.Position, lost bool) error {
		return note(last, fmt.Sprint("revoked ", lost))
	}
	return func() (taken []string) {
		mu.Lock()
		defer mu.Unlock()
		taken, calls = calls, nil
		return taken
	}
}

func TestNoRecordFromBeforeASeekStartsAfterIt(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 1000, 3, 0)
		var running, floor atomic.Int64
		hooks := w.noteHooks(func() bool { return running.Load() == 0 })
		start(func(ctx context.Context, r *kgo.Record) error {
			running.Add(1)
			defer running.Add(-1)
			assert.GreaterOrEqual(w, r.Offset, floor.Load())
			assert.ErrorIs(w, w.cfg.Control.Seek(ctx, keyOf(0), 0), offsetstore.ErrInvalid)
			return taking(10*time.Millisecond)(ctx, r)
		})
		pass(505 * time.Millisecond)
		require.NoError(w, w.cfg.Control.Seek(w.Context(), keyOf(0), 900))
		floor.Store(900)
		if !w.cfg.Checkpoint.AtMostOnce {
			assert.EqualValues(w, 900, w.stored(0))
		}
		pass(time.Minute)
		floor.Store(990)
		require.NoError(w, w.cfg.Control.Seek(w.Context(), keyOf(0), 990))
		pass(time.Minute)
		assert.ErrorIs(w, w.cfg.Control.Seek(w.Context(), keyOf(0), 1001), checkpoint.ErrOutOfRange)
		assert.ErrorIs(w, w.cfg.Control.Seek(w.Context(), keyOf(0), -1), offsetstore.ErrInvalid)
		assert.ErrorIs(w, w.cfg.Control.Seek(w.Context(), keyOf(2), 0), checkpoint.ErrRevoked)
		w.stop()
		assert.ErrorIs(w, w.cfg.Control.Seek(w.Context(), keyOf(0), 0), checkpoint.ErrRevoked)

		handled := w.handled[0]
		assert.ElementsMatch(w, append(span(900, 1000), span(990, 1000)...), handled[len(handled)-110:])
		assert.Equal(w, []string{"assigned 0", "revoked false", "assigned 900", "revoked false", "assigned 990", "revoked false"}, hooks())
	})
}

func TestASeekThatGivesUpMovesNothing(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		w.cfg.Control = &Control{}
		var once sync.Once
		w.start(at(5, func(context.Context, *kgo.Record) error {
			once.Do(func() { assert.ErrorIs(w, w.cfg.Control.Seek(w.Context(), keyOf(0), 0), context.DeadlineExceeded) })
			return nil
		}, quick))
		pass(2 * seekPatience)
		w.stop()
		assert.Equal(w, span(0, 10), w.offsets(0))
	})
}

func TestStopAtEndWaitsForAPartitionThatWasSoughtBack(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		w.src.fill(1, 1, 1, 0)
		w.cfg.StopAtEnd, w.cfg.Control = true, &Control{}
		w.cfg.Control.SetPaused(true, orders, []int32{1})
		w.start(taking(time.Second))
		pass(time.Minute)
		require.NoError(w, w.cfg.Control.Seek(w.Context(), keyOf(0), 0))
		w.cfg.Control.SetPaused(false, orders, nil)
		require.NoError(w, <-w.done)
		assert.Len(w, w.offsets(0), 20)
	})
}

func TestOnRevokedFollowsTheLastHandlerOfAPartitionThatIsLostOrFenced(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 1000, 8, 0)
		w.cfg.Group, w.cfg.Workers = "billing", 8
		var running atomic.Int64
		hooks := w.noteHooks(func() bool { return running.Load() == 0 })
		w.start(func(context.Context, *kgo.Record) error {
			running.Add(1)
			defer running.Add(-1)
			time.Sleep(300 * time.Millisecond)
			return nil
		})
		pass(100 * time.Millisecond)
		w.src.listener.Lost(w.keys())
		w.src.listener.Assigned(w.keys())
		pass(100 * time.Millisecond)
		_, _, err := w.store.Claim(w.Context(), orders, 0)
		require.NoError(w, err)
		pass(5 * time.Second)
		w.stop()
		assert.Equal(w, []string{"assigned 0", "revoked true", "assigned 0", "revoked true", "assigned 0", "revoked false"}, hooks())
	})
}

func TestAFailedHookEndsTheConsumer(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		w.cfg.Group, w.cfg.Checkpoint.Interval = "billing", -1
		w.cfg.Checkpoint.OnAssigned = func(context.Context, offsetstore.Position) error { return errHandler }
		w.start(quick)
		require.ErrorIs(w, <-w.done, errHandler)
		require.Empty(w, w.offsets(0))

		w.cfg.Checkpoint.OnAssigned = nil
		w.cfg.Checkpoint.OnRevoked = func(context.Context, offsetstore.Position, bool) error { return errHandler }
		for _, end := range []func(){func() { w.src.listener.Revoked(w.keys()) }, func() { w.src.listener.Lost(w.keys()) }, func() { w.cancel() }} {
			w.start(quick)
			pass(time.Second)
			end()
			require.ErrorIs(w, <-w.done, errHandler)
			assert.Zero(w, w.stored(0))
		}
	})
}

func TestAgeIsThatOfTheOldestUnfinishedRecord(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 30, 3, 0)
		for i := range w.src.logs[0] {
			w.src.logs[0][i].Timestamp = time.Now().Add(time.Duration(i-60) * time.Minute)
		}
		age := func() time.Duration { return w.cfg.Checkpoint.Monitor.Stats().Partitions[0].Age }
		w.cfg.Control.SetPaused(true, orders, nil)
		start(at(20, taking(time.Hour), quick))
		pass(time.Minute)
		assert.Equal(w, 61*time.Minute, age())
		w.cfg.Control.SetPaused(false, orders, nil)
		pass(time.Minute)
		assert.Equal(w, 42*time.Minute, age())
		pass(time.Hour)
		assert.Zero(w, age())
		w.stop()
	})
}

func TestMixedTransactionsSpanPartitionsAndSetOnlyThePoisonAside(t *testing.T) {
	inWorld(t, 50, func(w *world) {
		for partition := range int32(50) {
			w.src.fill(partition, 10, 1, 0)
		}
		w.transactions, w.cfg.MixedBatches, w.cfg.BatchSize = true, true, 250
		w.startBatches(whole(quick))
		pass(time.Minute)
		w.stop()
		assert.Equal(w, []int{250, 250}, w.batchSizes())

		for partition := range int32(50) {
			w.src.fill(partition, 10, 1, 0)
		}
		var setAside []int64
		w.cfg.OnFailure = func(_ context.Context, r *kgo.Record, _ error) error {
			setAside = append(setAside, r.Offset)
			return nil
		}
		w.startBatches(whole(at(15, failing, quick)))
		pass(time.Minute)
		w.stop()
		assert.Equal(w, []int64{15}, setAside)
		assert.Equal(w, append(span(0, 15), span(16, 20)...), w.offsets(0))
		for partition := range int32(49) {
			assert.Equal(w, span(0, 20), w.offsets(partition+1))
			assert.EqualValues(w, 20, w.stored(partition))
		}
	})
}

func TestATopicThatIsRecreatedDuringOnAssignedIsNotReadAtTheOldOffset(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		require.NoError(w, w.store.MemoryStore.Commit(w.Context(), offsetstore.Position{Topic: orders, Offset: 5, TopicID: "id"}))
		w.cfg.Checkpoint.Monitor = &checkpoint.Monitor{}
		w.cfg.Checkpoint.OnAssigned = func(context.Context, offsetstore.Position) error {
			w.src.change(func() { w.src.id = "another" })
			time.Sleep(time.Minute)
			return nil
		}
		w.start(quick)
		pass(time.Hour)
		w.cancel()
		assert.ErrorIs(w, <-w.done, checkpoint.ErrTopicRecreated)
		assert.Empty(w, w.offsets(0))
	})
}

package supervisor

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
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

func TestAPauseKeepsNoKeyFromOtherPartitions(t *testing.T) {
	const partitions, keys, wave = 3, 5, 40
	for seed := range uint64(20) {
		inWorld(t, partitions, func(w *world) {
			rng := rand.New(rand.NewPCG(seed, 0))
			w.cfg.Workers, w.cfg.Control, w.cfg.Checkpoint.AtMostOnce, w.cfg.Retry = 4, &Control{}, seed%2 == 1, times(2, 30*time.Millisecond)
			var inUse [keys]sync.Mutex
			var failed sync.Map
			w.start(func(ctx context.Context, r *kgo.Record) error {
				require.True(w, inUse[r.Offset%keys].TryLock(), "seed %d: a key is with two handlers", seed)
				defer inUse[r.Offset%keys].Unlock()
				if _, again := failed.LoadOrStore([2]int64{int64(r.Partition), r.Offset}, true); r.Offset%7 == 0 && !again {
					return errHandler
				}
				return taking(10*time.Millisecond)(ctx, r)
			})
			var total int64
			for range 10 {
				for p := range int32(partitions) {
					w.src.add(p, slices.Repeat([]string{"a", "b", "c", "d", "e"}, wave/keys)...)
				}
				total += wave
				for range 5 {
					pass(time.Duration(rng.IntN(50)) * time.Millisecond)
					w.cfg.Control.SetPaused(rng.IntN(3) > 0, orders, []int32{rng.Int32N(partitions)})
				}
				running := rng.Int32N(partitions)
				w.cfg.Control.SetPaused(false, orders, []int32{running})
				pass(10 * time.Second)
				require.Equal(w, span(0, total), w.offsets(running), "seed %d", seed)
			}
			w.cfg.Control.SetPaused(false, orders, nil)
			pass(time.Minute)
			w.stop()
			for p := range int32(partitions) {
				require.Equal(w, span(0, total), w.offsets(p), "seed %d", seed)
			}
			w.requireInOrder(keys)
		})
	}
}

func TestAPauseKeepsNoKeyWhoseRecordIsToBeReadAgain(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		const total = 1000
		var isDown atomic.Bool
		isDown.Store(true)
		w.src.fill(0, total, 1, 100<<10)
		w.src.latency = time.Second
		w.cfg.Workers, w.cfg.Control, w.cfg.Retry = 2, &Control{}, times(math.MaxInt, time.Second)
		w.start(at(0, downWhile(&isDown, 1), quick))
		pass(5 * time.Minute)
		for isDown.Store(false); len(w.offsets(0)) == 0; {
			pass(time.Millisecond)
		}
		w.cfg.Control.SetPaused(true, orders, []int32{0})
		require.Less(w, len(w.offsets(0)), total)
		w.src.add(1, "0/0")
		pass(5 * time.Minute)
		require.Len(w, w.offsets(1), 1)

		w.cfg.Control.SetPaused(false, orders, nil)
		pass(10 * time.Minute)
		w.stop()
		require.Equal(w, span(0, total), w.offsets(0))
		w.requireInOrder(1)
	})
}

func TestAPausedBacklogMakesNoOtherPartitionReadItsRecordsTwice(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.src.fill(0, 1000, 1, 100<<10)
		w.src.latency = 100 * time.Millisecond
		w.cfg.Workers, w.cfg.Control, w.cfg.Retry = 4, &Control{}, times(math.MaxInt, time.Second)
		w.start(at(0, failing, taking(time.Millisecond)))
		pass(time.Minute)
		w.cfg.Control.SetPaused(true, orders, []int32{0})
		pass(time.Minute)

		before := w.src.fetched.Load()
		w.src.add(1, slices.Repeat([]string{"0/0"}, 10)...)
		pass(time.Minute)
		require.Equal(w, span(0, 10), w.offsets(1))
		require.EqualValues(w, 10, w.src.fetched.Load()-before)
		w.stop()
	})
}

func TestAPauseRepeatsNoHandlerUnderAtMostOnce(t *testing.T) {
	eachWorkerCount(t, 1, func(w *world) {
		w.src.add(0, "k")
		w.cfg.Control, w.cfg.Checkpoint.AtMostOnce = &Control{}, true
		dead := w.collectDead()
		var calls atomic.Int64
		w.start(func(context.Context, *kgo.Record) error {
			calls.Add(1)
			w.cfg.Control.SetPaused(true, orders, nil)
			return errHandler
		})
		pass(time.Minute)
		require.Empty(w, *dead)
		w.cfg.Control.SetPaused(false, orders, nil)
		pass(time.Minute)
		w.stop()
		require.EqualValues(w, 1, calls.Load())
		require.Len(w, *dead, 1)
	})
}

func TestAPauseHoldsRetriesAndABatchThatIsFilling(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 3, 1, 0)
		w.cfg.BatchWait = 5 * time.Second
		w.cfg.Retry = times(math.MaxInt, time.Second)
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

func TestAStopDuringASeekMakesTheLastCommitOrSaysWhyNot(t *testing.T) {
	for _, failure := range []error{errDisk, nil} {
		inWorld(t, 1, func(w *world) {
			w.cfg.Control = &Control{}
			w.cfg.Checkpoint.BeforeCommit = func(context.Context, []offsetstore.Position) error { return nil }
			w.start(quick)
			w.store.fail(errDisk)
			w.src.fill(0, 10, 1, 0)
			pass(time.Second)
			sought := make(chan error, 1)
			go func() { sought <- w.cfg.Control.Seek(context.Background(), keyOf(0), 0) }()
			pass(time.Second)

			began := time.Now()
			w.cancel()
			w.store.fail(failure)
			require.ErrorIs(w, <-w.done, failure)
			require.Less(w, time.Since(began), 6*time.Second)
			require.Error(w, <-sought)
			if failure == nil {
				require.EqualValues(w, 10, w.stored(0))
			}
		})
	}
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

func TestAPauseStopsABatchFromBeingHalvedOrSetAside(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 10, 1, 0)
		w.cfg.OnFailure = func(context.Context, *kgo.Record, error) error { w.Error("a record was set aside"); return nil }
		if w.cfg.Checkpoint.AtMostOnce {
			w.cfg.Retry = times(1, 0) // or no record is tried again
		}
		var calls atomic.Int64
		start(func(context.Context, *kgo.Record) error {
			if calls.Add(1) > 1 {
				return nil
			}
			w.cfg.Control.SetPaused(true, orders, nil)
			return errHandler
		})
		pass(time.Minute)
		require.EqualValues(w, 1, calls.Load())
		w.cfg.Control.SetPaused(false, orders, nil)
		pass(time.Minute)
		w.stop()
		assert.Equal(w, span(0, 10), w.offsets(0))
	})
}

func TestThePartitionsOfABatchGoOnWithoutOneThatIsPaused(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 4, 1, 0)
		w.src.fill(1, 4, 1, 0)
		w.cfg.Key = func(r *kgo.Record) []byte { return []byte{byte(r.Partition)} }
		w.cfg.BatchWait, w.cfg.Retry = time.Second, times(math.MaxInt, time.Second)
		var isUp atomic.Bool
		start(at(2, func(context.Context, *kgo.Record) error { return map[bool]error{false: errHandler}[isUp.Load()] }, quick))
		pass(5500 * time.Millisecond)
		w.cfg.Control.SetPaused(true, orders, []int32{0})
		pass(time.Minute)
		assert.Equal(w, span(0, 4), w.offsets(1))
		isUp.Store(true)
		w.cfg.Control.SetPaused(false, orders, nil)
		pass(time.Minute)
		w.stop()
		assert.Equal(w, span(0, 4), w.offsets(0))
		assert.Equal(w, []int64{4, 4}, []int64{w.stored(0), w.stored(1)})
	})
}

func TestAHookThatHangsInASeekIsUnhealthyAndHoldsBackOnlyItsPartition(t *testing.T) {
	for _, hanging := range []string{"OnRevoked", "OnAssigned"} {
		inWorld(t, 2, func(w *world) {
			w.src.fill(0, 10, 1, 0)
			w.cfg.Control, w.cfg.Checkpoint.Monitor = &Control{}, &checkpoint.Monitor{}
			var seeking atomic.Bool
			hang := func(ctx context.Context, hook string) error {
				if hook == hanging && seeking.Load() {
					<-ctx.Done()
				}
				return nil
			}
			w.cfg.Checkpoint.OnAssigned = func(ctx context.Context, _ offsetstore.Position) error { return hang(ctx, "OnAssigned") }
			w.cfg.Checkpoint.OnRevoked = func(ctx context.Context, _ offsetstore.Position, _ bool) error { return hang(ctx, "OnRevoked") }
			w.start(quick)
			pass(500 * time.Millisecond) // so that its acks are not committed yet
			seeking.Store(true)
			ctx, cancel := context.WithTimeout(w.Context(), 2*time.Second)
			defer cancel()
			require.ErrorIs(w, w.cfg.Control.Seek(ctx, keyOf(0), 3), errMayYetMove)
			w.src.fill(1, 10, 1, 0)
			pass(5 * time.Second)
			assert.EqualValues(w, 10, w.stored(1))
			assert.ErrorContains(w, w.cfg.Checkpoint.Monitor.Healthy(5*time.Second), "a seek waits")
			seeking.Store(false)
			pass(time.Minute)
			w.stop()
		})
	}
}

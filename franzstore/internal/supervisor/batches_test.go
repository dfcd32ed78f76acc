package supervisor

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
)

type batchHandler func(context.Context, []*kgo.Record) error

// startBatches notes the records and sizes of the batches that return nil.
func (w *world) startBatches(handle batchHandler) {
	noting := func(ctx context.Context, batch []*kgo.Record) error {
		var records []kgo.Record
		for _, r := range batch {
			records = append(records, *r)
		}
		if err := handle(ctx, batch); err != nil {
			return err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.sizes = append(w.sizes, len(batch))
		for _, r := range records {
			w.handled[r.Partition] = append(w.handled[r.Partition], r.Offset)
		}
		return nil
	}
	w.batches = true
	if !w.transactions {
		w.run(delivery.Handler{Batch: noting})
		return
	}
	w.run(w.store.inTx(noting))
}

func (w *world) batchSizes() []int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.sizes)
}

// whole fails a batch at the first record that fails.
func whole(handle handler) batchHandler {
	return func(ctx context.Context, batch []*kgo.Record) error {
		for _, r := range batch {
			if err := handle(ctx, r); err != nil {
				return err
			}
		}
		return nil
	}
}

func batchTaking(d time.Duration) batchHandler {
	return func(ctx context.Context, _ []*kgo.Record) error { return taking(d)(ctx, nil) }
}

func eachBatchMode(t *testing.T, partitions int, test func(*world)) {
	for _, mode := range []string{"at least once", "at most once", "transactions"} {
		t.Run(mode, func(t *testing.T) {
			inWorld(t, partitions, func(w *world) {
				w.cfg.Checkpoint.AtMostOnce, w.transactions = mode == "at most once", mode == "transactions"
				test(w)
			})
		})
	}
}

func TestWithABacklogBatchesAreFull(t *testing.T) {
	for _, size := range []int{0, 20 << 10} { // a batch of the large ones is three times the budget
		eachBatchMode(t, 2, func(w *world) {
			w.src.fill(0, 10_000, 1, size)
			w.src.fill(1, 10_003, 1, size)
			w.cfg.BatchSize, w.src.latency = 5000, time.Millisecond
			w.startBatches(batchTaking(time.Second))
			pass(time.Minute)
			w.stop()
			assert.ElementsMatch(w, []int{5000, 5000, 5000, 5000, 3}, w.batchSizes())
			assert.Equal(w, span(0, 10_003), w.handled[1])
			assert.EqualValues(w, 10_003, w.stored(1))
		})
	}
}

func TestABatchWaitsFromItsFirstRecordAndThePositionWaitsForIt(t *testing.T) {
	eachBatchMode(t, 1, func(w *world) {
		w.cfg.BatchSize, w.cfg.BatchWait = 10, 10*time.Second
		w.startBatches(whole(quick))
		pass(time.Minute)
		for range 3 {
			w.src.fill(0, 2, 1, 0)
			pass(3 * time.Second)
		}
		require.Empty(w, w.batchSizes())
		require.Zero(w, w.stored(0))
		pass(time.Second)
		require.Equal(w, []int{6}, w.batchSizes())
		w.src.fill(0, 11, 1, 0)
		pass(time.Second)
		require.Equal(w, []int{6, 10}, w.batchSizes(), "a full batch does not wait")
		w.stop()
		assert.EqualValues(w, 16, w.stored(0))
	})
}

func TestWithoutBatchWaitARecordGoesAtOnce(t *testing.T) {
	eachBatchMode(t, 2, func(w *world) {
		w.startBatches(whole(quick))
		w.src.fill(0, 1, 1, 0)
		pass(0)
		assert.Equal(w, []int{1}, w.batchSizes())
		w.stop()
	})
}

func TestABacklogThatDoesNotComeDelaysOneBatch(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.src.fill(0, 1, 1, 0)
		w.src.fill(1, 1000, 1, 0)
		w.src.paused[keyOf(1)] = true
		w.startBatches(whole(quick))
		pass(time.Second)
		w.src.fill(0, 1, 1, 0)
		pass(0)
		assert.Equal(w, []int{1, 1}, w.batchSizes())
		w.stop()
	})
}

func TestABatchThatIsDueTogetherWithARetryGetsAWorkerOfItsOwn(t *testing.T) {
	for range 500 { // the two timers fire in any order
		inWorld(t, 2, func(w *world) {
			w.cfg.Workers, w.cfg.BatchWait, w.cfg.Retry = 4, time.Second, times(2, time.Second)
			var tries atomic.Int64
			w.src.add(0, "a")
			w.startBatches(whole(at(0, func(ctx context.Context, r *kgo.Record) error {
				if tries.Add(1) > 1 {
					return hanging(ctx, r)
				}
				w.src.add(1, "b")
				return errHandler
			}, quick)))
			pass(3 * time.Second)
			w.stop()
			require.Len(w, w.offsets(1), 1)
		})
	}
}

func TestARevokeGivesBackItsPartOfAHalfFilledBatch(t *testing.T) {
	eachBatchMode(t, 2, func(w *world) {
		w.cfg.Group, w.cfg.BatchWait = "g", time.Minute
		w.src.fill(0, 5, 1, 0)
		w.src.fill(1, 5, 1, 0)
		w.startBatches(whole(quick))
		began := time.Now()
		w.src.listener.Revoked(w.keys()[:1])
		assert.Zero(w, time.Since(began))
		pass(2 * time.Minute)
		w.stop()
		assert.Equal(w, map[int32][]int64{1: span(0, 5)}, w.handled)
		assert.Equal(w, []int64{0, 5}, []int64{w.stored(0), w.stored(1)})
	})
}

func TestABatchCutShortForOnePartitionComesAgainForTheOthers(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.cfg.Group, w.cfg.BatchSize = "g", 10
		w.src.fill(0, 5, 1, 0)
		w.src.fill(1, 5, 1, 0)
		w.startBatches(whole(at(0, hanging, quick)))
		w.src.fill(1, 5, 1, 0)
		w.src.listener.Lost(w.keys()[:1])
		pass(time.Minute)
		w.stop()
		assert.Equal(w, map[int32][]int64{1: span(0, 10)}, w.handled)
		assert.Zero(w, w.stored(0))
		assert.Empty(w, w.logged())
	})
}

func TestAtMostOnceSavesABatchInOneCommitBeforeItsHandler(t *testing.T) {
	inWorld(t, 50, func(w *world) {
		w.cfg.Checkpoint, w.cfg.BatchWait = checkpoint.Config{AtMostOnce: true, Interval: -1}, time.Second
		w.startBatches(whole(func(_ context.Context, r *kgo.Record) error {
			assert.Greater(w, w.stored(r.Partition), r.Offset)
			return nil
		}))
		commits := w.store.commits.Load()
		for p := range int32(50) {
			w.src.fill(p, 2, 1, 0)
		}
		pass(time.Second)
		assert.Equal(w, []int{100}, w.batchSizes())
		assert.Equal(w, commits+1, w.store.commits.Load())
		w.stop()
	})
}

func TestAtMostOnceHoldsABatchBackWhileItCannotBeSaved(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.cfg.Checkpoint.AtMostOnce, w.cfg.BatchWait = true, time.Second
		w.startBatches(whole(quick))
		w.store.fail(errDisk)
		w.src.fill(0, 5, 1, 0)
		w.src.fill(1, 5, 1, 0)
		pass(5 * time.Second)
		require.Empty(w, w.batchSizes())
		w.store.fail(nil)
		pass(time.Minute)
		w.stop()
		assert.Equal(w, map[int32][]int64{0: span(0, 5), 1: span(0, 5)}, w.handled)
	})
}

func TestAtMostOnceNamesABatchThatARevokeCutsShort(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.cfg.Group, w.cfg.Checkpoint.AtMostOnce = "g", true
		w.src.fill(0, 5, 1, 0)
		w.src.fill(1, 7, 1, 0)
		w.startBatches(whole(hanging))
		w.src.listener.Revoked(w.keys()[:1])
		err := <-w.done
		assert.ErrorIs(w, err, checkpoint.ErrRecordsLost)
		assert.ErrorContains(w, err, "orders/1 offsets 0 to 6")
	})
}

func TestARecordThatTheDatabaseRefusesAtCommitIsPoison(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 100, 1, 0)
		dead, applied, last := w.collectDead(), []int64(nil), []int64(nil)
		w.store.refuses = func(int64, int64) bool {
			refused := slices.Contains(last, 20)
			if !refused {
				applied = append(applied, last...)
			}
			last = nil
			return refused
		}
		w.transactions = true
		w.startBatches(whole(func(_ context.Context, r *kgo.Record) error { last = append(last, r.Offset); return nil }))
		w.stop()
		assert.Equal(w, []int64{20}, *dead)
		assert.Equal(w, append(span(0, 20), span(21, 100)...), applied)
	})
}

func TestTransactionsThatAllFailAreUnhealthyAndNoPoison(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		var monitor checkpoint.Monitor
		w.src.fill(0, 100, 1, 0)
		dead := w.collectDead()
		w.transactions, w.cfg.BatchWait, w.cfg.Checkpoint.Monitor = true, 5*time.Second, &monitor
		w.store.refuses = func(int64, int64) bool { return true }
		w.startBatches(whole(quick))
		pass(40 * time.Second)
		for range 10 {
			pass(time.Second)
			require.ErrorIs(w, monitor.Healthy(30*time.Second), errHandler)
		}
		assert.Greater(w, monitor.Stats().Failures, int64(5))
		assert.ErrorIs(w, monitor.Stats().LastError, errHandler)
		assert.ErrorContains(w, <-w.done, "offsets 0 to 99")
		assert.Empty(w, *dead)
	})
}

func TestATransactionThatBeginsAfterAStopCallsNoHandler(t *testing.T) {
	inWorld(t, 4, func(w *world) {
		for p := range int32(4) {
			w.src.fill(p, 1, 1, 0)
		}
		w.store.pool = make(chan struct{}, 1)
		w.transactions, w.cfg.Workers, w.cfg.DrainTimeout = true, 4, time.Minute
		w.startBatches(batchTaking(time.Second))
		w.stop()
		assert.Len(w, w.batchSizes(), 1)
	})
}

func TestRecordsCausesACommitOfBatches(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.cfg.Checkpoint.Interval, w.cfg.Checkpoint.Records, w.cfg.BatchSize = -1, 20, 10
		w.src.fill(0, 30, 1, 0)
		w.startBatches(batchTaking(time.Second))
		pass(time.Minute)
		assert.EqualValues(w, 20, w.stored(0))
		w.stop()
	})
}

func TestAHandlerMayChangeItsBatch(t *testing.T) {
	eachBatchMode(t, 1, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		w.startBatches(func(_ context.Context, batch []*kgo.Record) error {
			for _, r := range batch {
				r.Topic, r.Partition, r.Offset = "copy", 7, 1000 // as producing it does
			}
			clear(batch)
			return nil
		})
		w.stop()
		assert.EqualValues(w, 10, w.stored(0))
	})
}

func TestOnlyThePoisonOfABatchReachesOnFailure(t *testing.T) {
	eachBatchMode(t, 1, func(w *world) {
		w.src.fill(0, 5000, 1, 0)
		w.cfg.BatchSize, w.cfg.Retry = 5000, times(3, time.Second)
		dead := w.collectDead()
		calls, stumbled := 0, false
		w.startBatches(func(ctx context.Context, batch []*kgo.Record) error {
			if calls++; len(batch) == 1 && batch[0].Offset != 3001 && !stumbled {
				stumbled = true // a passing fault, once a good record stands alone
				return errDisk
			}
			return whole(at(3001, failing, quick))(ctx, batch)
		})
		pass(time.Minute)
		w.stop()
		assert.True(w, stumbled)
		assert.Equal(w, []int64{3001}, *dead)
		assert.Equal(w, append(span(0, 3001), span(3002, 5000)...), w.handled[0])
		assert.EqualValues(w, 5000, w.stored(0))
		assert.Less(w, calls, 35)
	})
}

func TestAStopBetweenTriesOfABatchKeepsWhatIsDoneAndGivesBackTheRest(t *testing.T) {
	eachBatchMode(t, 1, func(w *world) {
		w.src.fill(0, 100, 1, 0)
		w.cfg.Retry = times(2, time.Hour)
		dead := w.collectDead()
		w.startBatches(whole(at(20, failing, quick)))
		pass(90 * time.Minute)
		began := time.Now()
		w.stop()
		assert.Zero(w, time.Since(began))
		assert.Empty(w, *dead)
		assert.Equal(w, span(0, 20), w.handled[0])
		assert.EqualValues(w, 20, w.stored(0))
	})
}

func TestAFailedBatchDoesNotPassForOneRecord(t *testing.T) {
	for name, poison := range map[string]handler{
		"error": failing, "panic": func(context.Context, *kgo.Record) error { panic("oh") },
		"Goexit": func(context.Context, *kgo.Record) error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			eachBatchMode(t, 1, func(w *world) {
				w.src.fill(0, 100, 1, 0)
				w.cfg.BatchSize = 16
				w.startBatches(whole(at(20, poison, quick)))
				stored, says := int64(16), "any of them may be the cause"
				if w.cfg.Checkpoint.AtMostOnce {
					stored, says = 32, "will not come again"
				}
				assert.ErrorContains(w, <-w.done, fmt.Sprintf("the batch of offsets 16 to 31 failed, and %s; the stored offset is %d:", says, stored))
				assert.Equal(w, stored, w.stored(0))
			})
		})
	}
	inWorld(t, 2, func(w *world) {
		w.src.fill(0, 3, 1, 0)
		w.src.fill(1, 1, 1, 0)
		w.startBatches(whole(failing))
		err := <-w.done
		assert.ErrorIs(w, err, errHandler)
		assert.ErrorContains(w, err, "orders/0 offsets 0 to 2, stored offset 0")
		assert.ErrorContains(w, err, "orders/1 offsets 0 to 0, stored offset 0")
	})
}

// The model: whatever fails and moves, the store never passes a record that is not
// done, and a partition is never in two calls.
func TestBatchesSurviveRandomFailuresAndRebalances(t *testing.T) {
	const partitions, total = 6, 300
	for seed := range uint64(30) {
		eachBatchMode(t, partitions, func(w *world) {
			var mu sync.Mutex
			rng, busy, done := rand.New(rand.NewPCG(seed, 1)), map[int32]bool{}, map[Key]map[int64]int{}
			roll := func(n int) int { mu.Lock(); defer mu.Unlock(); return rng.IntN(n) }
			for _, key := range w.keys() {
				done[key] = map[int64]int{}
			}
			finish := func(_ context.Context, r *kgo.Record) error {
				mu.Lock()
				defer mu.Unlock()
				done[keyOf(r.Partition)][r.Offset]++
				return nil
			}
			occupy := func(batch []*kgo.Record, now bool) {
				mu.Lock()
				defer mu.Unlock()
				for _, r := range batch {
					assert.NotEqual(w, now, busy[r.Partition], "seed %d", seed)
				}
				for _, r := range batch {
					busy[r.Partition] = now
				}
			}
			w.cfg.Group, w.cfg.Workers, w.cfg.BatchSize, w.cfg.BatchWait = "g", 1+roll(3), 1+roll(40), time.Duration(roll(2))*time.Second
			w.cfg.Retry = times(3, 100*time.Millisecond)
			w.cfg.OnFailure = func(ctx context.Context, r *kgo.Record, _ error) error { return finish(ctx, r) }
			w.startBatches(func(ctx context.Context, batch []*kgo.Record) error {
				occupy(batch, true)
				defer occupy(batch, false)
				time.Sleep(time.Duration(roll(50)) * time.Millisecond)
				if roll(10) == 0 || slices.ContainsFunc(batch, func(r *kgo.Record) bool { return r.Offset%97 == 50 }) {
					return errHandler
				}
				return whole(finish)(ctx, batch)
			})
			for range total / 10 {
				for p := range int32(partitions) {
					w.src.fill(p, 10, 1, 0)
				}
				pass(time.Duration(roll(500)) * time.Millisecond)
				moved := w.keys()[roll(partitions):]
				w.src.listener.Revoked(moved)
				for _, key := range moved {
					require.EqualValues(w, len(done[key]), w.stored(key.Partition), "seed %d", seed)
				}
				w.src.listener.Assigned(moved)
			}
			pass(10 * time.Minute)
			w.stop()
			for key, counts := range done {
				require.EqualValues(w, total, w.stored(key.Partition))
				for offset := range int64(total) {
					require.Equal(w, 1, counts[offset], "seed %d, %v, offset %d", seed, key, offset)
				}
			}
		})
	}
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
		dead := w.collectDead()
		w.startBatches(whole(at(15, failing, quick)))
		pass(time.Minute)
		w.stop()
		assert.Equal(w, []int64{15}, *dead)
		assert.Equal(w, append(span(0, 15), span(16, 20)...), w.offsets(0))
		for partition := range int32(49) {
			assert.Equal(w, span(0, 20), w.offsets(partition+1))
			assert.EqualValues(w, 20, w.stored(partition))
		}
	})
}

package supervisor

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
)

func TestKeysKeepTheirOrderAndNoWorkerWaitsForOne(t *testing.T) {
	for _, keys := range []int{20, 1000} {
		inWorld(t, 1, func(w *world) {
			const total, workers = 4000, 16
			w.src.fill(0, total, keys, 0)
			rng, naps, all := rand.New(rand.NewPCG(1, 2)), make([]time.Duration, total), time.Duration(0)
			for i := range naps {
				naps[i] = time.Duration(rng.Int64N(int64(5 * time.Millisecond)))
				all += naps[i]
			}
			w.cfg.Workers = workers
			w.start(func(_ context.Context, r *kgo.Record) error {
				time.Sleep(naps[r.Offset])
				return nil
			})
			pass(all / workers * 110 / 100)
			require.Equal(w, span(0, total), w.offsets(0))
			w.stop()
			w.requireInOrder(int64(keys))
			assert.EqualValues(w, total, w.stored(0))
		})
	}
}

func TestOneKeyIsNeverWithTwoHandlersEvenFromTwoPartitions(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		for p := range int32(2) {
			w.src.fill(p, 50, 1, 0)
			for i := range w.src.logs[p] {
				w.src.logs[p][i].Key = []byte("same")
			}
		}
		w.cfg.Workers = 8
		var key sync.Mutex
		w.start(func(context.Context, *kgo.Record) error {
			if !key.TryLock() {
				return errHandler
			}
			defer key.Unlock()
			time.Sleep(time.Millisecond)
			return nil
		})
		pass(time.Second)
		w.stop()
		assert.EqualValues(w, 100, w.stored(0)+w.stored(1))
	})
}

func TestAHandlerThatDoesNotReturnIsNamedAndBoundsItsPartition(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.src.fill(0, 3000, 3000, 0)
		w.src.fill(1, 3000, 3000, 0)
		w.cfg.Workers, w.cfg.Checkpoint.MaxInFlight = 8, 1000
		w.store.dropsProgress = true
		w.start(at(7, hanging, quick))
		pass(warnAfter - time.Second)
		assert.Empty(w, w.logged())
		pass(3 * time.Second)
		assert.Contains(w, w.logged(), "partition 0, offset 7")
		assert.Equal(w, append(span(0, 7), span(8, 1007)...), w.offsets(0))
		assert.EqualValues(w, 3000, w.stored(1))
		w.stop()
		assert.EqualValues(w, 7, w.stored(0))
	})
}

func TestABacklogIsFetchedOnlyAsFastAsItIsHandled(t *testing.T) {
	const size = 10 << 10
	for name, c := range map[string]struct{ workers, keys, held int }{
		"one worker": {1, 1000, 0}, "many keys": {8, 1000, 0}, "idle workers": {1000, 1, holdRoom + asideRoom/2},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 200, func(w *world) {
				for p := range int32(200) {
					w.src.fill(p, 200, c.keys, size)
				}
				w.cfg.Workers = c.workers
				w.start(taking(50 * time.Millisecond))
				for second := range 10 {
					pass(time.Second)
					waiting := int(w.src.fetched.Load())
					for p := range int32(200) {
						waiting -= len(w.offsets(p))
					}
					refetched := second / 5 * asideRoom // for the partitions that would have no turn
					require.Less(w, waiting*size, fetchRoom+asideRoom+c.held+refetched+2<<20)
				}
				w.stop()
			})
		})
	}
}

func TestPartitionsThatAreStuckDoNotStarveTheOthers(t *testing.T) {
	inWorld(t, 6, func(w *world) {
		const stuck, total, size = 5, 1000, 100 << 10 // each holds more than the budget
		for p := range int32(stuck) {
			w.src.fill(p, total, 1, size)
		}
		w.cfg.Workers = stuck + 1
		release := make(chan struct{})
		w.start(func(_ context.Context, r *kgo.Record) error {
			if r.Partition < stuck {
				<-release
			}
			return nil
		})
		pass(time.Minute)
		w.src.fill(stuck, total, 1, size)
		pass(2 * time.Second)
		assert.EqualValues(w, total, w.stored(stuck))

		close(release)
		pass(2 * time.Second)
		for p := range int32(stuck) {
			assert.Equal(w, span(0, total), w.offsets(p))
		}
		w.stop()
	})
}

func TestOneStuckRecordDoesNotPauseItsPartitionForGood(t *testing.T) {
	for _, size := range []int{100, 4 << 20} {
		inWorld(t, 2, func(w *world) {
			w.cfg.Workers = 8
			w.src.fill(0, 1, 1, size)
			w.start(at(0, hanging, taking(50*time.Millisecond)))
			w.src.fill(1, 1000, 1, 100<<10) // one key, so it fills the budget while workers idle
			pass(time.Minute)
			require.Len(w, w.offsets(1), 1000)
			w.src.fill(0, 99, 100, 100)
			pass(2 * time.Second)
			assert.Equal(w, span(1, 100), w.offsets(0))
			w.stop()
		})
	}
}

func TestAddedPartitionsKeepTheirRecordsThroughAnInterruptedStart(t *testing.T) {
	inWorld(t, 4, func(w *world) {
		w.cfg.Group, w.cfg.Checkpoint.OnMissing = "g", checkpoint.Latest
		for p := range int32(4) {
			w.src.fill(p, 100, 1, 0)
		}
		require.NoError(w, w.store.Save(orders, 0, 100))
		require.NoError(w, w.store.Save(orders, 1, 100))
		w.src.silent = map[int32]bool{2: true}
		w.start(quick)
		pass(time.Minute)
		w.stop()

		w.src.silent = nil
		w.start(quick)
		pass(time.Minute)
		assert.Empty(w, append(w.offsets(0), w.offsets(1)...))
		assert.Equal(w, span(0, 100), w.offsets(2))
		assert.Equal(w, span(0, 100), w.offsets(3))
		w.stop()
	})
}

func TestACommitThatIsGivenUpIsAnErrorAlsoAfterAStop(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.cfg.Checkpoint.Interval = -1
		w.src.fill(0, 100, 1, 0)
		w.start(quick)
		w.store.fail(errDisk)
		w.src.change(func() { w.src.logs[0] = w.src.logs[0][:50] }) // the fetch fails, and the run ends
		pass(time.Second)
		w.cancel()
		assert.ErrorIs(w, <-w.done, errDisk)
	})
}

func TestARevokeIsOneCommitAndLeavesNoHoles(t *testing.T) {
	for _, atMostOnce := range []bool{false, true} {
		t.Run(fmt.Sprint("at most once ", atMostOnce), func(t *testing.T) {
			eachWorkerCount(t, 200, func(w *world) {
				for p := range int32(200) {
					w.src.fill(p, 20, 3, 0)
				}
				w.cfg.Group, w.cfg.Checkpoint.AtMostOnce, w.cfg.Checkpoint.Interval = "g", atMostOnce, -1
				w.start(taking(10 * time.Millisecond))
				pass(505 * time.Millisecond)
				commits := w.store.commits.Load()
				w.src.listener.Revoked(w.keys())
				assert.Equal(w, commits+1, w.store.commits.Load())
				handled := 0
				for p := range int32(200) {
					require.Equal(w, span(0, w.stored(p)), w.offsets(p))
					handled += len(w.offsets(p))
				}
				assert.True(w, 0 < handled && handled < 4000, "the revoke did not come amid the records")
				w.stop()
			})
		})
	}
}

// startAtMostOnce returns with 100 records saved ahead, of which 10 are handled.
func (w *world) startAtMostOnce() {
	w.src.fill(0, 100, 1, 0)
	w.cfg.Group, w.cfg.Checkpoint.AtMostOnce = "g", true
	w.start(taking(time.Second))
	pass(9500 * time.Millisecond)
	require.EqualValues(w, 100, w.stored(0))
}

func TestAtMostOnceRunsNoHandlerWithoutASave(t *testing.T) {
	eachWorkerCount(t, 1, func(w *world) {
		w.cfg.Checkpoint.AtMostOnce = true
		w.start(quick)
		w.store.fail(errDisk)
		w.src.fill(0, 10, 1, 0)
		require.ErrorIs(w, <-w.done, errDisk)
		assert.Empty(w, w.offsets(0))
		assert.Zero(w, w.stored(0))
	})
}

func TestARevokeTriesItsCommitAgain(t *testing.T) {
	eachWorkerCount(t, 1, func(w *world) {
		w.startAtMostOnce()
		w.store.fail(errDisk)
		time.AfterFunc(20*time.Second, func() { w.store.fail(nil) })
		w.src.listener.Revoked(w.keys())
		assert.EqualValues(w, 10, w.stored(0))
		w.stop()
	})
}

func TestALossThatCannotBeAvoidedIsAnErrorWithItsOffsets(t *testing.T) {
	for name, happen := range map[string]func(*world){
		"the store fails at a revoke": func(w *world) { w.store.fail(errDisk); w.src.listener.Revoked(w.keys()) },
		"the store fails at a stop":   func(w *world) { w.store.fail(errDisk); w.cancel() },
		"another member has claimed": func(w *world) {
			_, _, _ = w.store.Claim(w.Context(), orders, 0)
			w.src.listener.Revoked(w.keys())
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachWorkerCount(t, 1, func(w *world) {
				w.startAtMostOnce()
				happen(w)
				err := <-w.done
				assert.ErrorIs(w, err, checkpoint.ErrRecordsLost)
				assert.ErrorContains(w, err, "offsets 10 to 99")
				assert.Equal(w, span(0, 10), w.offsets(0))
			})
		})
	}
}

func TestRecordsLostBehindAHandlerThatDoesNotReturnAreNamed(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 2, 0)
		w.cfg.Workers, w.cfg.Checkpoint.AtMostOnce = 4, true
		w.start(at(2, hanging, quick))
		w.cancel()
		err := <-w.done
		assert.ErrorIs(w, err, checkpoint.ErrRecordsLost)
		assert.ErrorContains(w, err, "3 of those from offset 4 to 8")
	})
}

func TestALostPartitionFinishesWhatItHasSavedAhead(t *testing.T) {
	eachWorkerCount(t, 1, func(w *world) {
		w.startAtMostOnce()
		_, _, _ = w.store.Claim(w.Context(), orders, 0)
		w.src.listener.Lost(w.keys())
		assert.Equal(w, span(0, 100), w.offsets(0))
		w.stop()
	})
}

func TestALostPartitionStopsItsHandlersAndWritesNothing(t *testing.T) {
	eachWorkerCount(t, 1, func(w *world) {
		w.src.fill(0, 100, 1, 0)
		w.cfg.Group, w.cfg.Checkpoint.Interval = "g", -1
		w.start(at(10, hanging, quick))
		began := time.Now()
		w.src.listener.Lost(w.keys())
		assert.Zero(w, time.Since(began))
		w.stop()
		assert.Zero(w, w.stored(0))
	})
}

func TestARevokeWaitsForAHandlerOnlyForTheGrace(t *testing.T) {
	eachWorkerCount(t, 1, func(w *world) {
		w.src.fill(0, 100, 1, 0)
		w.cfg.Group = "g"
		w.start(at(10, hanging, quick))
		began := time.Now()
		w.src.listener.Revoked(w.keys())
		assert.Equal(w, delivery.Grace, time.Since(began))
		assert.EqualValues(w, 10, w.stored(0))
		w.stop()
	})
}

func TestAFailureStopsItsKeyAndThePositionReachesIt(t *testing.T) {
	eachWorkerCount(t, 1, func(w *world) {
		w.src.fill(0, 100, 5, 0)
		w.start(at(21, failing, func(ctx context.Context, r *kgo.Record) error {
			if r.Offset%5 == 0 {
				return taking(100*time.Millisecond)(ctx, r)
			}
			return nil
		}))
		require.ErrorIs(w, <-w.done, errHandler)
		assert.EqualValues(w, 21, w.stored(0))
		assert.NotContains(w, w.offsets(0), int64(26))
	})
}

func TestABrokenStoreEndsTheLoop(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.start(quick)
		w.store.fail(offsetstore.ErrBroken)
		w.src.fill(0, 1, 1, 0)
		assert.ErrorIs(w, <-w.done, offsetstore.ErrBroken)
	})
}

func TestAMemberReadsOnlyItsOwnPositionsAndNoticesAChange(t *testing.T) {
	inWorld(t, 1000, func(w *world) {
		w.src.fill(3, 10, 1, 0)
		w.cfg.Group = "g"
		w.start(quick)
		pass(2 * time.Second)
		w.src.listener.Revoked(w.keys()[5:])
		pass(time.Minute)
		gets, lists := w.store.gets.Load(), w.store.lists.Load()
		pass(10 * time.Second)
		assert.Equal(w, gets+50, w.store.gets.Load())
		assert.Equal(w, lists, w.store.lists.Load())

		require.NoError(w, w.store.Save(orders, 3, 8))
		pass(3 * time.Second)
		assert.Equal(w, []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 9}, w.offsets(3))
		w.stop()
	})
}

func TestAFencedMemberClaimsAgainOnlyOnceItIsConfirmed(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.cfg.Group = "g"
		w.start(quick)
		w.src.change(func() { w.src.outsider = true })
		_, token, _ := w.store.Claim(w.Context(), orders, 0)
		w.src.fill(0, 5, 1, 0)
		pass(time.Minute)
		assert.Equal(w, token, w.store.token(keyOf(0)))
		w.src.change(func() { w.src.outsider = false })
		pass(5 * time.Second)
		assert.EqualValues(w, 5, w.stored(0))
		w.stop()
	})
}

func TestACutIsNoticedWhileRunningOnAStoreWithoutEpochs(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 40, 1, 0)
		w.cfg.Group = "g"
		w.start(quick)
		w.src.listener.Revoked(w.keys())
		w.src.change(func() { w.src.logs[0], w.src.epoch = w.src.logs[0][:30], 1 })
		w.src.fill(0, 25, 1, 0)
		w.src.listener.Assigned(w.keys())
		err := <-w.done
		assert.ErrorIs(w, err, checkpoint.ErrOutOfRange)
		assert.ErrorContains(w, err, "cut at offset 30")
		assert.Equal(w, span(0, 40), w.offsets(0))
	})
}

func TestTransactionsAloneMoveThePosition(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.src.fill(0, 600, 1, 0)
		w.src.fill(1, 600, 1, 0)
		w.cfg.Workers = 2
		var reported []int64
		w.cfg.Checkpoint.OnCommit = func(positions []offsetstore.Position, _ error) {
			if i := slices.IndexFunc(positions, func(p offsetstore.Position) bool { return p.Partition == 1 }); i >= 0 {
				reported = append(reported, positions[i].Offset)
			}
		}
		w.run(w.store.inTx(func(ctx context.Context, batch []*kgo.Record) error {
			if batch[0].Partition == 0 && batch[0].Offset > 0 {
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		}))
		pass(time.Minute)
		assert.EqualValues(w, 600, w.stored(1))
		w.stop()
		assert.EqualValues(w, 256, w.stored(0))
		assert.Equal(w, []int64{0, 256, 512, 600}, reported)
	})
}

func TestARecordCarriesItsHighWatermarkAndKeepsItsContext(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		type trace struct{}
		w.src.fill(0, 3, 1, 0)
		w.src.logs[0][1].Context = context.WithValue(w.Context(), trace{}, true)
		w.start(func(_ context.Context, r *kgo.Record) error {
			assert.EqualValues(w, 3, feed.HighWatermark(r))
			assert.Equal(w, r.Offset == 1, r.Context.Value(trace{}) != nil)
			return nil
		})
		w.stop()
		assert.Len(w, w.offsets(0), 3)
		assert.EqualValues(w, -1, feed.HighWatermark(&kgo.Record{}))
	})
}

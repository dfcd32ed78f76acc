package supervisor

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
)

// skip marks a record of partition 0, as the command does.
func (w *world) skip(offset int64, skipped bool) {
	c, err := checkpoint.New(w.store, checkpoint.Config{})
	require.NoError(w, err)
	p, err := c.Assign(w.Context(), orders, 0, nil)
	require.NoError(w, err)
	require.NoError(w, p.SetSkipped(w.Context(), offset, skipped))
	require.NoError(w, c.Close(w.Context()))
}

// requireInOrder checks each of partition 0's keys, which repeat after so many.
func (w *world) requireInOrder(keys int64) {
	newest := map[int64]int64{}
	for _, offset := range w.handled[0] {
		require.GreaterOrEqual(w, offset, newest[offset%keys])
		newest[offset%keys] = offset + 1
	}
}

// downWhile fails the records of one key in so many, and no others.
func downWhile(isDown *atomic.Bool, keys int64) handler {
	return func(_ context.Context, r *kgo.Record) error {
		if r.Offset%keys == 0 && isDown.Load() {
			return errHandler
		}
		return nil
	}
}

func TestStopsAndRebalancesRepeatNothingBehindABusyKey(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const total, keys = 20_000, 100
		w.src.fill(0, total, keys, 0)
		w.cfg.Workers, w.cfg.Group = 16, "billing"
		for w.store.commits.Load() == 0 || w.stored(0) < total {
			w.start(func(ctx context.Context, r *kgo.Record) error {
				return taking(time.Millisecond*time.Duration(1+max(0, 100-100*(r.Offset%keys))))(ctx, r)
			})
			pass(1100 * time.Millisecond)
			began := time.Now()
			w.src.listener.Revoked(w.keys())
			assert.Less(w, time.Since(began), time.Second)
			w.src.listener.Assigned(w.keys())
			pass(1100 * time.Millisecond)
			w.stop()
		}
		require.Equal(w, span(0, total), w.offsets(0))
		w.requireInOrder(keys)
	})
}

func TestAKeyThatIsDownHoldsBackOnlyItself(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const total, keys = 300_000, 1000
		var isDown atomic.Bool
		var monitor checkpoint.Monitor
		isDown.Store(true)
		w.src.fill(0, total, keys, 0)
		w.cfg.Workers, w.cfg.Retry, w.cfg.Checkpoint.Monitor = 8, times(math.MaxInt, time.Second), &monitor
		for range 2 {
			w.start(downWhile(&isDown, keys))
			pass(3 * time.Second)
			require.Equal(w, total-total/keys, len(w.offsets(0)))
			assert.EqualValues(w, total-total/keys, monitor.Stats().Partitions[0].FinishedAhead)
			w.stop()
		}
		isDown.Store(false)
		w.cfg.Workers = 1
		w.start(quick)
		w.stop()
		require.True(w, slices.Equal(span(0, total), w.offsets(0)))
		require.EqualValues(w, total, w.stored(0))
	})
}

func TestTheRecordsBehindAKeyThatIsDownAreReadASecondTime(t *testing.T) {
	const total, keys, size = 6000, 2, 100 << 10 // one key has 300 MiB
	isCompacted := func(offset int64) bool { return offset > 5000 && offset%4 == 0 }
	for name, meanwhile := range map[string]func(*world, []int64) []int64{
		"as they were": func(_ *world, all []int64) []int64 { return all },
		"compacted": func(w *world, all []int64) []int64 {
			w.src.compacted = isCompacted
			return slices.DeleteFunc(all, isCompacted)
		},
		"replaced after a cut": func(w *world, all []int64) []int64 {
			for i := 5000; i < total; i++ {
				if w.src.logs[0][i].LeaderEpoch++; i%keys == 1 {
					all = append(all, int64(i))
				}
			}
			return slices.Sorted(slices.Values(all))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(w *world) {
				var isDown atomic.Bool
				isDown.Store(true)
				w.src.fill(0, total, keys, size)
				w.fetcher, w.cfg.Workers, w.cfg.Retry = &pollSource{fakeSource: w.src}, 4, times(math.MaxInt, time.Second)
				heap := liveHeap()
				w.start(downWhile(&isDown, keys))
				pass(10 * time.Second)
				require.Len(w, w.offsets(0), total/keys)
				assert.Less(w, liveHeap()-heap, holdRoom)

				var want []int64
				w.src.change(func() { want = meanwhile(w, span(0, total)) })
				isDown.Store(false)
				pass(10 * time.Second)
				w.stop()
				require.Equal(w, want, w.offsets(0))
				require.EqualValues(w, total, w.stored(0))
				if len(want) <= total {
					w.requireInOrder(keys)
					assert.Less(w, w.src.fetched.Load(), int64(3*total))
				}
			})
		})
	}
}

// failingSource ends partition 0's next fetch with an error, once that is due.
type failingSource struct {
	*fakeSource
	isDue atomic.Bool
}

func (f *failingSource) Poll(ctx context.Context) []Fetch {
	fetches := f.fakeSource.Poll(ctx)
	if len(fetches) > 0 && f.isDue.Swap(false) {
		fetches = append(fetches, Fetch{Key: keyOf(0), Err: errDisk})
	}
	return fetches
}

func TestAFetchThatFailsBeforeASecondReadingIsTriedAgain(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const behindOneKey, later = 1000, 2000
		var isDown atomic.Bool
		isDown.Store(true)
		src := &failingSource{fakeSource: w.src}
		w.src.fill(0, behindOneKey, 1, 100<<10)
		w.fetcher, w.cfg.Workers, w.cfg.Retry = src, 2, times(math.MaxInt, time.Second)
		w.start(at(0, downWhile(&isDown, 1), taking(10*time.Millisecond)))
		pass(10 * time.Second)
		isDown.Store(false)
		src.isDue.Store(true)
		w.src.fill(0, later, math.MaxInt, 0)
		pass(2 * time.Minute)
		w.stop()
		assert.EqualValues(w, behindOneKey+later, w.stored(0))
		assert.Equal(w, behindOneKey+later, len(w.offsets(0)))
	})
}

// foreignContext is a context of another package's making. Its children end one by one, in no order.
type foreignContext struct{ context.Context }

func (foreignContext) Value(any) any { return nil }

func TestNoRecordPassesOneThatAStopHasCutShort(t *testing.T) {
	for _, workers := range []int{1, 8} {
		for range 200 {
			inWorld(t, 1, func(w *world) {
				w.src.fill(0, 10, 1, 0)
				w.cfg.Workers, w.cfg.Checkpoint.MaxInFlight = workers, 2
				ctx, cancel := context.WithCancel(w.Context())
				time.AfterFunc(time.Minute, cancel)
				require.NoError(w, Run(foreignContext{ctx}, w.store, w.cfg, w.src, delivery.Handler{Record: w.noting(at(0, hanging, quick))}))
				require.Empty(w, w.offsets(0))
			})
		}
	}
}

func TestAStopWhileAWorkerLooksForAJobKeepsEachKeysOrder(t *testing.T) {
	const between = 256 // as many as a worker takes from the feed before it looks at the jobs that wait
	for _, maxInFlight := range []int{0, between + 1} {
		inWorld(t, 2, func(w *world) {
			w.cfg.Workers, w.cfg.Checkpoint.MaxInFlight = 2, maxInFlight
			w.cfg.Key = func(r *kgo.Record) []byte {
				if r.Offset == between/2 {
					w.cancel()
				}
				return r.Key
			}
			w.src.add(0, "a", "a")
			w.start(at(0, taking(time.Minute), at(2+between, quick, hanging)))
			w.src.add(1, "b")
			pass(time.Second)
			w.src.add(0, append(slices.Repeat([]string{"b"}, between), "a")...)
			require.NoError(w, <-w.done)
			require.Equal(w, []int64{0}, w.offsets(0))
		})
	}
}

func TestKeyChoosesWhatKeepsItsOrder(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 100, 1, 0)
		w.cfg.Workers = 8
		w.cfg.Key = func(r *kgo.Record) []byte { return [][]byte{{0}, {1}, nil}[r.Offset%3] }
		w.start(at(0, hanging, at(2, hanging, quick)))
		require.Equal(w, slices.DeleteFunc(span(0, 100), func(offset int64) bool { return offset%3 == 0 || offset == 2 }), w.offsets(0))
		w.stop()

		w.cfg.Key = func(*kgo.Record) []byte { panic("no key") }
		w.start(quick)
		require.ErrorContains(w, <-w.done, "offset 0: the handler panicked: no key")
	})
}

func TestEveryModePassesOverASkippedRecordAndNoOther(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		w.src.fill(0, 1000, 7, 0)
		w.cfg.StopAtEnd = true
		skipped := []int64{0, 500, 999}
		for _, offset := range append(skipped, 600) {
			w.skip(offset, true)
		}
		w.skip(600, false)
		start(quick)
		require.NoError(w, <-w.done)
		require.Equal(w, slices.DeleteFunc(span(0, 1000), func(offset int64) bool { return slices.Contains(skipped, offset) }), w.offsets(0))
		require.EqualValues(w, 1000, w.stored(0))
	})
}

func TestAMemberThatIsStuckOnARecordNoticesItsSkip(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 100, 1, 0)
		w.cfg.Group, w.cfg.Retry = "billing", times(math.MaxInt, time.Second)
		w.start(at(20, failing, quick))
		pass(5 * time.Second)
		w.skip(20, true)
		pass(5 * time.Second)
		require.Equal(w, append(span(0, 20), span(21, 100)...), w.offsets(0))
		w.stop()
	})
}

func TestRecordsThatFailAfterTheirSecondReadingStayInTheBudget(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const keys = 1500
		var upTo atomic.Int64
		w.src.fill(0, keys, keys, 10)
		w.src.fill(0, keys, keys, 200<<10)
		w.fetcher, w.cfg.Workers, w.cfg.Retry = &pollSource{fakeSource: w.src}, 4, times(math.MaxInt, 20*time.Second)
		heap := liveHeap()
		w.start(func(_ context.Context, r *kgo.Record) error {
			if r.Offset >= upTo.Load() {
				return errHandler
			}
			return nil
		})
		pass(15 * time.Second)
		upTo.Store(keys)
		pass(20 * time.Second)
		assert.Less(w, liveHeap()-heap, fetchRoom+asideRoom+holdRoom)
		upTo.Store(2 * keys)
		pass(time.Minute)
		w.stop()
		require.Equal(w, span(0, 2*keys), w.offsets(0))
	})
}

func TestAMarkFarAheadOutlastsAProgressThatFillsUp(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const total, keys, skipped = 260_000, 4, 250_001
		var isDown atomic.Bool
		w.src.fill(0, total, keys, 0)
		w.skip(skipped, true)
		w.cfg.Workers, w.cfg.Retry = 4, times(math.MaxInt, time.Minute)
		for _, down := range []bool{true, false} {
			isDown.Store(down)
			w.start(downWhile(&isDown, keys))
			pass(5 * time.Second)
			w.stop()
		}
		require.True(w, slices.Equal(append(span(0, skipped), span(skipped+1, total)...), w.offsets(0)))
	})
}

package supervisor

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
)

// archive is a sink that overwrites by name.
type archive struct {
	mu    sync.Mutex
	files map[string][]int64
	calls []string // each with its name and offsets
}

// writing has the batches that handle does not refuse stored, also if then is a failure.
func (a *archive) writing(handle handler, then func() error) batchHandler {
	return func(ctx context.Context, batch []*kgo.Record) error {
		var offsets []int64
		for _, r := range batch {
			offsets = append(offsets, int64(r.Partition)<<32+r.Offset)
		}
		err := whole(handle)(ctx, batch)
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.calls = append(a.calls, fmt.Sprint(delivery.BatchID(ctx), offsets)); err != nil {
			return err
		}
		if a.files == nil {
			a.files = map[string][]int64{}
		}
		a.files[delivery.BatchID(ctx)] = offsets
		return then()
	}
}

func (a *archive) contents() []int64 {
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(a.files))...)))
}

func succeed() error { return nil }

func TestAStableBatchComesAgainTheSameWhateverTheSettings(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		var a archive
		rng := rand.New(rand.NewPCG(1, 2))
		w.cfg.StableBatches = true
		for life := range 30 {
			w.src.fill(0, 100, 1, 10)
			w.src.fill(1, 100, 1, 10)
			w.cfg.BatchSize, w.cfg.BatchBytes, w.cfg.Workers, w.cfg.StopAtEnd = 1+rng.IntN(90), 300*rng.IntN(3), 1+rng.IntN(2), life == 29
			w.startBatches(a.writing(quick, func() error {
				if !w.cfg.StopAtEnd && rng.IntN(3) == 0 {
					return errHandler // as a crash after the write
				}
				return nil
			}))
			w.cancel()
			<-w.done
		}
		require.Equal(w, append(span(0, 3000), span(1<<32, 1<<32+3000)...), a.contents())
		distinct := slices.Compact(slices.Sorted(slices.Values(a.calls)))
		require.Less(w, len(distinct), len(a.calls))
		require.Len(w, distinct, len(a.files), "a name always has the same records")
	})
}

func TestAStableBatchKeepsItsNameAndEndWhenRecordsAreGone(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		var a archive
		w.src.fill(0, 9, 1, 0)
		w.cfg.StableBatches, w.cfg.BatchSize, w.cfg.StopAtEnd = true, 6, true
		w.startBatches(a.writing(failing, succeed))
		require.ErrorIs(w, <-w.done, errHandler)
		w.src.compacted = func(offset int64) bool { return offset == 0 || offset == 5 }
		w.skip(2, true)
		w.startBatches(a.writing(quick, succeed))
		require.NoError(w, <-w.done)
		const name = "orders-id-0-000000000000000000"
		require.Equal(w, []string{name + "0[0 1 2 3 4 5]", name + "0[1 3 4]", name + "6[6 7 8]"}, a.calls)
	})
}

func TestThePartsOfAStableBatchAreStableToo(t *testing.T) {
	for crashAt := range 6 {
		inWorld(t, 1, func(w *world) {
			var a archive
			w.src.fill(0, 40, 1, 0)
			w.cfg.StableBatches, w.cfg.StopAtEnd = true, true
			w.cfg.OnFailure = func(context.Context, *kgo.Record, error) error { return nil }
			writes := 0
			handle := a.writing(at(25, failing, quick), func() error {
				if writes++; writes == crashAt {
					panic("a crash after the write")
				}
				return nil
			})
			for w.startBatches(handle); <-w.done != nil; w.startBatches(handle) {
				w.cfg.BatchSize = 3
			}
			require.Equal(w, append(span(0, 25), span(26, 40)...), a.contents())
		})
	}
}

func TestWithABacklogAStableBatchCostsOneWrite(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 1000, 1, 0)
		w.cfg.StableBatches, w.cfg.BatchSize, w.cfg.StopAtEnd = true, 10, true
		w.startBatches(whole(quick))
		require.NoError(w, <-w.done)
		require.EqualValues(w, 1+100+1, w.store.commits.Load(), "with the start and the last success")
	})
}

func TestNoStableBatchRunsUnlessItsEndIsStored(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.cfg.StableBatches = true
		w.startBatches(whole(quick))
		w.store.fail(errDisk)
		w.src.fill(0, 10, 1, 0)
		pass(5 * time.Second)
		w.store.dropsProgress = true
		w.store.fail(nil)
		require.ErrorIs(w, <-w.done, offsetstore.ErrInvalid)
		require.Empty(w, w.batchSizes())
	})
}

func TestBatchBytesEndsABatchAndOneRecordAlwaysFits(t *testing.T) {
	eachBatchMode(t, 1, func(w *world) {
		const key = len("0/0")
		w.src.fill(0, 7, 1, 100-key)
		w.src.fill(0, 2, 1, 5000)
		w.src.fill(0, 3, 1, 100-key)
		w.cfg.BatchBytes, w.cfg.BatchWait = 300, time.Hour
		w.startBatches(whole(quick))
		require.Equal(w, []int{3, 3, 1, 1, 1, 3}, w.batchSizes())
		w.stop()
	})
}

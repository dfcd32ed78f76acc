package supervisor

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// pollSource gives each poll's values one buffer, as the client does, and knows which are alive.
type pollSource struct {
	*fakeSource
	buffers []weak.Pointer[byte]
}

func (s *pollSource) Poll(ctx context.Context) []Fetch {
	fetches := s.fakeSource.Poll(ctx)
	for _, fetch := range fetches {
		size := len(fetch.Records[0].Value)
		buffer := make([]byte, size*len(fetch.Records))
		for i, r := range fetch.Records {
			r.Value = buffer[i*size:][:size]
		}
		s.change(func() { s.buffers = append(s.buffers, weak.Make(&buffer[0])) })
	}
	return fetches
}

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc + stats.StackInuse)
}

func TestAnOutageOfTheSinkStaysInTheBudgetAndLosesNothing(t *testing.T) {
	const partitions, each, size = 100, 600, 8 << 10 // four times the budget
	eachMode(t, partitions, func(w *world, start func(handler)) {
		for p := range int32(partitions) {
			w.src.fill(p, each, each, size)
		}
		w.fetcher = &pollSource{fakeSource: w.src}
		w.cfg.Retry, w.cfg.BatchSize = times(math.MaxInt, time.Minute), 500
		var isUp atomic.Bool
		heap, goroutines := liveHeap(), runtime.NumGoroutine()
		start(func(_ context.Context, r *kgo.Record) error {
			if isUp.Load() || r.Partition == partitions-1 {
				return nil
			}
			return errHandler
		})
		pass(30 * time.Second)
		assert.Less(w, liveHeap()-heap, fetchRoom+asideRoom*3/2+holdRoom+10<<20)
		assert.Less(w, runtime.NumGoroutine()-goroutines, partitions+30)
		if !w.batches || w.transactions {
			assert.Len(w, w.offsets(partitions-1), each, "a partition whose sink is up goes on")
		}

		isUp.Store(true)
		pass(2 * time.Minute)
		w.stop()
		for p := range int32(partitions) {
			require.Equal(w, span(0, each), w.offsets(p))
		}
	})
}

func TestARecordThatWaitsOrIsSlowKeepsNoPollAlive(t *testing.T) {
	for alive, exception := range map[int]handler{0: failing, 2: hanging} {
		inWorld(t, 1, func(w *world) {
			w.src.fill(0, 5000, 5000, 10<<10)
			polls := &pollSource{fakeSource: w.src}
			w.fetcher, w.cfg.Workers, w.cfg.Retry = polls, 64, times(math.MaxInt, time.Minute)
			w.start(func(ctx context.Context, r *kgo.Record) error {
				if r.Offset%100 == 7 {
					return exception(ctx, r)
				}
				return nil
			})
			require.Len(w, w.offsets(0), 4950)
			runtime.GC()
			require.Greater(w, len(polls.buffers), 40)
			assert.LessOrEqual(w, len(slices.DeleteFunc(polls.buffers, func(buffer weak.Pointer[byte]) bool { return buffer.Value() == nil })), alive)
			w.stop()
		})
	}
}

func TestEveryPartitionGetsATurnThoughTheirBacklogsDoNotFit(t *testing.T) {
	const partitions = 100
	eachWorkerCount(t, partitions, func(w *world) {
		for p := range int32(partitions) {
			w.src.fill(p, 1000, 1, 2<<10)
		}
		w.start(taking(time.Second))
		pass(5 * time.Minute)
		for p := range int32(partitions) {
			require.NotEmpty(w, w.offsets(p), "partition %d", p)
		}
		w.stop()
	})
}

func TestBatchesDoNotMultiplyTheCallsOfAStoreThatIsDown(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.cfg.Checkpoint.Records, w.cfg.BatchSize = 10, 10
		w.startBatches(batchTaking(time.Millisecond))
		w.store.fail(errDisk)
		w.src.fill(0, 30_000, 1, 0)
		pass(5 * time.Second)
		assert.Less(w, w.store.commits.Load(), int64(12))
		w.store.fail(nil)
		w.stop()
		assert.EqualValues(w, 30_000, w.stored(0))
	})
}

package checkpoint_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// rounds returns a function that tracks len(order) records, gap apart, and acks
// them in that order.
func rounds(tb testing.TB, order []int, gap int64) func() {
	p := assign(tb, open(tb, offsetstore.NewMemoryStore(), byHand), 0)
	tickets := make([]checkpoint.Ticket, len(order))
	var offset int64
	return func() {
		for i := range tickets {
			var err error
			if tickets[i], err = p.Track(ctx, offset); err != nil {
				tb.Fatal(err)
			}
			offset += gap
		}
		for _, i := range order {
			tickets[i].Ack()
		}
	}
}

const inFlight = 1024

func orders() map[string][]int {
	inOrder := make([]int, inFlight)
	for i := range inOrder {
		inOrder[i] = i
	}
	return map[string][]int{"in order": inOrder, "shuffled": rand.New(rand.NewPCG(1, 2)).Perm(inFlight)}
}

func TestTrackAndAckAllocateNothingWhateverTheGaps(t *testing.T) {
	for name, order := range orders() {
		for _, gap := range []int64{1, 1 << 30} {
			require.Zero(t, testing.AllocsPerRun(50, rounds(t, order, gap)), "%s, gap %d", name, gap)
		}
	}
}

func BenchmarkTrackAck(b *testing.B) {
	for name, order := range orders() {
		b.Run(name, func(b *testing.B) {
			round := rounds(b, order, 1)
			b.ReportAllocs()
			for b.Loop() {
				round()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/inFlight, "ns/record")
		})
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools are emptied in two steps
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func BenchmarkMemory(b *testing.B) {
	for _, seen := range []int{10 * inFlight, 10_000 * inFlight} {
		for _, gap := range []int64{1, 1 << 30} {
			b.Run(fmt.Sprintf("seen=%d/gap=%d", seen, gap), func(b *testing.B) {
				var held float64
				for b.Loop() {
					round := rounds(b, orders()["shuffled"], gap)
					before := liveHeap()
					for range seen / inFlight {
						round()
					}
					held = liveHeap() - before
					runtime.KeepAlive(round)
				}
				b.ReportMetric(held, "B-held")
			})
		}
	}
}

// nullStore leaves only the Checkpointer's own work to measure.
type nullStore struct{ offsetstore.Store }

func (nullStore) Commit(context.Context, ...offsetstore.Position) error { return nil }

func BenchmarkCommit(b *testing.B) {
	for _, size := range []struct{ changed, assigned int }{{1, 1}, {1, 10_000}, {10_000, 10_000}} {
		b.Run(fmt.Sprintf("%d of %d", size.changed, size.assigned), func(b *testing.B) {
			c := open(b, nullStore{offsetstore.NewMemoryStore()}, byHand)
			parts := make([]*checkpoint.Partition, size.assigned)
			for i := range parts {
				parts[i] = assign(b, c, int32(i))
			}
			b.ReportAllocs()
			for offset := int64(0); b.Loop(); offset++ {
				for _, p := range parts[:size.changed] {
					track(b, p, offset).Ack()
				}
				require.NoError(b, c.Commit(ctx))
			}
		})
	}
}

package kafka

import (
	"context"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

// BenchmarkConsume reads a million records of 100 bytes from 8 partitions, in
// turn with Consume on a new FileStore and with the client's bare loop. Both
// times include connecting and closing, and the handler only counts. The ratio
// is Consume's throughput over the bare loop's.
func BenchmarkConsume(b *testing.B) {
	const topic, total = "orders", 1_000_000
	broker := kafkatest.Start(b)
	broker.Create(topic, partitions)
	random := rand.NewChaCha8([32]byte{})
	for p := range int32(partitions) {
		records := kafkatest.Records(topic, p, total/partitions)
		for _, r := range records {
			r.Value = make([]byte, 100)
			_, _ = random.Read(r.Value)
		}
		broker.Produce(records...)
	}
	cfg := config{Broker: broker.Addr, Topics: []string{topic}}

	measure := func(b *testing.B, read func(context.Context, handler) error) time.Duration {
		ctx, cancel := context.WithTimeout(b.Context(), patience)
		defer cancel()
		runtime.GC()
		seen, start := 0, time.Now()
		err := read(ctx, func(context.Context, record) error {
			if seen++; seen == total {
				cancel()
			}
			return nil
		})
		elapsed := time.Since(start)
		require.NoError(b, err)
		require.Equal(b, total, seen)
		return elapsed
	}

	for _, c := range clients {
		b.Run(c.name, func(b *testing.B) {
			var ours, bare time.Duration
			turns := [2]func(){
				func() {
					store, err := offsetstore.NewFileStore(b.TempDir())
					require.NoError(b, err)
					defer store.Close()
					ours += measure(b, func(ctx context.Context, h handler) error { return c.consume(ctx, store, cfg, h) })
				},
				func() {
					bare += measure(b, func(ctx context.Context, h handler) error { return c.poll(ctx, cfg, h) })
				},
			}
			for b.Loop() {
				turns[0]()
				turns[1]()
				turns[0], turns[1] = turns[1], turns[0]
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N)*total/ours.Seconds(), "records/s")
			b.ReportMetric(float64(b.N)*total/bare.Seconds(), "bare-records/s")
			b.ReportMetric(bare.Seconds()/ours.Seconds(), "ratio")
		})
	}
}

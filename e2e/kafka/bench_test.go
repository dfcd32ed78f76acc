package kafka

import (
	"context"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/journal"
)

// reading is one way to read a topic from its start.
type reading func(context.Context, handler) error

// timeReading includes connecting and closing. work may be nil.
func timeReading(b *testing.B, total int, read reading, work func(record)) time.Duration {
	ctx, cancel := context.WithTimeout(b.Context(), 4*patience)
	defer cancel()
	runtime.GC()
	var seen atomic.Int64
	start := time.Now()
	err := read(ctx, func(_ context.Context, r record) error {
		if work != nil {
			work(r)
		}
		if seen.Add(1) == int64(total) {
			cancel()
		}
		return nil
	})
	elapsed := time.Since(start)
	require.NoError(b, err)
	require.GreaterOrEqual(b, seen.Load(), int64(total))
	return elapsed
}

// compare times ours and its peer in turn, each going first as often as the other.
func compare(b *testing.B, total int, ours, peer reading) (oursTook, peerTook time.Duration) {
	turns := [2]func(){
		func() { oursTook += timeReading(b, total, ours, nil) },
		func() { peerTook += timeReading(b, total, peer, nil) },
	}
	timeReading(b, total, peer, nil) // warms the broker up
	for b.Loop() {
		turns[0]()
		turns[1]()
		turns[0], turns[1] = turns[1], turns[0]
	}
	b.ReportMetric(0, "ns/op")
	return oursTook / time.Duration(b.N), peerTook / time.Duration(b.N)
}

func reportThroughput(b *testing.B, total int, ours, peer reading) {
	oursTook, peerTook := compare(b, total, ours, peer)
	b.ReportMetric(float64(total)/oursTook.Seconds(), "records/s")
	b.ReportMetric(float64(total)/peerTook.Seconds(), "peer-records/s")
	b.ReportMetric(peerTook.Seconds()/oursTook.Seconds(), "ratio")
}

func onFiles(b *testing.B, c client, cfg config) reading {
	return func(ctx context.Context, h handler) error {
		store, err := offsetstore.NewFileStore(b.TempDir())
		require.NoError(b, err)
		defer store.Close()
		return c.consume(ctx, store, cfg, h)
	}
}

func onJournal(b *testing.B, c client, cfg config) reading {
	return func(ctx context.Context, h handler) error {
		store, err := journal.Open(b.TempDir())
		require.NoError(b, err)
		defer store.Close()
		return c.consume(ctx, store, cfg, h)
	}
}

func bare(c client, cfg config) reading {
	return func(ctx context.Context, h handler) error { return c.poll(ctx, cfg, h) }
}

// backlog makes a topic of records with 100 random bytes and 10,000 keys, on Apache Kafka.
func backlog(b *testing.B, partitions int32, total int) config {
	broker := kafkatest.Apache(b)
	topic := broker.Name("backlog")
	broker.Create(topic, partitions)
	b.Cleanup(func() { broker.Delete(topic) })
	values := noise(100 * total / int(partitions))
	for p := range partitions {
		records := kafkatest.Records(topic, p, total/int(partitions))
		for i, r := range records {
			r.Key, r.Value = fmt.Append(nil, i%(10_000/int(partitions))*int(partitions)+int(p)), values[100*i:100*(i+1)]
		}
		broker.Produce(records...)
	}
	return config{Broker: broker.Addr, Topics: []string{topic}}
}

// BenchmarkConsume reads 8 partitions with a handler that only counts. The ratio is
// the throughput of Consume on a new FileStore over that of the client's bare loop.
func BenchmarkConsume(b *testing.B) {
	const total = 2_000_000
	cfg := backlog(b, 8, total)
	for _, c := range clients {
		b.Run(c.name, func(b *testing.B) { reportThroughput(b, total, onFiles(b, c, cfg), bare(c, cfg)) })
	}
}

// BenchmarkWorkers is BenchmarkConsume with 16 workers, against franz-go's bare loop
// that hashes the keys to 16 channels.
func BenchmarkWorkers(b *testing.B) {
	const total, workers = 2_000_000, 16
	cfg := backlog(b, 8, total)
	cfg.Workers = workers
	reportThroughput(b, total, onFiles(b, clients[0], cfg), func(ctx context.Context, h handler) error {
		client, err := kgo.NewClient(kgo.SeedBrokers(cfg.Broker), kgo.ConsumeTopics(cfg.Topics...))
		require.NoError(b, err)
		defer client.Close()
		var working sync.WaitGroup
		defer working.Wait()
		lanes := make([]chan *kgo.Record, workers)
		for i := range lanes {
			lanes[i] = make(chan *kgo.Record, 256)
			defer close(lanes[i])
			working.Go(func() {
				for r := range lanes[i] {
					_ = h(ctx, franzRecord(r))
				}
			})
		}
		for seed := maphash.MakeSeed(); ctx.Err() == nil; {
			for r := range client.PollFetches(ctx).RecordsAll() {
				lanes[maphash.Bytes(seed, r.Key)%workers] <- r
			}
		}
		return nil
	})
}

// batchesOf is franzstore's ConsumeBatch, with a handler that goes through each batch.
func batchesOf(size int) client {
	return client{consume: func(ctx context.Context, store offsetstore.Store, cfg config, h handler) error {
		own := franzConfig(cfg)
		own.BatchSize = size
		return franzstore.ConsumeBatch(ctx, store, own, func(ctx context.Context, batch []*kgo.Record) error {
			for _, r := range batch {
				if err := h(ctx, franzRecord(r)); err != nil {
					return err
				}
			}
			return nil
		})
	}}
}

// BenchmarkConsumeBatch is BenchmarkConsume for ConsumeBatch, against franz-go's bare loop.
func BenchmarkConsumeBatch(b *testing.B) {
	const total = 2_000_000
	cfg := backlog(b, 8, total)
	for _, size := range []int{256, 5000} {
		b.Run(fmt.Sprint(size, " records"), func(b *testing.B) {
			reportThroughput(b, total, onFiles(b, batchesOf(size), cfg), bare(clients[0], cfg))
		})
	}
}

// BenchmarkMonitor gives the throughput with a Monitor that is scraped every second,
// over that with none. The backlog is long, so that scrapes fall within a reading.
func BenchmarkMonitor(b *testing.B) {
	const total = 6_000_000
	cfg := backlog(b, 8, total)
	measure := func(c client) func(*testing.B) {
		return func(b *testing.B) {
			var scrapes int
			reportThroughput(b, total, func(ctx context.Context, h handler) error {
				watched := cfg
				watched.Checkpoint.Monitor = new(checkpoint.Monitor)
				stop := scrapeEverySecond(watched.Checkpoint.Monitor)
				defer func() { scrapes += stop() }()
				return onFiles(b, c, watched)(ctx, h)
			}, onFiles(b, c, cfg))
			b.ReportMetric(float64(scrapes)/float64(b.N), "scrapes")
		}
	}
	b.Run("Consume", measure(clients[0]))
	b.Run("ConsumeBatch", measure(batchesOf(5000)))
}

// BenchmarkHistory gives the throughput of Consume on a FileStore over that with NoHistory.
func BenchmarkHistory(b *testing.B) {
	const total = 6_000_000
	cfg := backlog(b, 8, total)
	without := cfg
	without.Checkpoint.NoHistory = true
	reportThroughput(b, total, onFiles(b, clients[0], cfg), onFiles(b, clients[0], without))
}

// scrapeEverySecond asks what /metrics and /healthz would. stop returns how often.
func scrapeEverySecond(m *checkpoint.Monitor) (stop func() int) {
	result := make(chan int)
	go func() {
		ticks := time.Tick(time.Second)
		for scrapes := 0; ; scrapes++ {
			select {
			case <-ticks:
				m.Stats()
				_ = m.Healthy(time.Minute)
			case result <- scrapes:
				return
			}
		}
	}()
	return func() int { return <-result }
}

// BenchmarkStart starts, handles one record of each partition, and stops. The ratio
// is the time of Consume on a new journal over that of a bare franz-go client. It
// runs on kfake, which makes so many partitions in no time.
func BenchmarkStart(b *testing.B) {
	for _, size := range []struct{ topics, partitions int32 }{{1, 1000}, {1, 10_000}, {1000, 1}} {
		b.Run(fmt.Sprintf("%d topics of %d", size.topics, size.partitions), func(b *testing.B) {
			broker := kafkatest.Start(b)
			cfg := config{Broker: broker.Addr}
			var records []*kgo.Record
			for i := range size.topics {
				topic := fmt.Sprint("topic-", i)
				require.NoError(b, broker.CreateTopic(topic, size.partitions, nil))
				cfg.Topics = append(cfg.Topics, topic)
				for p := range size.partitions {
					records = append(records, kafkatest.Records(topic, p, 1)...)
				}
			}
			broker.Produce(records...)
			ours, peer := compare(b, len(records), onJournal(b, clients[0], cfg), bare(clients[0], cfg))
			b.ReportMetric(ours.Seconds(), "s")
			b.ReportMetric(peer.Seconds(), "peer-s")
			b.ReportMetric(ours.Seconds()/peer.Seconds(), "ratio")
		})
	}
}

// BenchmarkKeys has 10,000 records with random keys on one partition, 16 workers and
// a handler that sleeps for 0 to 5 ms. The ratio is the time from start to stop over
// the best possible: the handlers' own times shared evenly, or those of the busiest key.
func BenchmarkKeys(b *testing.B) {
	const total, workers = 10_000, 16
	for _, keys := range []int{20, 1000} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			broker, rng := kafkatest.Apache(b), rand.New(rand.NewPCG(1, 2))
			topic := broker.Name("keys")
			broker.Create(topic, 1)
			records, keyOf, naps := kafkatest.Records(topic, 0, total), make([]int, total), make([]time.Duration, total)
			for i, r := range records {
				keyOf[i], naps[i] = rng.IntN(keys), time.Duration(rng.Int64N(int64(5*time.Millisecond)))
				r.Key = fmt.Append(nil, keyOf[i])
			}
			broker.Produce(records...)
			cfg := config{Broker: broker.Addr, Topics: []string{topic}, Workers: workers}
			var took, best time.Duration
			for b.Loop() {
				var all atomic.Int64
				byKey := make([]time.Duration, keys)
				took += timeReading(b, total, onFiles(b, clients[0], cfg), func(r record) {
					start := time.Now()
					time.Sleep(naps[r.Offset])
					slept := time.Since(start)
					all.Add(int64(slept))
					byKey[keyOf[r.Offset]] += slept
				})
				best += max(time.Duration(all.Load())/workers, slices.Max(byKey))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took.Seconds()/best.Seconds(), "ratio")
		})
	}
}

// BenchmarkBacklog reports the most that the Go runtime holds of the system's memory,
// while a handler that takes 1 ms works for about 10 s on 200 partitions of 2 MiB.
func BenchmarkBacklog(b *testing.B) {
	cfg := backlog(b, 200, 4_000_000)
	for _, c := range clients {
		for _, workers := range []int{1, 16} {
			b.Run(fmt.Sprintf("%s/%d workers", c.name, workers), func(b *testing.B) {
				cfg.Workers = workers
				var peak uint64
				var mu sync.Mutex
				for b.Loop() {
					debug.FreeOSMemory()
					timeReading(b, 8000*workers, onJournal(b, c, cfg), func(r record) {
						time.Sleep(time.Millisecond)
						if r.Offset%64 == 0 {
							used := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
							metrics.Read(used)
							mu.Lock()
							defer mu.Unlock()
							peak = max(peak, used[0].Value.Uint64()-used[1].Value.Uint64())
						}
					})
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(peak)/(1<<20), "MiB")
			})
		}
	}
}

package kafka

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func TestMixedBatchesCommitEachRecordOnceThroughAFailureAndAFence(t *testing.T) {
	eachClient(t, func(s *scene) {
		const partitions = 20
		s.broker.Create(s.topic, partitions)
		s.broker.Spread(s.topic, partitions, 10*partitions)
		s.useGroup()
		s.cfg.MixedBatches = true
		require.ErrorIs(s, s.startTx(at(5, failRun)).wait(), errHandler)
		require.Empty(s, s.results(0))

		r := s.startTx(nil)
		for p := range int32(partitions) {
			r.until("it has caught up", func() bool { return s.stored(p) == 10 })
		}
		assert.Less(s, len(r.batchSizes()), partitions/2)
		_, _, err := s.sql.Claim(s.Context(), s.topic, 7)
		require.NoError(s, err)
		s.broker.Spread(s.topic, partitions, 10*partitions)
		for p := range int32(partitions) {
			r.until("it has caught up again", func() bool { return s.stored(p) == 20 })
		}
		r.stop()
		for p := range int32(partitions) {
			assert.Equal(s, span(0, 20), s.results(p))
		}
	})
}

// wideTopic has ten records in each partition for every wave. A wave is timed until its last commit.
type wideTopic struct {
	*testing.B
	broker     *kafkatest.Broker
	name       string
	partitions int32
}

// wideReader reads until ctx ends, and tells the size of each batch that has committed.
type wideReader func(w wideTopic, ctx context.Context, db *sql.DB, committed func(int)) error

func insertBatch(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error {
	partitions, offsets := make([]int32, len(batch)), make([]int64, len(batch))
	for i, r := range batch {
		partitions[i], offsets[i] = r.Partition, r.Offset
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO results SELECT unnest($1::integer[]), unnest($2::bigint[])`, partitions, offsets)
	return err
}

func (w wideTopic) mixed(ctx context.Context, db *sql.DB, committed func(int)) error {
	store, err := sqlstore.Open(ctx, db, "billing")
	if err != nil {
		return err
	}
	var pending atomic.Int64
	cfg := franzstore.Config{Topics: []string{w.name}, Client: []kgo.Opt{kgo.SeedBrokers(w.broker.Addr)}, MixedBatches: true}
	cfg.Checkpoint = checkpoint.Config{OnCommit: func([]offsetstore.Position, error) { committed(int(pending.Swap(0))) }}
	return franzstore.ConsumeTx(ctx, store, cfg, func(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error {
		pending.Store(int64(len(batch)))
		return insertBatch(ctx, tx, batch)
	})
}

// byHand commits 256 records with their offsets, unfenced. It has nothing to resume from.
func (w wideTopic) byHand(ctx context.Context, db *sql.DB, committed func(int)) error {
	client := w.broker.Client(kgo.ConsumeTopics(w.name), kgo.FetchMaxWait(500*time.Millisecond))
	defer client.Close()
	for {
		batch := client.PollRecords(ctx, 256).Records()
		if ctx.Err() != nil {
			return nil
		}
		var partitions []int32
		var offsets []int64
		for i, r := range batch {
			if i == len(batch)-1 || batch[i+1].Partition != r.Partition {
				partitions, offsets = append(partitions, r.Partition), append(offsets, r.Offset+1)
			}
		}
		tx, err := db.BeginTx(ctx, nil)
		require.NoError(w, err)
		require.NoError(w, insertBatch(ctx, tx, batch))
		_, err = tx.ExecContext(ctx, `INSERT INTO offsets SELECT unnest($1::integer[]), unnest($2::bigint[]) ON CONFLICT (part) DO UPDATE SET next = excluded.next`, partitions, offsets)
		require.NoError(w, err)
		require.NoError(w, tx.Commit())
		committed(len(batch))
	}
}

// timeWaves returns how long a reader takes for a backlog of one wave, with its first
// start, and then for each further wave, from when it is first produced.
func (w wideTopic) timeWaves(read wideReader) (start, running time.Duration) {
	const waves = 5
	perWave := 10 * int(w.partitions)
	w.name = w.broker.Name(fmt.Sprint("wide", time.Now().UnixNano()))
	w.broker.Create(w.name, w.partitions)
	defer w.broker.Delete(w.name)
	w.broker.Spread(w.name, w.partitions, perWave)
	db, err := sql.Open("pgx", pgtest.DSN(w))
	require.NoError(w, err)
	defer db.Close()
	db.SetMaxIdleConns(25)
	_, err = db.Exec(createResults + `; CREATE TABLE offsets (part integer PRIMARY KEY, next bigint)`)
	require.NoError(w, err)
	other, err := sqlstore.Open(w.Context(), db, "another group") // which has made our tables too
	require.NoError(w, err)
	require.NoError(w, other.WriteHistory(w.Context(), "page", []byte("notes")))
	producer := w.broker.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ManualFlushing())
	defer producer.Close()

	ctx, stop := context.WithCancel(w.Context())
	defer stop()
	var seen int
	waveDone, ended, began := make(chan struct{}, 1), make(chan error, 1), time.Now()
	go func() {
		ended <- read(w, ctx, db, func(n int) {
			if seen += n; n > 0 && seen%perWave == 0 {
				waveDone <- struct{}{}
			}
		})
	}()
	<-waveDone
	start = time.Since(began)
	for range waves {
		time.Sleep(200 * time.Millisecond)
		for p := range w.partitions {
			for _, r := range kafkatest.Records(w.name, p, 10) {
				producer.Produce(ctx, r, nil)
			}
		}
		began = time.Now()
		require.NoError(w, producer.Flush(ctx))
		<-waveDone
		running += time.Since(began)
	}
	stop()
	require.NoError(w, <-ended)
	return start, running / waves
}

// BenchmarkMixedBatches reads 500 partitions of ten records each into PostgreSQL. The ratios are the
// throughput of ConsumeTx over that of a hand-written loop.
func BenchmarkMixedBatches(b *testing.B) {
	w := wideTopic{B: b, broker: kafkatest.Apache(b), partitions: 500}
	w.timeWaves(wideTopic.byHand) // warms the servers up
	var start, running [2]time.Duration
	for turn := 0; b.Loop(); turn++ {
		for _, i := range []int{turn % 2, 1 - turn%2} {
			first, later := w.timeWaves([]wideReader{wideTopic.mixed, wideTopic.byHand}[i])
			start[i], running[i] = start[i]+first, running[i]+later
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(start[0].Seconds()*1000/float64(b.N), "start-ms")
	b.ReportMetric(running[0].Seconds()*1000/float64(b.N), "wave-ms")
	b.ReportMetric(start[1].Seconds()/start[0].Seconds(), "start-ratio")
	b.ReportMetric(running[1].Seconds()/running[0].Seconds(), "running-ratio")
}

// BenchmarkClaims starts 5,000 partitions of kfake on PostgreSQL, handles one record of each, and stops.
// The ratio is that time over the same on a new journal.
func BenchmarkClaims(b *testing.B) {
	const partitions = 5000
	broker := kafkatest.Start(b)
	broker.Create("wide", partitions)
	broker.Spread("wide", partitions, partitions)
	cfg := config{Broker: broker.Addr, Topics: []string{"wide"}}
	db, err := sql.Open("pgx", pgtest.DSN(b))
	require.NoError(b, err)
	defer db.Close()
	ours, peer := compare(b, partitions, func(ctx context.Context, h handler) error {
		store, err := sqlstore.Open(ctx, db, fmt.Sprint(time.Now().UnixNano()))
		require.NoError(b, err)
		return clients[0].consume(ctx, store, cfg, h)
	}, onJournal(b, clients[0], cfg))
	b.ReportMetric(ours.Seconds(), "s")
	b.ReportMetric(ours.Seconds()/peer.Seconds(), "ratio")
}

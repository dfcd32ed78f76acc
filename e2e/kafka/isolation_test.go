package kafka

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/journal"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// noise does not compress.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func (s *scene) usePostgres() {
	db, err := sql.Open("pgx", pgtest.DSN(s))
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, db.Close()) })
	store, err := sqlstore.Open(s.Context(), db, s.group)
	require.NoError(s, err)
	s.db, s.sql, s.store.Store = db, store, store
}

func TestARecordThatDoesNotReturnHoldsBackOnlyItsKey(t *testing.T) {
	eachClient(t, func(s *scene) {
		const partitions, each, keys = 4, 2000, 1000
		s.broker.Create(s.topic, partitions)
		var records []*kgo.Record
		for i := range partitions * each {
			records = append(records, &kgo.Record{Topic: s.topic, Partition: int32(i % partitions), Key: fmt.Append(nil, i%keys)})
		}
		s.broker.Produce(records...)
		s.cfg.Workers = 8
		r := s.start(func(ctx context.Context, _ *run, rec record) error {
			if rec.Partition == 0 && rec.Offset == 0 {
				return await(ctx, nil)
			}
			return nil
		})
		const others = partitions*each - partitions*each/keys
		r.untilHandled(others)
		r.untilStored(0, each, each, each)
		r.stop()
		assert.Len(s, r.handled(), others)
	})
}

// TestABatchThatDoesNotReturnHoldsBackOnlyItsPartition has more behind that batch
// than the consumer will hold in memory.
func TestABatchThatDoesNotReturnHoldsBackOnlyItsPartition(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.usePostgres() // on SQLite one transaction keeps out all others
	s.broker.Create(s.topic, 2)
	records := kafkatest.Records(s.topic, 0, 400_000)
	s.broker.Produce(records...)
	s.cfg.Workers = 2
	release := make(chan struct{})
	r := s.launch(func(ctx context.Context, _ *run) error {
		return s.client.consumeTx(ctx, s.sql, s.cfg, func(ctx context.Context, _ *sql.Tx, batch []record) error {
			if batch[0].Partition == 0 {
				return await(ctx, release)
			}
			return nil
		})
	})
	for round := range int64(10) {
		s.broker.Fill(s.topic, 1, 10)
		r.untilStored(0, 10*(round+1))
	}
	close(release)
	for goal := 0; goal < len(records); goal += 10_000 { // in steps, for the race detector's sake
		r.until("the backlog shrinks", func() bool { return r.stored(0) >= int64(goal) })
	}
	r.untilStored(int64(len(records)), 100)
	r.stop()
}

func TestANewPartitionDoesNotWaitForTheFetchInFlight(t *testing.T) {
	eachClient(t, func(s *scene) {
		const wait = 2 * patience
		s.cfg.franz = []kgo.Opt{kgo.FetchMaxWait(wait)}
		s.cfg.sarama = func(c *sarama.Config) { c.Consumer.MaxWaitTime = wait }
		s.cfg.kafkago = func(c *kafkago.ReaderConfig) { c.MaxWait = wait }
		s.seed(1, 1)
		r := s.start(nil)
		r.untilStored(1)
		s.broker.Grow(s.topic, 2)
		s.broker.Fill(s.topic, 1, 1)
		r.untilStored(1, 1)
		r.stop()
	})
}

func TestAStoreThatTakesNoMoreWritesEndsTheConsumer(t *testing.T) {
	removeLock := func(dir string) error { return os.Remove(filepath.Join(dir, "@lock")) }
	openFiles := func(dir string) (offsetstore.Store, error) { return offsetstore.NewFileStore(dir) }
	openJournal := func(dir string) (offsetstore.Store, error) { return journal.Open(dir) }
	type mishap struct {
		open   func(dir string) (offsetstore.Store, error)
		happen func(dir string) error
	}
	eachCaseOnFake(t, map[string]mishap{
		"files, no directory":   {openFiles, os.RemoveAll},
		"files, no lock":        {openFiles, removeLock},
		"journal, no directory": {openJournal, os.RemoveAll},
		"journal, no lock":      {openJournal, removeLock},
	}, func(s *scene, m mishap) {
		dir := filepath.Join(s.TempDir(), "store")
		store, err := m.open(dir)
		require.NoError(s, err)
		defer store.Close()
		s.store.Store = store
		s.seed(1, 10)
		r := s.start(nil)
		r.untilStored(10)
		require.NoError(s, m.happen(dir))
		s.broker.Fill(s.topic, 0, 10)
		assert.ErrorIs(s, r.wait(), offsetstore.ErrBroken)
	})
}

func TestAtMostOnceLosesNothingInARebalanceOfManyPartitions(t *testing.T) {
	eachClientApart(t, func(s *scene) {
		const partitions, total, connections = 200, 4000, 32
		s.broker.Create(s.topic, partitions)
		s.broker.Spread(s.topic, partitions, total)
		s.useGroup()
		s.cfg.Checkpoint.AtMostOnce = true
		var open atomic.Int32
		s.store.beforeCommit(func() error {
			defer open.Add(-1)
			if open.Add(1) > connections {
				s.Error("the store has too many connections")
				return errors.New("too many connections")
			}
			time.Sleep(5 * time.Millisecond)
			return nil
		})
		var hurry atomic.Bool
		work := func(context.Context, *run, record) error {
			if !hurry.Load() {
				time.Sleep(20 * time.Millisecond)
			}
			return nil
		}
		a := s.start(work)
		a.untilHandled(10)
		b := s.start(work)
		b.untilHandled(1)
		hurry.Store(true)
		a.until("every record is handled", func() bool { return len(a.handled())+len(b.handled()) >= total })
		a.stop()
		b.stop()
		for p := range int32(partitions) {
			require.Equal(s, span(0, total/partitions), slices.Sorted(slices.Values(append(a.offsets(p), b.offsets(p)...))))
		}
	})
}

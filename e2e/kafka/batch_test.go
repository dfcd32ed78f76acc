package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

func TestBatchesAreFullWhileThereIsABacklog(t *testing.T) {
	type backlog struct {
		mode
		prepare                      func(*scene)
		partitions                   int32
		batchSize, total, recordSize int
	}
	direct, grouped := (*scene).useSQLite, (*scene).useGroup
	runCases(t, eachBroker, map[string]backlog{
		"the default size":      {inBatches, direct, 4, 0, 10 * batch, 200},
		"5,000":                 {inBatches, direct, 4, 5000, 20_000, 20},
		"5,000 in a group":      {inBatches, grouped, 4, 5000, 20_000, 20},
		"large records":         {inBatches, direct, 2, 72, 144, 512 << 10}, // a batch is more than the consumer reads ahead
		"ConsumeTx":             {inTransactions, direct, 2, 0, 4 * batch, 500},
		"ConsumeTx, in a group": {inTransactions, grouped, 2, 50, 400, 2000},
	}, func(s *scene, c backlog) {
		s.broker.Create(s.topic, c.partitions)
		s.spreadOverManyFetches(c.partitions, c.total, c.recordSize)
		c.prepare(s)
		s.cfg.BatchSize = c.batchSize
		r := c.start(s, nil)
		each := int64(c.total) / int64(c.partitions)
		r.untilStored(slices.Repeat([]int64{each}, int(c.partitions))...)
		r.stop()

		size, sizes := cmp.Or(c.batchSize, batch), r.batchSizes()
		assert.Equal(s, size, slices.Max(sizes))
		// A machine that stalls for a second may cut a batch short.
		assert.LessOrEqual(s, len(sizes), c.total/size+int(c.partitions), "%v", sizes)
		for p := range c.partitions {
			assert.Equal(s, span(0, each), c.effects(r, p))
		}
	})
}

func TestAStableBatchComesAgainUnderItsNameWithAnotherBatchSize(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 30)
		s.useFileStore()
		s.cfg.StableBatches, s.cfg.BatchSize, s.cfg.BatchWait, s.cfg.StopAtEnd = true, 10, time.Minute, true
		read := func(failAt int64) (map[string][]int64, error) {
			batches := map[string][]int64{}
			err := s.startBatch(func(ctx context.Context, _ *run, r record) error {
				name := s.client.batchID(ctx)
				if batches[name] = append(batches[name], r.Offset); r.Offset == failAt {
					return errHandler
				}
				return nil
			}).wait()
			return batches, err
		}
		before, err := read(19)
		require.ErrorIs(s, err, errHandler)
		require.ElementsMatch(s, [][]int64{span(0, 10), span(10, 20)}, slices.Collect(maps.Values(before)))

		s.cfg.BatchSize = 5
		after, err := read(-1)
		require.NoError(s, err)
		assert.ElementsMatch(s, [][]int64{span(10, 20), span(20, 25), span(25, 30)}, slices.Collect(maps.Values(after)))
		maps.Copy(before, after)
		assert.Len(s, before, 4, "only the batch that came twice has one name in both runs")
	})
}

// spreadOverManyFetches makes a fetch bring about 8 KiB of a partition, or one record.
func (s *scene) spreadOverManyFetches(partitions int32, n, recordSize int) {
	value := make([]byte, recordSize)
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: s.topic, Partition: int32(i) % partitions, Value: value}
	}
	producer := s.broker.Client(kgo.ProducerBatchMaxBytes(int32(8<<10 + recordSize)))
	defer producer.Close()
	require.NoError(s, producer.ProduceSync(s.Context(), records...).FirstErr())
	s.cfg.franz = append(s.cfg.franz, kgo.FetchMaxPartitionBytes(1))
}

func TestABatchGoesOnFillingWhileASlowBrokerDeliversTheBacklog(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.Start(t))
	const total = 80
	s.broker.Create(s.topic, 1)
	s.spreadOverManyFetches(1, total, 16<<10)
	s.broker.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		s.broker.SleepControl(func() { time.Sleep(50 * time.Millisecond) })
		return nil, nil, false
	})
	r := s.startBatch(nil)
	r.untilStored(total)
	r.stop()
	assert.LessOrEqual(s, len(r.batchSizes()), 2, "%v", r.batchSizes()) // one, but for a stall
}

func TestABatchWaitsUntilItIsFullOrBatchWaitIsOver(t *testing.T) {
	eachCase(t, batchModes, func(s *scene, m mode) {
		s.broker.Create(s.topic, 1)
		s.useSQLite()
		s.cfg.BatchSize, s.cfg.BatchWait = 10, forever
		r := m.start(s, nil)
		r.untilStored(0)
		for _, n := range []int{4, 3, 8} {
			s.broker.Fill(s.topic, 0, n)
		}
		r.untilStored(10)
		r.stop()
		assert.Equal(s, []int{10}, r.batchSizes())
		require.EqualValues(s, 10, s.stored(0), "the half-filled batch is read again")

		s.cfg.BatchWait = 500 * time.Millisecond
		began := time.Now()
		r = m.start(s, at(10, func(context.Context, *run) error {
			assert.GreaterOrEqual(s, time.Since(began), s.cfg.BatchWait)
			return nil
		}))
		r.untilStored(15)
		r.stop()
		assert.Equal(s, span(10, 15), r.offsets(0))
	})
}

func TestARevokeGivesBackAHalfFilledBatch(t *testing.T) {
	type setting struct {
		mode
		cooperative, newProtocol, atMostOnce bool
	}
	runCases(t, eachBroker, map[string]setting{
		"eager":                  {mode: inBatches},
		"cooperative":            {mode: inBatches, cooperative: true},
		"new protocol":           {mode: inBatches, newProtocol: true},
		"at most once":           {mode: inBatches, atMostOnce: true},
		"ConsumeTx":              {mode: inTransactions},
		"ConsumeTx, cooperative": {mode: inTransactions, cooperative: true},
	}, func(s *scene, c setting) {
		const size, few = 40, 10
		s.seed(2, size)
		s.useProtocol(c.newProtocol)
		s.cfg.BatchSize, s.cfg.BatchWait, s.cfg.Cooperative = size, forever, c.cooperative
		// With no background commit, only the revoke can hand a position over.
		s.cfg.Checkpoint.Interval, s.cfg.Checkpoint.AtMostOnce = never, c.atMostOnce
		var fetched fetchCounter
		s.cfg.franz = []kgo.Opt{kgo.WithHooks(&fetched)}
		a := c.start(s, nil)
		a.untilHandled(2 * size)
		s.broker.Spread(s.topic, 2, 2*few)
		a.until("a batch is half filled", func() bool { return fetched.Load() >= 2*(size+few) })

		b := c.start(s, nil)
		b.untilSettled(2, 2)
		assert.LessOrEqual(s, max(s.stored(0), s.stored(1)), int64(size))
		s.broker.Spread(s.topic, 2, 2*(size-few))
		a.untilHandled(3 * size)
		b.untilHandled(size)
		a.stop()
		b.stop()
		for p := range int32(2) {
			assert.Equal(s, span(0, 2*size), c.jointEffects(a, b, p))
			assert.EqualValues(s, 2*size, s.stored(p))
		}
	})
}

// fetchCounter counts the records that the engine has taken from franz-go.
type fetchCounter struct{ atomic.Int64 }

func (c *fetchCounter) OnFetchRecordUnbuffered(_ *kgo.Record, polled bool) {
	if polled {
		c.Add(1)
	}
}

func TestAtMostOnceSavesABatchFirstAndNeverRepeatsIt(t *testing.T) {
	eachSetup(t, map[string]mode{"ConsumeBatch": inBatches}, func(s *scene, m mode) {
		s.seed(1, 40)
		s.cfg.BatchSize, s.cfg.BatchWait, s.cfg.Checkpoint.AtMostOnce = 10, forever, true
		r := m.start(s, at(25, func(context.Context, *run) error {
			stored, err := s.store.Load(s.topic, 0)
			assert.Equal(s, new(int64(30)), stored)
			return errors.Join(err, errHandler)
		}))
		require.ErrorIs(s, r.wait(), errHandler)
		again := m.start(s, nil)
		again.untilHandled(10)
		again.stop()
		assert.Equal(s, append(span(0, 20), span(30, 40)...), m.jointEffects(r, again, 0))
	})
}

package kafka

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

func TestResumesEveryPartitionWhereItStopped(t *testing.T) {
	stores := map[string]func(offsetstore.Store) offsetstore.Store{
		"FileStore":   func(s offsetstore.Store) offsetstore.Store { return s },
		"two methods": func(s offsetstore.Store) offsetstore.Store { return offsetstore.Adapt(s) },
	}
	eachCase(t, stores, func(s *scene, wrap func(offsetstore.Store) offsetstore.Store) {
		s.useFileStore()
		s.store.Store = wrap(s.store.Store)
		s.seed(3, 10)
		require.NoError(s, s.store.Save(s.topic, 1, 4))
		require.NoError(s, s.store.Save(s.topic, 2, 10))

		first := s.start(nil)
		first.untilStored(10, 10, 10)
		first.stop()
		assert.Equal(s, span(0, 10), first.offsets(0))
		assert.Equal(s, span(4, 10), first.offsets(1))
		assert.Empty(s, first.offsets(2))

		for p := range int32(3) {
			s.broker.Fill(s.topic, p, 5)
		}
		second := s.start(nil)
		second.untilStored(15, 15, 15)
		second.stop()
		for p := range int32(3) {
			assert.Equal(s, span(10, 15), second.offsets(p))
		}
		assert.Empty(s, s.log.String(), "a healthy run warns of nothing")
	})
}

func TestReadsEachNamedTopicOnceAndNoOther(t *testing.T) {
	eachClient(t, func(s *scene) {
		a, b := s.broker.Name("a"), s.broker.Name("b")
		for _, name := range []string{a, b, s.broker.Name("other")} {
			s.broker.Create(name, 1)
			s.broker.Produce(&kgo.Record{Topic: name, Key: []byte("key"), Value: []byte(name)})
		}
		s.cfg.Topics = []string{b, a, b}
		r := s.start(nil)
		r.untilHandled(2)
		r.stop()

		assert.ElementsMatch(s, []record{
			{Topic: a, Key: []byte("key"), Value: []byte(a)},
			{Topic: b, Key: []byte("key"), Value: []byte(b)},
		}, r.handled())
		positions, err := s.store.List(s.Context())
		require.NoError(s, err)
		assert.Equal(s, []offsetstore.Position{
			{Topic: a, Offset: 1, TopicID: s.broker.TopicID(a), Epoch: offsetstore.Epoch{Offset: 1}},
			{Topic: b, Offset: 1, TopicID: s.broker.TopicID(b), Epoch: offsetstore.Epoch{Offset: 1}},
		}, positions)
	})
}

func TestAddedPartitionStartsAtItsBeginningUnderLatest(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		r := s.start(nil)
		r.untilStored(10)

		s.broker.Grow(s.topic, 3)
		s.broker.Fill(s.topic, 1, 5)
		s.broker.Fill(s.topic, 2, 7)
		r.untilStored(10, 5, 7)
		r.stop()
		assert.Empty(s, r.offsets(0))
		assert.Equal(s, span(0, 5), r.offsets(1))
		assert.Equal(s, span(0, 7), r.offsets(2))
	})
}

func TestWorkersRunInParallelAndKeepEachKeyInOrder(t *testing.T) {
	eachClient(t, func(s *scene) {
		const total, keys = 5000, 61
		records := kafkatest.Records(s.topic, 0, total)
		for i, r := range records {
			r.Key = []byte(strconv.Itoa(i % keys))
		}
		s.broker.Create(s.topic, 1)
		s.broker.Produce(records...)
		s.cfg.Workers = 8

		// No handler returns until four run at once.
		var running atomic.Int32
		var busy [keys]atomic.Bool
		crowd := make(chan struct{})
		gathered := sync.OnceFunc(func() { close(crowd) })
		r := s.start(func(ctx context.Context, _ *run, rec record) error {
			assert.False(s, busy[rec.Offset%keys].Swap(true), "two handlers have one key")
			defer busy[rec.Offset%keys].Store(false)
			n := running.Add(1)
			defer running.Add(-1)
			assert.LessOrEqual(s, n, int32(8))
			if n >= 4 {
				gathered()
			}
			return await(ctx, crowd)
		})
		r.untilStored(total)
		r.stop()

		var byKey [keys][]int64
		for _, offset := range r.offsets(0) {
			byKey[offset%keys] = append(byKey[offset%keys], offset)
		}
		for _, offsets := range byKey {
			assert.IsIncreasing(s, offsets)
		}
		assert.Equal(s, span(0, total), slices.Sorted(slices.Values(r.offsets(0))))
	})
}

func TestPositionWaitsForASlowRecord(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 100)
		s.cfg.Workers = 8
		release := make(chan struct{})
		r := s.start(func(ctx context.Context, _ *run, rec record) error {
			if rec.Offset == 3 {
				return await(ctx, release)
			}
			return nil
		})
		r.untilHandled(50)
		r.untilStored(3)
		close(release)
		r.untilStored(100)
		r.stop()
	})
}

func TestSmallWindowDoesNotStall(t *testing.T) {
	eachCase(t, workerCounts, func(s *scene, workers int) {
		s.seed(2, 600)
		s.cfg.Workers = workers
		s.cfg.Checkpoint.MaxInFlight = 3
		for i, atMostOnce := range []bool{false, true} {
			s.cfg.Checkpoint.AtMostOnce = atMostOnce
			r := s.start(nil)
			r.untilHandled(1200)
			r.stop()
			assert.Len(s, r.handled(), 1200)
			assert.EqualValues(s, 600*(i+1), s.stored(0))
			s.broker.Fill(s.topic, 0, 600)
			s.broker.Fill(s.topic, 1, 600)
		}
	})
}

func TestCommitsByCountOfRecords(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		var reported atomic.Int64
		s.cfg.Checkpoint.Interval, s.cfg.Checkpoint.Records = never, 10
		s.cfg.Checkpoint.OnCommit = func(positions []offsetstore.Position, err error) {
			assert.NoError(s, err)
			reported.Store(positions[0].Offset)
		}
		r := s.start(nil)
		r.untilStored(10)
		r.stop()
		assert.EqualValues(s, 10, reported.Load())
	})
}

var deliveries = map[string]bool{"at least once": false, "at most once": true}

func TestReadCommittedHidesAbortedRecordsAndPassesMarkers(t *testing.T) {
	eachCase(t, deliveries, func(s *scene, atMostOnce bool) {
		s.broker.Create(s.topic, 1)
		s.broker.Begin("a", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryCommit) // 0 to 2, marker 3
		s.broker.Begin("b", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryAbort)  // 4 to 6, marker 7
		end := s.broker.Begin("c", kafkatest.Records(s.topic, 0, 2)...)         // 8 and 9, marker 10
		s.cfg.Checkpoint.AtMostOnce = atMostOnce

		r := s.start(nil)
		r.untilHandled(3)
		r.untilStored(8)
		assert.Equal(s, span(0, 3), r.offsets(0))
		end(kgo.TryCommit)
		r.untilStored(11)
		r.stop()
		assert.Equal(s, []int64{0, 1, 2, 8, 9}, r.offsets(0))
	})
}

func TestOffsetInsideAnOpenTransactionIsKept(t *testing.T) {
	eachCase(t, deliveries, func(s *scene, atMostOnce bool) {
		s.broker.Create(s.topic, 1)
		end := s.broker.Begin("a", kafkatest.Records(s.topic, 0, 5)...)
		require.NoError(s, s.store.Save(s.topic, 0, 3))
		s.cfg.Checkpoint.AtMostOnce = atMostOnce
		r := s.start(nil)
		r.until("the position is checked", func() bool { return s.storedTopicID() != "" })
		end(kgo.TryCommit)
		r.untilStored(6)
		r.stop()
		assert.Equal(s, span(3, 5), r.offsets(0))
	})
}

func TestCompactionGapsDoNotStall(t *testing.T) {
	eachCase(t, workerCounts, func(s *scene, workers int) {
		s.broker.Create(s.topic, 1, kafkatest.Compacted...)
		for _, key := range []string{"a", "x", "x", "b", "x", "x", "x", "c", "d"} {
			s.broker.Produce(&kgo.Record{Topic: s.topic, Key: []byte(key), Value: []byte(key)})
		}
		s.broker.AwaitCompaction(s.topic, 5)
		require.NoError(s, s.store.Save(s.topic, 0, 1)) // inside a gap
		s.cfg.Workers = workers
		r := s.start(nil)
		r.untilStored(9)
		r.stop()
		assert.ElementsMatch(s, []int64{3, 6, 7, 8}, r.offsets(0))
	})
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

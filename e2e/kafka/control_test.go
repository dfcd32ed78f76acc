package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/history"
)

// noteHooks gives the next run hooks, and returns a way to read their calls.
func (s *scene) noteHooks() (calls func() []string) {
	var mu sync.Mutex
	var noted []string
	note := func(hook string, p offsetstore.Position) error {
		mu.Lock()
		defer mu.Unlock()
		noted = append(noted, fmt.Sprint(hook, " ", p.Offset))
		return nil
	}
	s.cfg.Checkpoint.Interval = never
	s.cfg.Checkpoint.OnAssigned = func(_ context.Context, start offsetstore.Position) error { return note("assigned", start) }
	s.cfg.Checkpoint.OnRevoked = func(_ context.Context, last offsetstore.Position, _ bool) error { return note("revoked", last) }
	s.cfg.Checkpoint.BeforeCommit = func(_ context.Context, positions []offsetstore.Position) error { return note("flush", positions[0]) }
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(noted)
	}
}

func TestEveryLoopCallsTheHooksAndBecomesReady(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.seed(1, 10)
		s.broker.Begin("a", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryAbort) // 10 to 12, marker 13
		calls, monitor := s.noteHooks(), s.useMonitor()
		r := start()
		r.until("it is ready", func() bool { return monitor.Ready() == nil })
		assert.Len(s, r.handled(), 10)
		r.stop()
		assert.Equal(s, []string{"assigned 0", "revoked 14", "flush 14"}, calls())
		assert.Error(s, monitor.Ready())
	})
}

func TestAMemberWithNoPartitionIsReady(t *testing.T) { eachLoop(t, testReadyWithNoPartition) }

func TestAMemberWithNoPartitionIsReadyOnTheNewProtocol(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.useProtocol(true)
		testReadyWithNoPartition(s, func() *run { return s.start(nil) })
	})
}

func testReadyWithNoPartition(s *scene, start func() *run) {
	s.seed(1, 1)
	first, a := s.useMonitor(), start()
	a.untilStored(1)
	second, b := s.useMonitor(), start()
	b.until("both have joined", func() bool { g := s.broker.Group(s.group); return g.State == "Stable" && len(g.Members) == 2 })
	b.until("both are ready", func() bool { return first.Ready() == nil && second.Ready() == nil })
	a.stop()
	b.stop()
}

func TestAMemberThatJoinsIsNotReadyBeforeItsPartitionsHaveCome(t *testing.T) {
	t.Parallel()
	for name, kind := range rebalances {
		t.Run(name, func(t *testing.T) {
			eachBroker(t, func(s *scene) {
				s.useRebalances(kind)
				s.seed(2, 1)
				s.useGroupOffsets()
				hang := func(ctx context.Context, _ *run, _ record) error { return await(ctx, nil) }
				s.cfg.Workers = 2
				a := s.start(hang)
				a.untilSettled(1, 2)
				monitor := s.useMonitor()
				b := s.start(hang)
				b.until("it has a partition", func() bool {
					require.Error(s, monitor.Ready())
					return len(monitor.Stats().Partitions) == 1
				})
				b.stop()
				a.stop()
			})
		})
	}
}

func TestAMemberIsPausedAndSoughtWithoutARebalance(t *testing.T) {
	eachCase(t, map[string]func(*scene){
		"in SQLite": func(s *scene) { s.useGroup(); s.withPages = true },
		"in Kafka":  (*scene).useGroupOffsets,
	}, func(s *scene, prepare func(*scene)) {
		records := kafkatest.Records(s.topic, 0, 10)
		records[0].Timestamp = time.Now().Add(-time.Hour)
		s.broker.Create(s.topic, 1)
		s.broker.Produce(records...)
		prepare(s)
		control, calls, monitor := new(franzstore.Control), s.noteHooks(), s.useMonitor()
		s.cfg.Control = control
		control.Pause(s.topic)
		r := s.start(nil)
		generation := r.untilSettled(1, 1)
		r.until("the age shows", func() bool {
			partitions := monitor.Stats().Partitions
			return len(partitions) == 1 && partitions[0].Paused && partitions[0].Age > time.Hour
		})
		time.Sleep(2 * healthPatience)
		r.untilHealthy(monitor)
		require.Empty(s, r.handled())

		require.NoError(s, control.Seek(s.Context(), s.topic, 0, 7))
		assert.EqualValues(s, 7, s.stored(0))
		control.Resume(s.topic)
		r.until("it is ready", func() bool { return monitor.Ready() == nil })
		require.NoError(s, control.Seek(s.Context(), s.topic, 0, 8))
		r.until("it is ready again", func() bool { return monitor.Ready() == nil })
		assert.Equal(s, generation, r.untilSettled(1, 1))
		r.stop()
		assert.Equal(s, []int64{7, 8, 9, 8, 9}, r.offsets(0))
		assert.Equal(s, []string{"assigned 0", "revoked 0", "assigned 7", "revoked 10", "flush 10", "assigned 8", "revoked 10", "flush 10"}, calls())
		if !s.withPages {
			return
		}
		var notes []history.Note
		require.NoError(s, history.Read(s.Context(), s.sql, func(n history.Note) { notes = append(notes, n) }))
		for _, offset := range []int64{7, 8} {
			assert.True(s, slices.ContainsFunc(notes, func(n history.Note) bool { return n.Offset == offset }), "the history lacks the seek to %d", offset)
		}
	})
}

type spanKey struct{}

// tracer does as franz-go's hooks for OpenTelemetry do.
type tracer struct{}

func (tracer) OnFetchRecordBuffered(r *kgo.Record) {
	r.Context = context.WithValue(context.Background(), spanKey{}, fmt.Sprint("span ", r.Offset))
}

func (tracer) OnProduceRecordBuffered(r *kgo.Record) {
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: "parent", Value: fmt.Append(nil, r.Context.Value(spanKey{}))})
}

func TestARecordsSpanReachesItsHandlerAndItsDeadLetter(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(1, 3)
		job := newDeadLetterJob(s, 1)
		producer := s.broker.Client(kgo.WithHooks(tracer{}))
		defer producer.Close()
		s.cfg.franz, s.cfg.StopAtEnd = []kgo.Opt{kgo.WithHooks(tracer{})}, true
		cfg := franzConfig(s.cfg)
		cfg.OnFailure = franzstore.DeadLetter(producer, job.topic)
		ctx := context.WithValue(s.Context(), spanKey{}, "the program's")
		require.NoError(s, franzstore.Consume(ctx, s.store, cfg, func(ctx context.Context, r *kgo.Record) error {
			assert.Equal(s, fmt.Sprint("span ", r.Offset), ctx.Value(spanKey{}))
			assert.NotNil(s, ctx.Done())
			return job.handle(franzRecord(r))
		}))
		require.NoError(s, franzstore.ConsumeBatch(ctx, offsetstore.NewMemoryStore(), cfg, untilFirstError(franzRecord, job.handle)))
		letters := job.letters(s)
		require.Len(s, letters, 2)
		for _, letter := range letters {
			assert.Contains(s, letter.Headers, kgo.RecordHeader{Key: "parent", Value: []byte("span 1")})
		}
	})
}

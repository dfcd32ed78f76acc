package kafka

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

// keyed fills partition 0 with records whose keys repeat after so many.
func (s *scene) keyed(total, keys, size int) {
	s.broker.Create(s.topic, 1)
	records := kafkatest.Records(s.topic, 0, total)
	for i, r := range records {
		r.Key, r.Value = fmt.Append(nil, i%keys), make([]byte, size)
	}
	s.broker.Produce(records...)
}

// withKeyDown fails every tenth record while isDown.
func (s *scene) withKeyDown(isDown *atomic.Bool) *run {
	s.cfg.Workers, s.cfg.Retry = 4, func(int, error) (time.Duration, bool) { return 50 * time.Millisecond, true }
	return s.start(func(_ context.Context, _ *run, r record) error {
		if r.Offset%10 == 0 && isDown.Load() {
			return errDisk
		}
		return nil
	})
}

func TestARestartBehindAKeyThatIsDownRepeatsNothing(t *testing.T) {
	eachClient(t, func(s *scene) {
		var isDown atomic.Bool
		s.useFileStore()
		s.keyed(1000, 10, 0)
		s.cfg.Checkpoint.MaxInFlight = 101
		isDown.Store(true)
		first := s.withKeyDown(&isDown)
		first.untilHandled(900)
		first.stop()
		require.Zero(s, s.stored(0))

		isDown.Store(false)
		second := s.withKeyDown(&isDown)
		second.untilStored(1000)
		second.stop()
		require.Equal(s, slices.DeleteFunc(span(0, 1000), func(offset int64) bool { return offset%10 != 0 }), second.offsets(0))
	})
}

func TestRecordsThatDoNotFitBehindAKeyAreFetchedAgain(t *testing.T) {
	testenv.Long(t)
	eachBroker(t, func(s *scene) {
		const total = 1200
		s.broker.Create(s.topic, 1)
		records, value := kafkatest.Records(s.topic, 0, total), make([]byte, 100<<10)
		for _, r := range records[:total-1] {
			r.Key, r.Value = []byte("down"), value
		}
		s.broker.Produce(records...)
		var isUp atomic.Bool
		var next int64
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		defer cancel()
		s.cfg.Workers, s.cfg.StopAtEnd, s.cfg.Retry = 4, true, func(int, error) (time.Duration, bool) { return 50 * time.Millisecond, true }
		require.NoError(s, s.client.consume(ctx, s.store, s.cfg, func(_ context.Context, r record) error {
			switch {
			case r.Offset == total-1:
				isUp.Store(true)
			case !isUp.Load():
				return errDisk
			default:
				assert.Equal(s, []int64{next, int64(len(value))}, []int64{r.Offset, int64(len(r.Value))})
				next++
			}
			return nil
		}))
		require.Equal(s, []int64{total - 1, total}, []int64{next, s.stored(0)})
	})
}

// withoutProgress is a store that keeps none.
type withoutProgress struct{ offsetstore.Store }

func (s withoutProgress) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	for i := range positions {
		positions[i].Progress = offsetstore.Progress{}
	}
	return s.Store.Commit(ctx, positions...)
}

// BenchmarkProgress gives the throughput on a FileStore over that on one which drops the progress.
// With 16 workers, one of the 10,000 keys takes 1 ms.
func BenchmarkProgress(b *testing.B) {
	const total = 2_000_000
	cfg := backlog(b, 8, total)
	for _, cfg.Workers = range []int{1, 16} {
		on := func(wrap func(offsetstore.Store) offsetstore.Store) reading {
			return onFiles(b, client{consume: func(ctx context.Context, store offsetstore.Store, cfg config, h handler) error {
				return franzConsume(ctx, wrap(store), cfg, func(ctx context.Context, r record) error {
					if cfg.Workers > 1 && string(r.Key) == "0" {
						time.Sleep(time.Millisecond)
					}
					return h(ctx, r)
				})
			}}, cfg)
		}
		b.Run(fmt.Sprint(cfg.Workers, " workers"), func(b *testing.B) {
			reportThroughput(b, total, on(func(s offsetstore.Store) offsetstore.Store { return struct{ offsetstore.Store }{s} }),
				on(func(s offsetstore.Store) offsetstore.Store { return withoutProgress{s} }))
		})
	}
}

// BenchmarkRestart gives the time to handle 1,000 records that wait among a million finished
// ones, over that to handle the million.
func BenchmarkRestart(b *testing.B) {
	const total, waiting = 1_000_000, 1000
	cfg := backlog(b, 1, total)
	cfg.StopAtEnd = true
	before := offsetstore.NewMemoryStore()
	c, err := checkpoint.New(before, checkpoint.Config{})
	require.NoError(b, err)
	p, err := c.Assign(b.Context(), cfg.Topics[0], 0, nil)
	require.NoError(b, err)
	for offset := range int64(total) {
		if ticket, _ := p.Track(b.Context(), offset); offset%(total/waiting) != 0 {
			ticket.Ack()
		}
	}
	require.NoError(b, c.Close(b.Context()))

	from := func(handles int64, start ...offsetstore.Position) reading {
		return func(ctx context.Context, _ handler) error {
			store, handled := offsetstore.NewMemoryStore(), new(atomic.Int64)
			require.NoError(b, store.Commit(ctx, start...))
			defer func() { require.Equal(b, handles, handled.Load()) }()
			return franzConsume(ctx, store, cfg, func(context.Context, record) error { handled.Add(1); return nil })
		}
	}
	for _, cfg.Workers = range []int{1, 16} {
		b.Run(fmt.Sprint(cfg.Workers, " workers"), func(b *testing.B) {
			ours, peer := compare(b, 0, from(waiting, p.Stored()), from(total))
			b.ReportMetric(ours.Seconds()/peer.Seconds(), "ratio")
		})
	}
}

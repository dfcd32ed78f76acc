package kafka

import (
	"context"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/offsetstore/offsetstore"
)

// at makes a handler that acts on one offset.
func at(offset int64, act func(context.Context, *run) error) func(context.Context, *run, record) error {
	return func(ctx context.Context, r *run, rec record) error {
		if rec.Offset != offset {
			return nil
		}
		return act(ctx, r)
	}
}

func cancelRun(_ context.Context, r *run) error {
	r.cancel()
	return nil
}

func failRun(context.Context, *run) error { return errHandler }

// firstUnhandled is the only right position for partition 0 after a run from 0.
func (r *run) firstUnhandled() (offset int64) {
	done := map[int64]bool{}
	for _, o := range r.offsets(0) {
		done[o] = true
	}
	for done[offset] {
		offset++
	}
	return offset
}

// onceFirst holds act back until all earlier records are handled, so that only
// the record at offset can be what holds the position.
func onceFirst(offset int64, act func(context.Context, *run) error) func(context.Context, *run, record) error {
	return at(offset, func(ctx context.Context, r *run) error {
		for tick := time.Tick(time.Millisecond); r.firstUnhandled() < offset && ctx.Err() == nil; {
			<-tick
		}
		return act(ctx, r)
	})
}

func TestFailedRecordIsNeverCommitted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		act  func(context.Context, *run) error
		text string
	}{
		"error":             {failRun, errHandler.Error()},
		"panic":             {func(context.Context, *run) error { panic("out of cheese") }, "out of cheese"},
		"Goexit":            {func(context.Context, *run) error { runtime.Goexit(); return nil }, "handler"},
		"own context error": {func(context.Context, *run) error { return context.Canceled }, "context canceled"},
	} {
		t.Run(name, func(t *testing.T) {
			eachCase(t, workerCounts, func(s *scene, workers int) {
				s.seed(1, 500)
				s.cfg.Workers, s.cfg.Checkpoint.Interval = workers, never
				r := s.start(onceFirst(42, c.act))
				require.ErrorContains(s, r.wait(), c.text)
				if name == "error" {
					assert.ErrorIs(s, r.err, errHandler)
				}
				stored := s.stored(0)
				assert.EqualValues(s, 42, stored)
				if workers == 1 {
					assert.Equal(s, span(0, 42), r.offsets(0))
				}

				again := s.start(nil)
				again.untilHandled(500 - int(stored))
				again.stop()
				assert.ElementsMatch(s, span(stored, 500), again.offsets(0))
			})
		})
	}
}

func TestFailedRecordIsNeverCommittedByCount(t *testing.T) {
	eachCase(t, workerCounts, func(s *scene, workers int) {
		s.seed(1, 500)
		s.cfg.Workers, s.cfg.Checkpoint.Records = workers, 1
		r := s.start(onceFirst(42, failRun))
		require.ErrorIs(s, r.wait(), errHandler)
		assert.EqualValues(s, 42, s.stored(0))
	})
}

func TestCancelCommitsWhatIsDone(t *testing.T) {
	eachCase(t, workerCounts, func(s *scene, workers int) {
		s.seed(1, 500)
		s.cfg.Workers, s.cfg.Checkpoint.Interval = workers, never
		r := s.start(at(42, cancelRun))
		require.NoError(s, r.wait())
		assert.Equal(s, r.firstUnhandled(), s.stored(0))
		if workers == 1 {
			assert.Equal(s, span(0, 43), r.offsets(0), "no handler starts after the cancel")
		}
	})
}

func TestHandlerCutShortByCancelIsACleanStop(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 100)
		s.cfg.Checkpoint.Interval = never
		r := s.start(at(42, func(ctx context.Context, r *run) error {
			r.cancel()
			<-ctx.Done()
			return ctx.Err()
		}))
		require.NoError(s, r.wait())
		assert.EqualValues(s, 42, s.stored(0))
	})
}

func TestFailingLastCommitIsAnError(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		s.cfg.Checkpoint.Interval = never
		r := s.start(nil)
		r.untilHandled(10)
		s.store.fail()
		r.cancel()
		require.ErrorIs(s, r.wait(), errDisk)
		assert.Zero(s, s.stored(0))
	})
}

func TestHandlerErrorAndFailingLastCommitAreBothReturned(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		s.cfg.Checkpoint.Interval = never
		r := s.start(at(5, func(context.Context, *run) error {
			s.store.fail()
			return errHandler
		}))
		assert.ErrorIs(s, r.wait(), errHandler)
		assert.ErrorIs(s, r.err, errDisk)
	})
}

func TestHangingStoreCannotHoldUpTheStop(t *testing.T) {
	eachCase(t, deliveries, func(s *scene, atMostOnce bool) {
		s.broker.Create(s.topic, 1)
		s.cfg.Checkpoint.AtMostOnce = atMostOnce
		r := s.start(nil)
		r.untilStored(0)
		hanging := make(chan struct{}, 1)
		s.store.beforeCommit(func() error {
			select {
			case hanging <- struct{}{}:
			default:
			}
			<-s.Context().Done() // deaf to the commit's own context, like a stuck fsync
			return errDisk
		})
		s.broker.Fill(s.topic, 0, 10)
		r.until("a commit hangs", func() bool { return len(hanging) > 0 })
		r.cancel()
		require.ErrorIs(s, r.wait(), context.DeadlineExceeded)
	})
}

func TestRidesOutAFailingStore(t *testing.T) {
	eachCase(t, deliveries, func(s *scene, atMostOnce bool) {
		s.broker.Create(s.topic, 1)
		s.cfg.Checkpoint.AtMostOnce = atMostOnce
		r := s.start(nil)
		r.untilStored(0)
		s.store.fail()
		s.broker.Fill(s.topic, 0, 10)
		r.untilLogged(errDisk.Error())
		s.store.heal()
		r.untilHandled(10)
		r.untilStored(10)
		r.stop()
		assert.Equal(s, span(0, 10), r.offsets(0))
	})
}

func TestFencedConsumerStops(t *testing.T) {
	eachCase(t, deliveries, func(s *scene, atMostOnce bool) {
		s.broker.Create(s.topic, 1)
		s.cfg.Checkpoint.AtMostOnce = atMostOnce
		r := s.start(nil)
		r.untilStored(0)
		s.store.beforeCommit(func() error {
			return &offsetstore.Error{Op: "save", Topic: s.topic, Err: offsetstore.ErrFenced}
		})
		s.broker.Fill(s.topic, 0, 10)
		require.ErrorIs(s, r.wait(), offsetstore.ErrFenced)
	})
}

func TestBadConfigIsRefusedByNameBeforeAnythingConnects(t *testing.T) {
	mistakes := []struct {
		text string
		make func(*config)
	}{
		{"Topics", func(c *config) { c.Topics = nil }},
		{"a/b", func(c *config) { c.Topics = []string{"orders", "a/b"} }},
		{"Workers", func(c *config) { c.Workers = -1 }},
		{"MaxInFlight", func(c *config) { c.Checkpoint.MaxInFlight = -1 }},
		{"OnMissing", func(c *config) { c.Checkpoint.OnMissing = 99 }},
		{"BatchSize", func(c *config) { c.BatchSize = -1 }},
		{"BatchWait", func(c *config) { c.BatchWait = -1 }},
		{"DrainTimeout", func(c *config) { c.DrainTimeout = -1 }},
		{"MaxInFlight", func(c *config) { c.BatchSize, c.Checkpoint.MaxInFlight = 11, 10 }},
		{"SingleMember", func(c *config) { c.SingleMember = true }},
	}
	eachClientOnFake(t, func(s *scene) {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(s, err)
		defer listener.Close()
		s.cfg.Broker = listener.Addr().String()
		s.useSQLite()
		refused := func(err error, text string) {
			s.Helper()
			require.ErrorIs(s, err, offsetstore.ErrInvalid)
			assert.ErrorContains(s, err, text)
		}

		good := s.cfg
		for _, mistake := range mistakes {
			s.cfg = good
			mistake.make(&s.cfg)
			for _, m := range allModes {
				refused(m.start(s, nil).wait(), mistake.text)
			}
		}
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		defer cancel()
		refused(s.client.consume(ctx, s.store, good, nil), "handler")
		refused(s.client.consumeBatch(ctx, s.store, good, nil), "handler")
		refused(s.client.consume(ctx, nil, good, func(context.Context, record) error { return nil }), "store is nil")
		refused(s.client.consumeBatch(ctx, nil, good, func(context.Context, []record) error { return nil }), "store is nil")

		require.NoError(s, listener.SetDeadline(time.Now().Add(100*time.Millisecond)))
		_, err = listener.Accept()
		assert.ErrorIs(s, err, os.ErrDeadlineExceeded, "something has connected")
	})
}

func TestDrainLetsRunningHandlersFinishAndStartsNoOther(t *testing.T) {
	eachSetup(t, allModes, func(s *scene, m mode) {
		s.seed(1, 20)
		s.cfg.DrainTimeout, s.cfg.BatchSize, s.cfg.BatchWait = forever, 3, forever
		r := m.start(s, at(5, func(ctx context.Context, r *run) error {
			r.cancel()
			time.Sleep(300 * time.Millisecond)
			return ctx.Err()
		}))
		require.NoError(s, r.wait())
		assert.Equal(s, span(0, 6), m.effects(r, 0))
		assert.EqualValues(s, 6, s.stored(0))
	})
}

func TestDrainEndsAHandlerThatOutlastsIt(t *testing.T) {
	eachCase(t, allModes, func(s *scene, m mode) {
		s.seed(1, 20)
		s.useSQLite()
		s.cfg.DrainTimeout, s.cfg.BatchSize, s.cfg.BatchWait = 300*time.Millisecond, 3, forever
		var lasted time.Duration
		r := m.start(s, at(6, func(ctx context.Context, r *run) error {
			began := time.Now()
			r.cancel()
			<-ctx.Done()
			lasted = time.Since(began)
			return ctx.Err()
		}))
		require.NoError(s, r.wait())
		assert.GreaterOrEqual(s, lasted, s.cfg.DrainTimeout)
		assert.Less(s, lasted, 5*time.Second, "that is ConsumeTx's time without a DrainTimeout")
		assert.Equal(s, span(0, 6), m.effects(r, 0))
		assert.EqualValues(s, 6, s.stored(0))
	})
}

func TestLeavesNoGoroutineBehind(t *testing.T) {
	eachClientAlone(t, func(s *scene) {
		s.seed(2, 100)
		s.cfg.Workers = 4
		before := goleak.IgnoreCurrent()
		require.ErrorIs(s, s.start(at(20, failRun)).wait(), errHandler)
		require.NoError(s, s.start(at(60, cancelRun)).wait())
		require.NoError(s, s.store.Save(s.topic, 1, 1000))
		require.Error(s, s.start(nil).wait())
		goleak.VerifyNone(s, before, metricsTicker, goleak.IgnoreAnyFunction("github.com/twmb/franz-go/pkg/kfake.(*clientConn).write"))
	})
}

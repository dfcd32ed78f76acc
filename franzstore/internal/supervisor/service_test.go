package supervisor

import (
	"context"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
)

func TestDrainTimeoutLetsRunningHandlersFinishAndStartsNone(t *testing.T) {
	for needs, finished := range map[time.Duration]int64{20 * time.Second: 1, time.Hour: 0} {
		eachMode(t, 1, func(w *world, start func(handler)) {
			w.src.fill(0, 10, 1, 0)
			w.cfg.BatchSize, w.cfg.DrainTimeout = 1, 30*time.Second
			start(taking(needs))
			began := time.Now()
			if finished == 0 {
				w.cutShort()
			} else {
				w.stop()
			}
			assert.Equal(w, min(needs, 30*time.Second), time.Since(began))
			assert.Equal(w, span(0, finished), w.offsets(0))
			if !w.cfg.Checkpoint.AtMostOnce {
				assert.Equal(w, finished, w.stored(0))
			}
		})
	}
}

func TestADrainDoesNotStartARecordThatWaitedForItsKey(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 4, 2, 0)
		w.cfg.Workers, w.cfg.DrainTimeout = 4, time.Minute
		w.start(at(0, taking(time.Second), quick))
		w.stop()
		assert.Equal(w, []int64{0, 1, 3}, w.offsets(0))
	})
}

func TestStopAtEndHandlesWhatTheLogsHeldAndNoMore(t *testing.T) {
	for _, group := range []string{"", "g"} {
		eachMode(t, 3, func(w *world, start func(handler)) {
			w.src.fill(0, 10, 3, 0)
			w.src.fill(1, 300, 3, 0)
			w.src.compacted = func(offset int64) bool { return offset >= 290 }
			w.cfg.Group, w.cfg.StopAtEnd, w.cfg.BatchWait, w.src.latency = group, true, time.Hour, time.Millisecond
			began := time.Now()
			start(taking(time.Millisecond))
			w.src.fill(0, 10, 3, 0)
			w.src.fill(2, 10, 3, 0)
			require.NoError(w, <-w.done)
			assert.Less(w, time.Since(began), 5*time.Second)
			assert.Equal(w, [][]int64{span(0, 10), span(0, 290), nil}, [][]int64{w.offsets(0), w.offsets(1), w.offsets(2)})
			assert.Equal(w, []int64{10, 300, 0}, []int64{w.stored(0), w.stored(1), w.stored(2)})
		})
	}
}

func TestStopAtEndThatIsCancelledCommitsAndSaysSo(t *testing.T) {
	for _, isDown := range []bool{false, true} {
		inWorld(t, 1, func(w *world) {
			w.src.fill(0, 1000, 1, 0)
			w.cfg.StopAtEnd, w.src.down = true, isDown
			w.start(at(300, hanging, quick))
			w.cancel()
			assert.Equal(w, context.Canceled, <-w.done)
			if !isDown {
				assert.EqualValues(w, 300, w.stored(0))
			}
		})
	}
}

func TestStopAtEndIsNoSuccessWithoutItsCommit(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		w.cfg.StopAtEnd = true
		w.start(func(context.Context, *kgo.Record) error { w.store.fail(errDisk); return nil })
		assert.ErrorIs(w, <-w.done, errDisk)
	})
}

func TestStopAtEndRefusesATopicThatDoesNotExistAndAPositionPastTheLog(t *testing.T) {
	inWorld(t, 0, func(w *world) {
		w.cfg.StopAtEnd = true
		w.start(quick)
		assert.ErrorIs(w, <-w.done, kerr.UnknownTopicOrPartition)
	})
	inWorld(t, 1, func(w *world) {
		w.cfg.StopAtEnd, w.cfg.Group = true, "g"
		require.NoError(w, w.store.Save(orders, 0, 99))
		w.start(quick)
		w.src.listener.Revoked(w.keys())
		pass(time.Minute)
		w.src.listener.Assigned(w.keys())
		assert.ErrorIs(w, <-w.done, checkpoint.ErrOutOfRange)
	})
}

func TestStopAtEndWaitsForTheOtherMembersAndDoesNotKeepThemWaiting(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		w.src.fill(1, 10, 1, 0)
		w.src.paused[keyOf(1)] = true
		w.cfg.StopAtEnd, w.cfg.Group = true, "g"
		w.start(quick)
		w.src.listener.Revoked(w.keys()[1:])
		w.src.fill(0, 1, 1, 0) // which the other member's end takes in
		for offset := range int64(9) {
			require.NoError(w, w.store.Save(orders, 1, offset+1))
			pass(standstill / 2)
		}
		require.EqualValues(w, 10, w.stored(0))
		pass(standstill)
		require.EqualValues(w, 11, w.stored(0))
		require.Empty(w, w.done)
		require.NoError(w, w.store.Save(orders, 1, 10))
		assert.NoError(w, <-w.done)
	})
}

func TestATopicThatMatchesLaterStartsAtItsBeginning(t *testing.T) {
	for _, group := range []string{"", "g"} {
		inWorld(t, 0, func(w *world) {
			w.cfg.Group, w.cfg.Topics, w.cfg.TopicPattern, w.cfg.Checkpoint.OnMissing = group, nil, regexp.MustCompile("^ord"), checkpoint.Latest
			w.start(quick)
			w.src.change(func() { w.src.logs = make([][]kgo.Record, 2) })
			w.src.fill(1, 10, 1, 0)
			pass(10 * time.Second)
			if group != "" {
				w.src.change(func() { assert.Equal(w, []string{orders}, w.src.subscribed) })
				w.src.listener.Assigned(w.keys())
				pass(0)
			}
			assert.Equal(w, span(0, 10), w.offsets(1))
			w.stop()
		})
	}
}

func TestATopicThatMatchesAtTheStartGoesByOnMissingAndMayBeDeleted(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		var monitor checkpoint.Monitor
		w.src.fill(0, 10, 1, 0)
		w.cfg.Topics, w.cfg.TopicPattern = nil, regexp.MustCompile("^ord")
		w.cfg.Checkpoint.OnMissing, w.cfg.Checkpoint.Monitor = checkpoint.Latest, &monitor
		w.start(quick)
		require.EqualValues(w, 10, w.stored(0))
		w.src.change(func() { w.src.logs = nil })
		pass(time.Minute)
		assert.NoError(w, monitor.Healthy(time.Second))
		assert.Empty(w, monitor.Stats().Partitions)
		w.stop()
	})
}

func TestAMonitorTellsAHangFromIdlenessAndFromSlowWork(t *testing.T) {
	eachMode(t, 2, func(w *world, start func(handler)) {
		var monitor checkpoint.Monitor
		w.cfg.Checkpoint.Monitor, w.cfg.BatchSize, w.cfg.BatchWait = &monitor, 2, time.Minute
		start(at(100, hanging, taking(time.Second)))
		w.src.fill(1, 1, 1, 0) // half a batch, which is no stall
		for i := range 200 {
			if pass(time.Second); i == 70 {
				w.src.fill(0, 100, 1, 0)
			}
			require.NoError(w, monitor.Healthy(3*time.Second))
		}
		w.src.fill(0, 2, 1, 0)
		pass(10 * time.Second)
		w.src.fill(0, 200, 1, 0)
		pass(2 * time.Second)
		require.ErrorContains(w, monitor.Healthy(10*time.Second), "orders/0: a record has been stalled")
		stats := monitor.Stats()
		assert.EqualValues(w, 101, stats.Handled)
		assert.Equal(w, 302-w.stored(0), stats.Partitions[0].Lag)
		assert.InDelta(w, 12, stats.Partitions[0].Stalled.Seconds(), 0.21)
		assert.Zero(w, stats.Partitions[1].Stalled)
		w.cancel()
		<-w.done
		assert.Error(w, monitor.Healthy(time.Hour))
	})
}

func TestAMonitorSeesWhatKeepsAMemberFromWorking(t *testing.T) {
	inWorld(t, 2, func(w *world) {
		var monitor checkpoint.Monitor
		recovers := func(says string, mend func()) {
			w.Helper()
			pass(time.Minute)
			require.ErrorContains(w, monitor.Healthy(30*time.Second), says)
			require.NoError(w, monitor.Healthy(2*time.Minute))
			mend()
			pass(10 * time.Second)
			require.NoError(w, monitor.Healthy(0))
		}
		w.cfg.Group, w.cfg.Checkpoint.Monitor = "g", &monitor
		w.src.silent = map[int32]bool{1: true}
		w.start(quick)
		recovers("orders/1: it has not started", func() { w.src.change(func() { w.src.silent = nil }) })

		w.src.listener.Revoked(w.keys())
		recovers("has not joined", func() { w.src.listener.Assigned(nil) })

		w.src.change(func() { w.src.down = true })
		recovers("the brokers have not answered", func() { w.src.change(func() { w.src.down = false }) })

		w.src.listener.Failed(kerr.CoordinatorNotAvailable)
		recovers("has not joined", func() { w.src.listener.Assigned(nil) })
		w.stop()

		w.cfg.Group, w.src.down = "", true
		w.start(quick)
		assert.ErrorContains(w, monitor.Healthy(time.Hour), "not started")
		w.stop()
	})
}

func TestASettingThatMakesNoSenseIsInvalid(t *testing.T) {
	for _, cfg := range []Config{
		{Config: delivery.Config{BatchSize: -1}}, {Config: delivery.Config{BatchWait: -1}}, {Config: delivery.Config{DrainTimeout: -1}},
		{Config: delivery.Config{BatchSize: 11}, Checkpoint: checkpoint.Config{MaxInFlight: 10}},
	} {
		cfg.Topics = []string{orders}
		assert.ErrorIs(t, cfg.Check(offsetstore.NewMemoryStore()), offsetstore.ErrInvalid)
	}
}

package supervisor

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
)

func TestAPartitionThatCannotBeFetchedIsUnhealthyAlsoBesideABacklog(t *testing.T) {
	for _, backlog := range []int{0, 3000} {
		eachMode(t, 2, func(w *world, start func(handler)) {
			var monitor checkpoint.Monitor
			w.cfg.Checkpoint.Monitor, w.cfg.BatchSize = &monitor, 4
			w.src.damaged = map[int32]error{0: kerr.KafkaStorageError}
			w.src.fill(1, backlog, 1, 100<<10)
			start(taking(20 * time.Millisecond))
			pass(15 * time.Second)
			require.NoError(w, monitor.Healthy(time.Second), "it has nothing to read")

			w.src.fill(0, 5, 1, 0)
			pass(15 * time.Second)
			require.ErrorContains(w, monitor.Healthy(10*time.Second), "orders/0: it could not be read")
			require.ErrorIs(w, monitor.Stats().Partitions[0].Failure, kerr.KafkaStorageError)
			require.NoError(w, monitor.Stats().Partitions[1].Failure)
			require.Regexp(w, `does not move.*partition 0.*offset 0: KAFKA_STORAGE_ERROR`, w.logged())

			w.src.change(func() { w.src.damaged = nil })
			pass(time.Minute)
			require.NoError(w, monitor.Healthy(time.Second))
			require.NoError(w, monitor.Stats().Partitions[0].Failure)
			w.stop()
		})
	}
}

func TestWithoutAMonitorAPartitionThatCannotBeFetchedIsLogged(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.start(quick)
		w.src.change(func() { w.src.paused[keyOf(0)] = true })
		w.src.fill(0, 5, 1, 0)
		pass(time.Minute)
		assert.Equal(w, 2, strings.Count(w.logged(), "no fetch brings them"))
		w.stop()
	})
}

func TestATopicThatDoesNotExistAndAMemberThatHasNotJoinedAreUnhealthy(t *testing.T) {
	for group, says := range map[string]string{"": `"orders" does not exist`, "g": "has not joined"} {
		inWorld(t, len(group), func(w *world) {
			var monitor checkpoint.Monitor
			w.cfg.Group, w.cfg.Checkpoint.Monitor = group, &monitor
			go func() {
				pass(10 * time.Second)
				assert.NoError(w, monitor.Healthy(time.Minute))
				assert.ErrorContains(w, monitor.Healthy(5*time.Second), says)
			}()
			ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
			defer cancel()
			require.NoError(w, Run(ctx, w.store, w.cfg, w.src, delivery.Handler{Record: quick}))
		})
	}
}

func TestATransactionThatHangsOnABarePositionIsUnhealthy(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		var monitor checkpoint.Monitor
		w.transactions, w.cfg.Checkpoint.Monitor, w.store.stalled = true, &monitor, make(chan struct{})
		w.src.compacted = func(int64) bool { return true }
		w.src.fill(0, 3, 1, 0)
		w.startBatches(whole(quick))
		pass(20 * time.Second)
		assert.ErrorContains(w, monitor.Healthy(10*time.Second), "orders/0")
		assert.Contains(w, w.logged(), "partition 0, offset 0")
		close(w.store.stalled)
		pass(time.Second)
		assert.NoError(w, monitor.Healthy(0))
		w.stop()
		assert.EqualValues(w, 3, w.stored(0))
	})
}

func TestAnErrorThatIsRetriedIsShownAndLoggedAtABoundedRate(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		var monitor checkpoint.Monitor
		w.cfg.Checkpoint.Monitor, w.cfg.Retry = &monitor, times(math.MaxInt, 100*time.Millisecond)
		w.src.fill(0, 1, 1, 0)
		start(failing)
		pass(50 * time.Second)
		assert.ErrorIs(w, monitor.Stats().Partitions[0].Failure, errHandler)
		assert.ErrorIs(w, monitor.Healthy(time.Second), errHandler)
		assert.Equal(w, 2, strings.Count(w.logged(), "will be tried again"))
		assert.Contains(w, w.logged(), "partition 0, offset 0, try 1: "+errHandler.Error())
		w.stop()
	})
}

func TestASlowConsumerServesEachPartitionInTurnAndIsHealthy(t *testing.T) {
	for _, atMostOnce := range []bool{false, true} {
		eachWorkerCount(t, 21, func(w *world) {
			var monitor checkpoint.Monitor
			w.cfg.Checkpoint.Monitor, w.cfg.Checkpoint.AtMostOnce = &monitor, atMostOnce
			for p := range int32(20) {
				w.src.fill(p, 100, 100, 10<<10)
			}
			w.start(taking(time.Second))
			for i := range 60 {
				if pass(time.Second); i == 20 {
					w.src.fill(20, 1, 1, 0) // while the backlog leaves no room to fetch
				}
				require.NoError(w, monitor.Healthy(2*time.Second))
			}
			for p := range int32(21) {
				assert.NotEmpty(w, w.offsets(p), "partition %d", p)
			}
			w.stop()
		})
	}
}

func TestStopAtEndTakesALogThatWasCutOrReplacedUnderAnotherMember(t *testing.T) {
	for _, id := range []string{"id", "new"} {
		inWorld(t, 2, func(w *world) {
			w.src.fill(1, 10, 1, 0)
			w.src.paused[keyOf(1)] = true
			w.cfg.StopAtEnd, w.cfg.Group, w.cfg.Checkpoint.OnOutOfRange = true, "g", checkpoint.Earliest
			w.start(quick)
			w.src.listener.Revoked(w.keys()[1:])
			w.src.change(func() { w.src.id, w.src.logs[1] = id, w.src.logs[1][:4] })
			pass(time.Minute)
			require.Empty(w, w.done)
			require.NoError(w, w.store.MemoryStore.Commit(w.Context(), offsetstore.Position{Topic: orders, Partition: 1, Offset: 4, TopicID: id}))
			pass(time.Second)
			require.Len(w, w.done, 1)
			assert.NoError(w, <-w.done)
		})
	}
}

func TestALeaderThatFallsSilentIsLogged(t *testing.T) {
	for _, monitor := range []*checkpoint.Monitor{nil, {}} {
		inWorld(t, 1, func(w *world) {
			w.cfg.Checkpoint.Monitor = monitor
			w.start(quick)
			w.src.change(func() { w.src.silent = map[int32]bool{0: true} })
			pass(time.Minute)
			assert.Equal(w, 2, strings.Count(w.logged(), "leader does not answer"))
			w.stop()
		})
	}
}

func TestAgeIsThatOfTheOldestUnfinishedRecord(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 30, 3, 0)
		for i := range w.src.logs[0] {
			w.src.logs[0][i].Timestamp = time.Now().Add(time.Duration(i-60) * time.Minute)
		}
		age := func() time.Duration { return w.cfg.Checkpoint.Monitor.Stats().Partitions[0].Age }
		w.cfg.Control.SetPaused(true, orders, nil)
		start(at(20, taking(time.Hour), quick))
		pass(time.Minute)
		assert.Equal(w, 61*time.Minute, age())
		w.cfg.Control.SetPaused(false, orders, nil)
		pass(time.Minute)
		assert.Equal(w, 42*time.Minute, age())
		pass(time.Hour)
		assert.Zero(w, age())
		w.stop()
	})
}

func TestNotReadyWhileABatchOfTheBacklogIsWithItsHandler(t *testing.T) {
	eachWay(t, func(w *world, start func(handler)) {
		w.src.fill(0, 5, 1, 0)
		start(taking(time.Second))
		pass(2 * time.Second)
		assert.Error(w, w.cfg.Checkpoint.Monitor.Ready())
		pass(time.Minute)
		w.src.fill(0, 5, 1, 0)
		pass(2 * time.Second)
		assert.NoError(w, w.cfg.Checkpoint.Monitor.Ready())
		pass(time.Minute)
		w.stop()
	})
}

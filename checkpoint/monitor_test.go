package checkpoint_test

import (
	"context"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

const patience = 5 * time.Second

// watched is a partition whose log can grow and fall silent.
type watched struct {
	*checkpoint.Monitor
	store  *fakeStore
	c      *checkpoint.Checkpointer
	p      *checkpoint.Partition
	end    atomic.Int64
	silent atomic.Bool
}

func (w *watched) bounds(ctx context.Context) (checkpoint.Bounds, error) {
	if w.silent.Load() {
		<-ctx.Done()
		return checkpoint.Bounds{}, ctx.Err()
	}
	return checkpoint.Bounds{End: w.end.Load()}, nil
}

func (w *watched) partition() checkpoint.PartitionStats { return w.Stats().Partitions[0] }

func monitored(t *testing.T, test func(*testing.T, *watched)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &watched{Monitor: &checkpoint.Monitor{}, store: newStore()}
		w.end.Store(10)
		w.c = open(t, w.store, checkpoint.Config{Monitor: w.Monitor})
		var err error
		w.p, err = w.c.Assign(ctx, topic, 0, w.bounds)
		require.NoError(t, err)
		test(t, w)
	})
}

func TestAMonitorIsHealthyFromTheStartToTheEndAndServesOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m checkpoint.Monitor
		require.ErrorContains(t, m.Healthy(time.Hour), "not started")
		require.Zero(t, m.Stats())
		for range 2 {
			c := open(t, newStore(), checkpoint.Config{Monitor: &m})
			require.Zero(t, m.Stats().Commits)
			pass(time.Minute)
			require.NoError(t, m.Healthy(0), "no partition")
			assign(t, c, 0)
			pass(time.Minute)
			require.NoError(t, m.Healthy(0), "idle")
			require.EqualValues(t, -1, m.Stats().Partitions[0].Lag)

			_, err := checkpoint.New(newStore(), checkpoint.Config{Monitor: &m})
			require.ErrorIs(t, err, offsetstore.ErrInvalid)
			require.NoError(t, c.Close(ctx))
			require.ErrorContains(t, m.Healthy(time.Hour), "stopped")
			require.Empty(t, m.Stats().Partitions)
		}
	})
}

func TestLagStaysCurrentWhileARecordIsStalled(t *testing.T) {
	monitored(t, func(t *testing.T, w *watched) {
		require.EqualValues(t, 10, w.partition().Lag)
		pass(time.Minute)
		track(t, w.p, 0).Ack()
		stuck := track(t, w.p, 1)
		track(t, w.p, 2).Ack()
		w.end.Store(201)
		pass(patience)
		require.NoError(t, w.Healthy(patience))
		pass(time.Second)
		require.ErrorContains(t, w.Healthy(patience), "orders/0: a record has been stalled for 6s")
		require.Equal(t, checkpoint.PartitionStats{Topic: topic, Committed: 1, Acked: 1, InFlight: 2, FinishedAhead: 1, Lag: 200, Stalled: 6 * time.Second}, w.partition())

		stuck.Ack()
		require.NoError(t, w.Healthy(0))
		require.NoError(t, w.p.Revoke(ctx))
		require.EqualValues(t, 3, w.Stats().Handled)
	})
}

func TestALongQueueThatMovesIsNotStalled(t *testing.T) {
	monitored(t, func(t *testing.T, w *watched) {
		var tickets []checkpoint.Ticket
		for offset := range int64(100) {
			tickets = append(tickets, track(t, w.p, offset))
		}
		for _, ticket := range tickets {
			pass(time.Second)
			require.NoError(t, w.Healthy(patience))
			ticket.Ack()
		}
	})
}

func TestATransactionThatHangsIsStalled(t *testing.T) {
	monitored(t, func(t *testing.T, w *watched) {
		done := start(func() error {
			return w.p.Transact(ctx, 1, func(int64, offsetstore.Position) error { time.Sleep(time.Minute); return nil })
		})
		pass(30 * time.Second)
		require.Equal(t, 30*time.Second, w.partition().Stalled)
		require.NoError(t, <-done)
		require.Zero(t, w.partition().Stalled)
		require.Equal(t, time.Minute, w.Stats().CommitTime)
	})
}

func TestLastingTroubleIsUnhealthyUntilItEnds(t *testing.T) {
	for name, c := range map[string]struct {
		begin func(*testing.T, *watched) (end func())
		says  string
	}{
		"commits fail": {func(_ *testing.T, w *watched) func() {
			w.store.fail(errDisk, false)
			return func() { w.store.fail(nil, false) }
		}, "orders/0: no commit has succeeded for 7s: disk on fire"},
		"a commit hangs": {func(t *testing.T, w *watched) func() { return w.store.hangNext(t) }, "orders/0: no commit has succeeded for 7s"},
		"the log is silent": {func(_ *testing.T, w *watched) func() {
			w.silent.Store(true)
			return func() { w.silent.Store(false) }
		}, "orders/0: the log has not answered for 7s"},
	} {
		t.Run(name, func(t *testing.T) {
			monitored(t, func(t *testing.T, w *watched) {
				end := c.begin(t, w)
				track(t, w.p, 0).Ack()
				pass(patience)
				require.NoError(t, w.Healthy(patience))
				pass(3 * time.Second)
				require.EqualError(t, w.Healthy(patience), c.says)
				end()
				pass(30 * time.Second)
				require.NoError(t, w.Healthy(0))
			})
		})
	}
}

func TestLagIsUnknownRatherThanOld(t *testing.T) {
	monitored(t, func(t *testing.T, w *watched) {
		w.end.Store(math.MaxInt64)
		pass(3 * time.Second)
		require.EqualValues(t, -1, w.partition().Lag)
		w.end.Store(20)
		pass(time.Second)
		require.EqualValues(t, 20, w.partition().Lag)
		w.silent.Store(true)
		pass(3 * time.Second)
		require.EqualValues(t, -1, w.partition().Lag)
	})
}

func TestTheDebugLogSaysWhereAPartitionStartsAndWhy(t *testing.T) {
	var log strings.Builder
	s := newStore()
	require.NoError(t, s.Commit(ctx, offsetstore.Position{Topic: topic, Offset: 7}, offsetstore.Position{Topic: topic, Partition: 1, Offset: 99}))
	c := open(t, s, checkpoint.Config{
		OnMissing: checkpoint.Latest, OnOutOfRange: checkpoint.Earliest,
		Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	bounds := func(context.Context) (checkpoint.Bounds, error) {
		return checkpoint.Bounds{Start: 2, End: 10, Partitions: 3}, nil
	}
	for partition := range int32(3) {
		_, err := c.Assign(ctx, topic, partition, bounds)
		require.NoError(t, err)
	}
	added, err := c.Assign(ctx, topic, 3, bounds)
	require.NoError(t, err)
	added.Lose()
	require.NoError(t, c.Close(ctx))
	for _, line := range []string{
		`assigned" topic=orders partition=0 offset=7 reason="the stored offset"`,
		`assigned" topic=orders partition=1 offset=2 reason="the stored offset was reset by OnOutOfRange"`,
		`assigned" topic=orders partition=2 offset=10 reason="nothing is stored, and OnMissing is Latest"`,
		`assigned" topic=orders partition=3 offset=2 reason="the partition is new"`,
		`lost" topic=orders partition=3 offset=2`,
		`revoked" topic=orders partition=0 offset=7`,
	} {
		require.Equal(t, 1, strings.Count(log.String(), `level=DEBUG msg="offsetstore: partition `+line), line)
	}
}

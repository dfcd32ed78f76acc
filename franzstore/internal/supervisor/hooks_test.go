package supervisor

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestOnRevokedFollowsTheLastHandlerOfAPartitionThatIsLostOrFenced(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 1000, 8, 0)
		w.cfg.Group, w.cfg.Workers = "billing", 8
		var running atomic.Int64
		hooks := w.noteHooks(func() bool { return running.Load() == 0 })
		w.start(func(context.Context, *kgo.Record) error {
			running.Add(1)
			defer running.Add(-1)
			time.Sleep(300 * time.Millisecond)
			return nil
		})
		pass(100 * time.Millisecond)
		w.src.listener.Lost(w.keys())
		w.src.listener.Assigned(w.keys())
		pass(100 * time.Millisecond)
		_, _, err := w.store.Claim(w.Context(), orders, 0)
		require.NoError(w, err)
		pass(5 * time.Second)
		w.stop()
		assert.Equal(w, []string{"assigned 0", "revoked true", "assigned 0", "revoked true", "assigned 0", "revoked false"}, hooks())
	})
}

func TestAFailedHookEndsTheConsumer(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		w.cfg.Group, w.cfg.Checkpoint.Interval = "billing", -1
		w.cfg.Checkpoint.OnAssigned = func(context.Context, offsetstore.Position) error { return errHandler }
		w.start(quick)
		require.ErrorIs(w, <-w.done, errHandler)
		require.Empty(w, w.offsets(0))

		w.cfg.Checkpoint.OnAssigned = nil
		w.cfg.Checkpoint.OnRevoked = func(context.Context, offsetstore.Position, bool) error { return errHandler }
		for _, end := range []func(){func() { w.src.listener.Revoked(w.keys()) }, func() { w.src.listener.Lost(w.keys()) }, func() { w.cancel() }} {
			w.start(quick)
			pass(time.Second)
			end()
			require.ErrorIs(w, <-w.done, errHandler)
			assert.Zero(w, w.stored(0))
		}
	})
}

func TestATopicThatIsRecreatedDuringOnAssignedIsNotReadAtTheOldOffset(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.src.fill(0, 10, 1, 0)
		require.NoError(w, w.store.MemoryStore.Commit(w.Context(), offsetstore.Position{Topic: orders, Offset: 5, TopicID: "id"}))
		w.cfg.Checkpoint.Monitor = &checkpoint.Monitor{}
		w.cfg.Checkpoint.OnAssigned = func(context.Context, offsetstore.Position) error {
			w.src.change(func() { w.src.id = "another" })
			time.Sleep(time.Minute)
			return nil
		}
		w.start(quick)
		pass(time.Hour)
		w.cancel()
		assert.ErrorIs(w, <-w.done, checkpoint.ErrTopicRecreated)
		assert.Empty(w, w.offsets(0))
	})
}

func TestSlowHooksDoNotUseUpTheTimeOfAStopsLastCommit(t *testing.T) {
	inWorld(t, 12, func(w *world) {
		slowly := func(ctx context.Context, d time.Duration) error { return taking(d)(ctx, nil) }
		w.cfg.Checkpoint.OnRevoked = func(ctx context.Context, _ offsetstore.Position, _ bool) error { return slowly(ctx, time.Second) }
		w.cfg.Checkpoint.BeforeCommit = func(ctx context.Context, _ []offsetstore.Position) error { return slowly(ctx, 10*time.Second) }
		w.start(quick)
		for range 2 { // the stop meets a flush in flight
			for partition := range int32(12) {
				w.src.fill(partition, 10, 1, 0)
			}
			pass(2 * time.Second)
		}
		w.stop()
		for partition := range int32(12) {
			assert.EqualValues(w, 20, w.stored(partition))
		}
	})
}

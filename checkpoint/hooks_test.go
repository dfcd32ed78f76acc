package checkpoint_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// hooked is a checkpointer whose hooks note each call, with the offset that is stored then.
type hooked struct {
	*checkpoint.Checkpointer
	store *fakeStore
	part  *checkpoint.Partition

	mu     sync.Mutex
	calls  []string
	during map[string]func() error // by the call's first word
}

func withHooks(t *testing.T, interval time.Duration, test func(*testing.T, *hooked)) {
	synctest.Test(t, func(t *testing.T) {
		h := &hooked{store: newStore(), during: map[string]func() error{}}
		h.Checkpointer = open(t, h.store, checkpoint.Config{
			Interval:   interval,
			OnAssigned: func(_ context.Context, start offsetstore.Position) error { return h.note("assigned", start) },
			OnRevoked: func(_ context.Context, last offsetstore.Position, lost bool) error {
				return h.note(map[bool]string{false: "revoked", true: "lost"}[lost], last)
			},
			BeforeCommit: func(_ context.Context, positions []offsetstore.Position) error { return h.note("flush", positions[0]) },
		})
		h.part = assign(t, h.Checkpointer, 0)
		require.Equal(t, []string{"assigned 0/0"}, h.take())
		track(t, h.part, 6).Ack()
		test(t, h)
	})
}

func (h *hooked) note(what string, p offsetstore.Position) error {
	stored, _ := h.store.Load(p.Topic, p.Partition)
	h.mu.Lock()
	h.calls = append(h.calls, fmt.Sprintf("%s %d/%d", what, p.Offset, *stored))
	then := h.during[what]
	h.mu.Unlock()
	if then == nil {
		return nil
	}
	return then()
}

func (h *hooked) on(what string, then func() error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.during[what] = then
}

func (h *hooked) take() (calls []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	calls, h.calls = h.calls, nil
	return calls
}

func failing() error { return errHandler }

func TestHooksAlternateAroundEveryEnd(t *testing.T) {
	again := func(t *testing.T, h *hooked) { assign(t, h.Checkpointer, 0) }
	for name, c := range map[string]struct {
		act  func(*testing.T, *hooked)
		want []string
	}{
		"Revoke": {func(t *testing.T, h *hooked) {
			require.NoError(t, h.part.Revoke(ctx))
			require.NoError(t, h.part.Revoke(ctx))
			again(t, h)
		}, []string{"revoked 7/0", "flush 7/0", "assigned 7/7", "revoked 7/7"}},
		"Lose": {func(t *testing.T, h *hooked) { h.part.Lose(); h.part.Lose(); again(t, h) }, []string{"lost 7/0", "assigned 0/0", "revoked 0/0"}},
		"Halt, and Assign": {func(t *testing.T, h *hooked) {
			h.part.Halt()
			require.Empty(t, h.take())
			again(t, h)
		}, []string{"lost 7/0", "assigned 0/0", "revoked 0/0"}},
		"Halt, and Close": {func(_ *testing.T, h *hooked) { h.part.Halt() }, []string{"lost 7/0"}},
		"Seek":            {func(t *testing.T, h *hooked) { require.NoError(t, h.part.Seek(ctx, 50)) }, []string{"revoked 7/0", "flush 7/0", "assigned 50/50", "revoked 50/50"}},
		"a fence": {func(t *testing.T, h *hooked) {
			h.store.fail(offsetstore.ErrFenced, false)
			require.ErrorIs(t, h.Commit(ctx), offsetstore.ErrFenced)
			h.store.fail(nil, false)
			again(t, h)
		}, []string{"flush 7/0", "lost 7/0", "assigned 0/0", "revoked 0/0"}},
	} {
		t.Run(name, func(t *testing.T) {
			withHooks(t, -1, func(t *testing.T, h *hooked) {
				c.act(t, h)
				require.NoError(t, h.Close(ctx))
				assert.Equal(t, c.want, h.take())
			})
		})
	}
}

func TestAFailedOnRevokedCancelsTheLastCommit(t *testing.T) {
	for name, end := range map[string]func(*hooked) error{
		"Revoke": func(h *hooked) error { return h.part.Revoke(ctx) },
		"Close":  func(h *hooked) error { return h.Close(ctx) },
		"Seek":   func(h *hooked) error { return h.part.Seek(ctx, 50) },
		"Lose":   func(h *hooked) error { h.part.Lose(); return h.Commit(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			withHooks(t, time.Second, func(t *testing.T, h *hooked) {
				slowly := func() error { time.Sleep(3 * time.Second); return errHandler } // the interval comes meanwhile
				h.on("revoked", slowly)
				h.on("lost", slowly)
				err := end(h)
				require.ErrorIs(t, err, errHandler)
				assert.True(t, checkpoint.IsPermanent(err))
				pass(time.Minute)
				assert.Zero(t, stored(t, h.store))
				assert.Len(t, h.take(), 1)
			})
		})
	}
}

func TestTheLastCommitOutlastsAnOnRevokedThatUsesUpItsTime(t *testing.T) {
	withHooks(t, -1, func(t *testing.T, h *hooked) {
		h.on("revoked", func() error { time.Sleep(2 * time.Second); return nil })
		require.NoError(t, h.part.Revoke(within(t, time.Second)))
		assert.EqualValues(t, 7, stored(t, h.store))
	})
}

func TestAFailedOnAssignedIsPermanentAndIsOwedNothing(t *testing.T) {
	for _, fail := range []func() error{failing, func() error { panic(errHandler) }} {
		withHooks(t, -1, func(t *testing.T, h *hooked) {
			h.part.Lose()
			h.take()
			h.on("assigned", fail)
			_, err := h.Assign(ctx, topic, 0, nil)
			require.ErrorContains(t, err, errHandler.Error())
			assert.True(t, checkpoint.IsPermanent(err))
			require.NoError(t, h.Close(ctx))
			assert.Equal(t, []string{"assigned 0/0"}, h.take())
		})
	}
}

func TestBeforeCommitHoldsTheCommitBackUntilItSucceeds(t *testing.T) {
	withHooks(t, -1, func(t *testing.T, h *hooked) {
		h.on("flush", failing)
		require.ErrorIs(t, h.Commit(ctx), errHandler)
		pass(time.Minute)
		assert.Zero(t, stored(t, h.store))
		assert.ErrorIs(t, h.Stats().Partitions[0].Failure, errHandler)

		h.on("flush", func() error { track(t, h.part, 7).Ack(); h.on("flush", nil); return nil })
		pass(time.Minute)
		assert.EqualValues(t, 7, stored(t, h.store), "what was acked during the call is not covered")
	})
}

func TestASeekDoesNotPassWhatBeforeCommitCannotFlush(t *testing.T) {
	withHooks(t, -1, func(t *testing.T, h *hooked) {
		h.on("flush", failing)
		require.ErrorIs(t, h.part.Seek(ctx, 50), errHandler)
		h.on("flush", nil)
		pass(time.Minute)
		assert.Zero(t, stored(t, h.store))
		assert.ErrorIs(t, h.Close(ctx), errHandler)
	})
}

// OnRevoked drops the buffer of a partition that is lost, so a later BeforeCommit has nothing to refuse.
func TestAWriteThatWaitsForAHookLeavesOutAPartitionThatIsLost(t *testing.T) {
	withHooks(t, -1, func(t *testing.T, h *hooked) {
		other := assign(t, h.Checkpointer, 1)
		track(t, other, 0).Ack()
		flushed := make(chan struct{})
		h.on("flush", func() error { <-flushed; return nil })
		first := start(func() error { return other.Commit(ctx) })
		second := start(func() error { return h.part.Commit(ctx) })
		lost := start(func() error { h.part.Lose(); return nil })
		close(flushed)
		require.NoError(t, <-first)
		require.ErrorIs(t, <-second, checkpoint.ErrRevoked)
		<-lost
		assert.Zero(t, stored(t, h.store))
		assert.Zero(t, h.Stats().Failures)
	})
}

func TestBeforeCommitIsRefusedWhereRecordsAreNotAckedFirst(t *testing.T) {
	withHooks(t, -1, func(t *testing.T, h *hooked) {
		assert.ErrorIs(t, h.part.Transact(ctx, 9, func(int64, offsetstore.Position) error { return nil }), offsetstore.ErrInvalid)
	})
	_, err := checkpoint.New(newStore(), checkpoint.Config{AtMostOnce: true, BeforeCommit: func(context.Context, []offsetstore.Position) error { return nil }})
	assert.ErrorIs(t, err, offsetstore.ErrInvalid)
}

func TestReadyOnceEachPartitionHasReachedTheEndOfItsAssignment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var monitor checkpoint.Monitor
		require.Error(t, monitor.Ready())
		c := open(t, newStore(), checkpoint.Config{Monitor: &monitor, OnAssigned: func(context.Context, offsetstore.Position) error {
			assert.Error(t, monitor.Ready(), "the state is not loaded yet")
			return nil
		}})
		require.ErrorContains(t, monitor.Ready(), "no partition")
		began := time.Now()
		growing := func(context.Context) (checkpoint.Bounds, error) {
			return checkpoint.Bounds{End: 12 + int64(time.Since(began).Seconds()), Unstable: 2}, nil
		}
		assign(t, c, 1)
		require.NoError(t, monitor.Ready())
		p, err := c.Assign(ctx, topic, 0, growing)
		require.NoError(t, err)
		pass(time.Minute)
		require.NoError(t, p.Mark(9, ""))
		last := track(t, p, 9)
		require.ErrorContains(t, monitor.Ready(), "orders/0: it is at offset 9 of 10")
		last.Ack()
		require.NoError(t, monitor.Ready())

		require.NoError(t, p.Seek(ctx, 10))
		require.ErrorContains(t, monitor.Ready(), "offset 10 of 70")
		require.NoError(t, p.Revoke(ctx))
		require.NoError(t, monitor.Ready())
		c.ExpectPartitions(failing)
		require.ErrorIs(t, monitor.Ready(), errHandler)
		require.NoError(t, c.Close(ctx))
		require.ErrorContains(t, monitor.Ready(), "not running")
	})
}

func TestAMarkThatGoesBackIsRefused(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, _ *fakeStore, _ *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.NoError(t, p.Mark(900, ""))
		require.NoError(t, p.Mark(900, ""))
		require.ErrorIs(t, p.Mark(12, ""), offsetstore.ErrInvalid, "as in a file that was rotated")
		assert.EqualValues(t, 900, p.Next())
	})
}

func TestAFenceInATransactionEndsOnlyThePartitionsThatItNames(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		other := assign(t, c, 1)
		next := map[*checkpoint.Partition]int64{p: 5, other: 8}
		require.NoError(t, c.TransactAll(ctx, next, func(moves []offsetstore.Move) error { return s.Commit(ctx, moves[0].To, moves[1].To) }))
		assert.Equal(t, []int64{5, 8}, []int64{p.Stored().Offset, other.Stored().Offset})

		next[p], next[other] = 6, 9
		require.Error(t, c.TransactAll(ctx, next, func(moves []offsetstore.Move) error {
			assert.Equal(t, []int64{5, 8}, []int64{moves[0].From, moves[1].From})
			return &offsetstore.Error{Topic: topic, Partition: 1, Err: offsetstore.ErrFenced}
		}))
		assert.NoError(t, p.Err())
		assert.EqualValues(t, 5, p.Next())
		assert.ErrorIs(t, other.Err(), offsetstore.ErrFenced)
	})
}

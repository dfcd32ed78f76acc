package checkpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// moveAndAnswer is a transaction that lands if it begins at the stored offset, whatever it answers.
func moveAndAnswer(t *testing.T, s *fakeStore, answer error) func(int64, offsetstore.Position) error {
	return func(from int64, to offsetstore.Position) error {
		if from != stored(t, s) {
			return offsetstore.ErrFenced
		}
		require.NoError(t, s.MemoryStore.Commit(ctx, to))
		return answer
	}
}

func TestNoCommitUndoesATransactionThatMayHaveLanded(t *testing.T) {
	for name, change := range map[string]func(*checkpoint.Partition) error{
		"SetMetadata": func(p *checkpoint.Partition) error { return p.SetMetadata("second try") },
		"Advance":     func(p *checkpoint.Partition) error { return p.Advance(1) },
	} {
		t.Run(name+", and it did", func(t *testing.T) {
			bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
				require.Equal(t, errDisk, p.Transact(ctx, 100, moveAndAnswer(t, s, errDisk)))
				require.NoError(t, change(p))
				pass(time.Minute)
				require.ErrorIs(t, c.Commit(ctx), offsetstore.ErrInvalid)
				require.EqualValues(t, 100, stored(t, s))
				require.ErrorIs(t, p.Transact(ctx, 100, moveAndAnswer(t, s, nil)), offsetstore.ErrFenced)
			})
		})
		t.Run(name+", and it did not", func(t *testing.T) {
			bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
				require.Equal(t, errDisk, p.Transact(ctx, 100, func(int64, offsetstore.Position) error { return errDisk }))
				require.NoError(t, change(p))
				require.NoError(t, p.Transact(ctx, 50, moveAndAnswer(t, s, nil)))
				require.Equal(t, p.Metadata(), position(t, s, 0).Metadata)
				require.NoError(t, p.Advance(60))
				require.EqualValues(t, 60, committed(t, c, s))
			})
		})
	}
}

func TestWhatATransactionInDoubtHoldsBackIsNotCalledStored(t *testing.T) {
	for name, store := range map[string]func(*checkpoint.Checkpointer, *checkpoint.Partition) error{
		"Commit":     func(_ *checkpoint.Checkpointer, p *checkpoint.Partition) error { return p.Commit(ctx) },
		"Revoke":     func(_ *checkpoint.Checkpointer, p *checkpoint.Partition) error { return p.Revoke(ctx) },
		"SetSkipped": func(_ *checkpoint.Checkpointer, p *checkpoint.Partition) error { return p.SetSkipped(ctx, 7, true) },
		"Process": func(_ *checkpoint.Checkpointer, p *checkpoint.Partition) error {
			return p.Process(ctx, 50, func() error { return nil })
		},
		"Close": func(c *checkpoint.Checkpointer, _ *checkpoint.Partition) error { return c.Close(ctx) },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
				other := assign(t, c, 1)
				require.Equal(t, errDisk, p.Transact(ctx, 100, func(int64, offsetstore.Position) error { return errDisk }))
				require.NoError(t, p.Commit(ctx), "nothing has changed")
				require.NoError(t, p.Advance(1))
				require.NoError(t, other.Advance(10))
				pass(time.Minute)
				require.EqualValues(t, 10, position(t, s, 1).Offset)

				began := time.Now()
				require.ErrorContains(t, store(c, p), "may have stored 100")
				require.Zero(t, time.Since(began))
				require.Zero(t, stored(t, s))
			})
		})
	}
}

func TestATransactionThatIsRefusedLeavesNoDoubt(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		gone := assign(t, c, 1)
		require.NoError(t, gone.Revoke(ctx))
		err := c.TransactAll(ctx, map[*checkpoint.Partition]int64{p: 100, gone: 100}, func([]offsetstore.Move) error { return nil })
		require.ErrorIs(t, err, checkpoint.ErrRevoked)
		require.NoError(t, p.Advance(10))
		require.EqualValues(t, 10, committed(t, c, s))
	})
}

func TestASeekIsStoredOverATransactionThatMayHaveLanded(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, _ *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.Equal(t, errDisk, p.Transact(ctx, 100, moveAndAnswer(t, s, errDisk)))
		require.NoError(t, p.Seek(ctx, 0))
		require.Zero(t, stored(t, s))
	})
}

func TestATransactionThatWaitsForACommitIsJudgedByTheLogToo(t *testing.T) {
	withWatchedLog(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, _ *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
		require.NoError(t, p.Advance(110))
		release := s.hangNext(t)
		pass(time.Second + time.Millisecond)
		log.change(func() { log.now.Start = 700 })
		done := start(func() error { return p.Transact(ctx, 701, moveAndAnswer(t, s, nil)) })
		release()
		require.ErrorIs(t, <-done, checkpoint.ErrOutOfRange)
		require.EqualValues(t, 110, stored(t, s))
	})
}

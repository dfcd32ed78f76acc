package checkpoint_test

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestCommitsByInterval(t *testing.T) {
	for interval, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: time.Minute} {
		bubble(t, checkpoint.Config{Interval: interval}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
			track(t, p, 0).Ack()
			pass(want - 1)
			require.Zero(t, stored(t, s))
			pass(1)
			require.EqualValues(t, 1, stored(t, s))
			pass(10 * want)
			require.Len(t, s.written(), 1)
		})
	}
}

func TestCommitsByCountAndNeverByANegativeInterval(t *testing.T) {
	bubble(t, checkpoint.Config{Interval: -1, Records: 3}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		for offset := range int64(10) {
			ticket := track(t, p, offset)
			ticket.Ack()
			ticket.Ack()
			pass(time.Hour)
			require.Equal(t, (offset+1)/3*3, stored(t, s))
		}
	})
}

func TestCommitAsyncReturnsAtOnceAndReportsOnce(t *testing.T) {
	for _, want := range []error{nil, errDisk} {
		bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
			track(t, p, 0).Ack()
			s.fail(want, false)
			release := s.hangNext(t)
			done := make(chan error, 2)
			c.CommitAsync(func(err error) { done <- err })
			synctest.Wait()
			require.Empty(t, done)
			release()
			require.ErrorIs(t, c.Close(ctx), want)
			require.Len(t, done, 1)
			require.ErrorIs(t, <-done, want)
		})
	}
}

func TestUnchangedPartitionsAreNotWritten(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		other := assign(t, c, 1)
		s.take()
		track(t, p, 0)
		track(t, other, 6).Ack()
		require.NoError(t, c.Commit(ctx))
		require.NoError(t, other.Seek(ctx, 7))
		require.NoError(t, other.Revoke(ctx))
		assign(t, c, 1)
		require.NoError(t, c.Close(ctx))
		require.Equal(t, [][]offsetstore.Position{{{Topic: topic, Partition: 1, Offset: 7}}}, s.written())
	})
}

func TestAfterAFailedWriteEvenTheOldValueIsWrittenAgain(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 9).Ack()
		s.fail(errDisk, true)
		require.ErrorIs(t, c.Commit(ctx), errDisk)
		s.fail(nil, false)
		require.NoError(t, p.Seek(ctx, 0))
		require.Zero(t, stored(t, s))
	})
}

func TestFailedCommitsAreReportedAndRetriedWithBackoffAndTheNewestValues(t *testing.T) {
	var log bytes.Buffer
	var results []error
	cfg := checkpoint.Config{Interval: -1, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		OnCommit: func(_ []offsetstore.Position, err error) { results = append(results, err) }}
	bubble(t, cfg, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.Empty(t, log.String())
		track(t, p, 0).Ack()
		s.fail(errDisk, false)
		require.ErrorIs(t, c.Commit(ctx), errDisk)
		pass(12 * time.Second)
		track(t, p, 1).Ack()
		s.fail(nil, false)
		pass(time.Hour)
		require.EqualValues(t, 2, stored(t, s))

		_, times := s.take()
		longest := 100 * time.Millisecond
		for i := range times[1:] {
			require.InDelta(t, longest*7/8, times[i+1].Sub(times[i]), float64(longest/8), "pause %d", i)
			longest = min(2*longest, 5*time.Second)
		}
		require.Equal(t, slices.Concat([]error{nil}, slices.Repeat([]error{errDisk}, len(times)-1), []error{nil}), results)
		require.Contains(t, log.String(), errDisk.Error())

		track(t, p, 2).Ack()
		pass(time.Hour)
		require.Empty(t, s.written(), "the retries end with the first success")
	})
}

func TestASeekThatWasCutShortIsRetried(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.ErrorIs(t, p.Seek(cancelled(), 7), context.Canceled)
		pass(time.Second)
		require.EqualValues(t, 7, stored(t, s))
	})
}

func TestAHungWriteNeverLandsAfterANewerOne(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 9).Ack()
		release := s.hangNext(t)
		require.ErrorIs(t, c.Commit(ctx), context.DeadlineExceeded)
		require.ErrorIs(t, p.Seek(ctx, 0), context.DeadlineExceeded)
		require.ErrorIs(t, c.Commit(ctx), context.DeadlineExceeded)
		pass(time.Hour)
		require.Len(t, s.written(), 1)
		release()
		pass(time.Minute)
		require.Len(t, s.written(), 1)
		require.Zero(t, stored(t, s))
	})
}

func TestAssignWaitsForTheLastHoldersHungWrite(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 9).Ack()
		release := s.hangNext(t)
		require.Error(t, p.Revoke(ctx))
		_, err := c.Assign(ctx, topic, 0, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		done := start(func() (err error) { p, err = c.Assign(ctx, topic, 0, nil); return err })
		require.Empty(t, done)
		release()
		require.NoError(t, <-done)
		require.EqualValues(t, 10, p.Next())
	})
}

func TestAHungPartitionDoesNotSlowTheOthersForGood(t *testing.T) {
	bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		other := assign(t, c, 1)
		track(t, p, 0).Ack()
		s.hangNext(t)
		pass(40 * time.Second)
		for offset := range int64(5) {
			track(t, other, offset).Ack()
			pass(time.Second)
			require.Equal(t, offset+1, position(t, s, 1).Offset)
		}
	})
}

func TestLoseStartsNoFurtherWrite(t *testing.T) {
	bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 0).Ack()
		s.fail(errDisk, false)
		require.Error(t, c.Commit(ctx))
		s.take()
		p.Lose()
		pass(time.Minute)
		require.NoError(t, p.Revoke(ctx))
		require.NoError(t, c.Close(ctx))
		require.Empty(t, s.written())
	})
}

func TestStats(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		assign(t, c, 10)
		assign(t, c, 2)
		assign(t, c, 3).Lose()
		track(t, p, 0).Ack()
		pass(time.Minute)
		require.NoError(t, c.Commit(ctx))
		success := time.Now()
		track(t, p, 1).Ack()
		track(t, p, 2)
		track(t, p, 3).Ack()
		pass(time.Minute)
		s.fail(errDisk, false)
		require.Error(t, c.Commit(ctx))
		require.Equal(t, checkpoint.Stats{
			Partitions: []checkpoint.PartitionStats{{Topic: topic, Committed: 1, Acked: 2, InFlight: 2, FinishedAhead: 1, Lag: -1, Failure: errDisk}, {Topic: topic, Partition: 2, Lag: -1}, {Topic: topic, Partition: 10, Lag: -1}},
			Commits:    5, Failures: 1, LastError: errDisk, LastSuccess: success, Handled: 3,
		}, c.Stats())
	})
}

func TestStatsCountAHungWriteOnce(t *testing.T) {
	bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 0).Ack()
		s.fail(errDisk, false)
		release := s.hangNext(t)
		pass(time.Hour)
		require.EqualValues(t, 1, c.Stats().Failures)
		require.ErrorIs(t, c.Stats().LastError, context.DeadlineExceeded)
		s.fail(nil, false)
		release()
		pass(time.Minute)
		require.EqualValues(t, 1, c.Stats().Failures)
		require.EqualValues(t, 1, stored(t, s))
	})
}

func TestAPartitionThatTheStoreRefusesHoldsBackNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := damagedFrom5{offsetstore.NewMemoryStore()}
		c := open(t, s, checkpoint.Config{})
		damaged, sound := assign(t, c, 0), assign(t, c, 1)
		require.NoError(t, damaged.Mark(5, ""))
		require.NoError(t, sound.Mark(10, ""))
		pass(10 * time.Second)
		require.ErrorIs(t, damaged.Err(), offsetstore.ErrCorrupt)
		require.EqualValues(t, 10, position(t, s, 1).Offset)

		require.NoError(t, sound.Mark(20, ""))
		require.ErrorIs(t, c.Close(ctx), offsetstore.ErrCorrupt)
		require.EqualValues(t, 20, position(t, s, 1).Offset)
	})
}

// damagedFrom5 refuses every batch that takes partition 0 to offset 5.
type damagedFrom5 struct{ *offsetstore.MemoryStore }

func (s damagedFrom5) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	for _, p := range positions {
		if p.Partition == 0 && p.Offset >= 5 {
			return &offsetstore.Error{Op: "save", Topic: p.Topic, Err: offsetstore.ErrCorrupt}
		}
	}
	return s.MemoryStore.Commit(ctx, positions...)
}

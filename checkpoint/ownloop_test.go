package checkpoint_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestDrainWaitsForEveryTicketAndThenCommits(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		other := assign(t, c, 1)
		tickets := []checkpoint.Ticket{track(t, p, 0), track(t, p, 1), track(t, other, 6)}
		drained := start(func() error { return c.Drain(ctx) })
		track(t, assign(t, c, 2), 0) // a later one is not waited for
		for _, i := range []int{1, 2, 0} {
			pass(time.Hour)
			require.Empty(t, drained)
			tickets[i].Ack()
		}
		require.NoError(t, <-drained)
		require.EqualValues(t, 2, stored(t, s))
		require.EqualValues(t, 7, position(t, s, 1).Offset)
	})
}

func TestDrainSaysWhyItDidNotStoreEverything(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 0).Ack()
		open := track(t, p, 1)
		failed, fail := context.WithCancelCause(ctx)
		drained := start(func() error { return c.Drain(failed) })
		fail(errHandler)
		err := <-drained
		require.ErrorIs(t, err, errHandler)
		require.ErrorContains(t, err, `"orders" partition 0: a ticket is not acked, so the position stays at 1`)

		open.Ack()
		s.fail(errDisk, false)
		require.ErrorIs(t, c.Drain(ctx), errDisk)
		s.fail(nil, false)

		track(t, p, 2)
		drained = start(func() error { return c.Drain(ctx) })
		require.NoError(t, c.Close(ctx))
		require.ErrorIs(t, <-drained, offsetstore.ErrClosed)
	})
}

func TestDrainDoesNotWaitForAPartitionThatHasEnded(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, _ *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 0)
		drained := start(func() error { return c.Drain(ctx) })
		p.Lose()
		require.NoError(t, <-drained)
	})
}

func TestAPartitionThatHasEndedByItselfIsAnErrorUntilItsOwnerDealsWithIt(t *testing.T) {
	for _, cause := range []error{offsetstore.ErrFenced, offsetstore.ErrBroken} {
		for name, dealWithIt := range map[string]func(*testing.T, *checkpoint.Checkpointer, *checkpoint.Partition){
			"Assign": func(t *testing.T, c *checkpoint.Checkpointer, _ *checkpoint.Partition) { assign(t, c, 0) },
			"Lose":   func(_ *testing.T, _ *checkpoint.Checkpointer, p *checkpoint.Partition) { p.Lose() },
			"Revoke": func(t *testing.T, _ *checkpoint.Checkpointer, p *checkpoint.Partition) {
				require.ErrorIs(t, p.Revoke(ctx), cause)
			},
			"Close": func(t *testing.T, c *checkpoint.Checkpointer, _ *checkpoint.Partition) {
				require.ErrorIs(t, c.Close(ctx), cause)
			},
		} {
			t.Run(name, func(t *testing.T) {
				bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
					s.fail(cause, false)
					require.NoError(t, p.Mark(1000, ""))
					pass(time.Minute)
					s.fail(nil, false)
					async := make(chan error)
					c.CommitAsync(func(err error) { async <- err })
					for _, err := range []error{<-async, c.Commit(ctx), c.Drain(ctx), p.Commit(ctx), p.Mark(1001, ""), context.Cause(p.Context())} {
						require.ErrorIs(t, err, cause)
					}
					dealWithIt(t, c, p)
					require.NoError(t, c.Close(ctx))
				})
			})
		}
	}
}

func TestNoRecordIsAdmittedOnACancelledContext(t *testing.T) {
	for _, cfg := range []checkpoint.Config{byHand, atMostOnce} {
		bubble(t, cfg, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
			_, err := p.Track(cancelled(), 0)
			require.ErrorIs(t, err, context.Canceled)
			_, err = p.TrackRange(cancelled(), 0, 5)
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorIs(t, p.Process(cancelled(), 5, func() error { return errHandler }), context.Canceled)
			require.Empty(t, s.written())

			track(t, p, 0).Ack()
			require.EqualValues(t, 1, committed(t, c, s))
		})
	}
}

func TestThePositionNeverRestsInsideARange(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		first, err := p.TrackRange(ctx, 0, 10)
		require.NoError(t, err)
		second, err := p.TrackRange(ctx, 10, 25)
		require.NoError(t, err)
		for _, bad := range [][2]int64{{24, 30}, {25, 25}, {30, 26}, {-1, 30}} {
			_, err = p.TrackRange(ctx, bad[0], bad[1])
			require.ErrorIs(t, err, offsetstore.ErrInvalid, bad)
		}
		first.Ack()
		require.EqualValues(t, 10, committed(t, c, s))
		second.Ack()
		require.EqualValues(t, 25, committed(t, c, s))
	})
}

func TestMarkMovesForwardWithItsMetadataAndCountsAsAnAck(t *testing.T) {
	bubble(t, checkpoint.Config{Interval: -1, Records: 2}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.NoError(t, p.Mark(5, "five"))
		require.NoError(t, p.Mark(5, "again"))
		require.ErrorIs(t, p.Mark(6, "\x00"), offsetstore.ErrInvalid)
		pass(time.Hour)
		require.Empty(t, s.written())
		require.Equal(t, "five", p.Metadata())

		require.NoError(t, p.Mark(9, "nine"))
		pass(0)
		require.Equal(t, offsetstore.Position{Topic: topic, Offset: 9, Metadata: "nine"}, position(t, s, 0))

		ticket := track(t, p, 9)
		require.NoError(t, p.Mark(12, "twelve"))
		require.EqualValues(t, 9, committed(t, c, s), "it passed a ticket")
		ticket.Ack()
		require.NoError(t, p.Revoke(ctx))
		require.Equal(t, offsetstore.Position{Topic: topic, Offset: 12, Metadata: "twelve"}, position(t, s, 0))
		require.ErrorIs(t, p.Mark(13, ""), checkpoint.ErrRevoked)
	})
}

func TestTheFallbackComesAfterTheStoreAndBeforeOnMissing(t *testing.T) {
	at := func(offset int64) *offsetstore.Position { return &offsetstore.Position{Topic: topic, Offset: offset} }
	for name, tc := range map[string]struct {
		stored, fallback *offsetstore.Position
		failure, err     error
		cfg              checkpoint.Config
		want             int64
	}{
		"stored":              {stored: at(120), fallback: at(150), failure: errDisk, want: 120},
		"taken over":          {fallback: at(150), cfg: checkpoint.Config{OnMissing: checkpoint.Fail}, want: 150},
		"neither":             {cfg: checkpoint.Config{OnMissing: checkpoint.Latest}, want: 200},
		"unknown":             {failure: errDisk, err: errDisk},
		"negative":            {fallback: at(-1), err: offsetstore.ErrInvalid},
		"out of range":        {fallback: at(99), err: checkpoint.ErrOutOfRange},
		"out of range, reset": {fallback: at(99), cfg: checkpoint.Config{OnOutOfRange: checkpoint.Latest}, want: 200},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newStore()
				c := open(t, s, tc.cfg)
				if tc.stored != nil {
					require.NoError(t, s.Commit(ctx, *tc.stored))
					s.take()
				}
				p, err := c.AssignFrom(ctx, topic, 0, bounds(100, 200, "id"), func(context.Context) (*offsetstore.Position, error) {
					return tc.fallback, tc.failure
				})
				require.ErrorIs(t, err, tc.err)
				if err != nil {
					require.Empty(t, s.written())
					return
				}
				require.Equal(t, tc.want, p.Next())
				require.Equal(t, offsetstore.Position{Topic: topic, Offset: tc.want, TopicID: "id"}, position(t, s, 0))
			})
		})
	}
}

func TestEverySpellingOfATopicIDIsTheSameTopic(t *testing.T) {
	const kafkas, none = "-_-_AAAAAAAAAAAAAAAAAQ", "AAAAAAAAAAAAAAAAAAAAAA=="
	spellings := []string{kafkas, kafkas + "==", "+/+/AAAAAAAAAAAAAAAAAQ", "+/+/AAAAAAAAAAAAAAAAAQ=="}
	for _, storedAs := range append(spellings, none) {
		for _, given := range spellings {
			s := newStore()
			require.NoError(t, s.Commit(ctx, offsetstore.Position{Topic: topic, Offset: 150, TopicID: storedAs}))
			_, err := open(t, s, checkpoint.Config{OnOutOfRange: checkpoint.Latest}).Assign(ctx, topic, 0, bounds(100, 200, given))
			require.NoError(t, err)
			require.Equal(t, offsetstore.Position{Topic: topic, Offset: 150, TopicID: kafkas}, position(t, s, 0))
		}
	}
	require.Empty(t, checkpoint.CanonicalTopicID(none))
	require.Equal(t, "inode/12+3", checkpoint.CanonicalTopicID("inode/12+3"))
}

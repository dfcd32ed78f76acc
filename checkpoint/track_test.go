package checkpoint_test

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestTheOldestUnackedRecordHoldsThePosition(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		var tickets []checkpoint.Ticket
		for offset := range int64(10) {
			tickets = append(tickets, track(t, p, offset))
		}
		for _, i := range []int{9, 0, 4, 2, 8, 1, 7, 5, 6, 2} {
			tickets[i].Ack()
		}
		checkpoint.Ticket{}.Ack()
		require.EqualValues(t, 3, committed(t, c, s))
		tickets[3].Ack()
		require.EqualValues(t, 10, committed(t, c, s))
	})
}

func TestGapsNeverStallThePosition(t *testing.T) {
	bubble(t, checkpoint.Config{MaxInFlight: 3}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		a, b, last := track(t, p, 5), track(t, p, 1<<40), track(t, p, math.MaxInt64-1)
		last.Ack()
		a.Ack()
		require.EqualValues(t, 6, committed(t, c, s))
		b.Ack()
		require.Equal(t, int64(math.MaxInt64), committed(t, c, s))
	})
}

func TestALateAckChangesNothing(t *testing.T) {
	for _, how := range []string{"Revoke", "Lose", "Seek"} {
		t.Run(how, func(t *testing.T) {
			bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
				old := track(t, p, 0)
				switch how {
				case "Revoke":
					require.NoError(t, p.Revoke(ctx))
					p = assign(t, c, 0)
				case "Lose":
					p.Lose()
					p = assign(t, c, 0)
				default:
					require.NoError(t, p.Seek(ctx, 0))
				}
				again := track(t, p, 0)
				old.Ack()
				require.Zero(t, committed(t, c, s))
				again.Ack()
				require.EqualValues(t, 1, committed(t, c, s))
			})
		})
	}
}

func TestBadArgumentsAreInvalidAndChangeNothing(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 5).Ack()
		for _, offset := range []int64{5, 4, -1, math.MaxInt64} {
			_, err := p.Track(ctx, offset)
			require.ErrorIs(t, err, offsetstore.ErrInvalid, offset)
		}
		for _, err := range []error{p.Process(ctx, 5, succeed), p.Process(ctx, 9, nil), p.Seek(ctx, -1), p.SetMetadata("\x00")} {
			require.ErrorIs(t, err, offsetstore.ErrInvalid)
		}
		require.EqualValues(t, 6, committed(t, c, s))
	})
}

func TestTrackWaitsWhileFull(t *testing.T) {
	for event, want := range map[string]error{
		"Ack": nil, "cancel": context.Canceled,
		"Seek": checkpoint.ErrRevoked, "Revoke": checkpoint.ErrRevoked, "Lose": checkpoint.ErrRevoked, "Close": checkpoint.ErrRevoked,
	} {
		t.Run("until "+event, func(t *testing.T) {
			bubble(t, checkpoint.Config{MaxInFlight: 2}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				oldest := track(t, p, 0)
				track(t, p, 1)
				done := start(func() error { _, err := p.Track(ctx, 2); return err })
				require.Empty(t, done)
				map[string]func(){
					"Ack": oldest.Ack, "cancel": cancel, "Lose": p.Lose,
					"Seek":   func() { require.NoError(t, p.Seek(ctx, 0)) },
					"Revoke": func() { require.NoError(t, p.Revoke(ctx)) },
					"Close":  func() { require.NoError(t, c.Close(ctx)) },
				}[event]()
				require.ErrorIs(t, <-done, want)
			})
		})
	}
}

func TestTrackAndAckNeverWaitForTheStore(t *testing.T) {
	bubble(t, checkpoint.Config{Records: 1}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		s.hangNext(t)
		began := time.Now()
		for offset := range int64(100) {
			track(t, p, offset).Ack()
			pass(0)
		}
		require.Zero(t, time.Since(began))
		require.EqualValues(t, 100, c.Stats().Partitions[0].Acked)
	})
}

func TestAFailedBatchIsNeverCommittedOrJumped(t *testing.T) {
	for name, handle := range map[string]func() error{
		"error":  func() error { return errHandler },
		"panic":  func() error { panic(errHandler) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
				require.NoError(t, p.Process(ctx, 5, succeed))
				require.EqualValues(t, 5, stored(t, s))
				start(func() error {
					defer func() { _ = recover() }()
					return p.Process(ctx, 10, handle)
				})
				_, err := p.Track(ctx, 10)
				for _, err := range []error{err, p.Process(ctx, 11, succeed), p.Advance(11)} {
					require.ErrorIs(t, err, offsetstore.ErrInvalid)
				}
				require.EqualValues(t, 5, committed(t, c, s))
				for _, next := range []int64{7, 10, 20} {
					require.NoError(t, p.Process(ctx, next, succeed))
					require.Equal(t, next, stored(t, s))
				}
			})
		})
	}
}

func TestProcessAndAdvanceNeverPassAnUnackedTicket(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		slow := track(t, p, 0)
		require.NoError(t, p.Advance(5))
		require.NoError(t, p.Process(ctx, 10, succeed))
		require.NoError(t, p.Advance(12))
		require.NoError(t, p.Advance(3))
		require.Zero(t, committed(t, c, s))
		slow.Ack()
		require.EqualValues(t, 12, committed(t, c, s))
	})
}

func TestABatchThatASeekOvertookIsNotSaved(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.ErrorIs(t, p.Process(ctx, 10, func() error { return p.Seek(ctx, 3) }), checkpoint.ErrRevoked)
		require.EqualValues(t, 3, committed(t, c, s))
	})
}

func TestMetadataIsNeverStoredWithAnEarlierPosition(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		a, b := track(t, p, 0), track(t, p, 1)
		require.NoError(t, p.SetMetadata("after 1"))
		require.ErrorIs(t, p.Process(ctx, 5, func() error {
			require.NoError(t, p.SetMetadata("of a failed batch"))
			return errHandler
		}), errHandler)
		a.Ack()
		require.NoError(t, c.Commit(ctx))
		require.Equal(t, offsetstore.Position{Topic: topic, Offset: 1}, position(t, s, 0))
		b.Ack()
		require.NoError(t, p.Process(ctx, 5, succeed))
		require.Equal(t, offsetstore.Position{Topic: topic, Offset: 5, Metadata: "after 1"}, position(t, s, 0))
		require.NoError(t, p.SetMetadata("alone"))
		require.NoError(t, p.Revoke(ctx))
		require.Equal(t, "alone", assign(t, c, 0).Metadata())
	})
}

func TestAtMostOnceSavesFirst(t *testing.T) {
	bubble(t, atMostOnce, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		ticket := track(t, p, 4)
		require.EqualValues(t, 5, stored(t, s))
		require.ErrorIs(t, p.Process(ctx, 10, func() error {
			require.EqualValues(t, 10, stored(t, s))
			return errHandler
		}), errHandler)
		ticket.Ack()
		require.EqualValues(t, 10, committed(t, c, s))
		require.Zero(t, c.Stats().Partitions[0].InFlight)
	})
}

func TestAtMostOnceHandlesAndLosesNothingIfTheSaveFails(t *testing.T) {
	bubble(t, atMostOnce, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		s.fail(errDisk, true)
		_, err := p.Track(ctx, 0)
		require.ErrorIs(t, err, errDisk)
		require.ErrorIs(t, p.Process(ctx, 10, func() error { t.Error("the handler ran"); return nil }), errDisk)
		s.fail(nil, false)
		require.NoError(t, c.Close(ctx))
		require.Zero(t, stored(t, s))
	})
}

func TestAtMostOnceHandsOutNothingAfterLose(t *testing.T) {
	bubble(t, atMostOnce, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		release := s.hangNext(t)
		done := start(func() error { _, err := p.Track(ctx, 0); return err })
		p.Lose()
		release()
		require.ErrorIs(t, <-done, checkpoint.ErrRevoked)
	})
}

func TestConcurrentAcksAndCommitsStoreOnlyWhatIsHandled(t *testing.T) {
	const partitions, records = 4, 5000
	var mu sync.Mutex
	var handled [partitions][records]bool
	var last [partitions]int64
	s := newStore()
	c := open(t, s, checkpoint.Config{Interval: time.Millisecond, Records: 7, MaxInFlight: 64, OnCommit: func(positions []offsetstore.Position, _ error) {
		mu.Lock()
		defer mu.Unlock()
		for _, p := range positions {
			for at := &last[p.Partition]; *at != p.Offset; *at++ {
				if *at > p.Offset || !handled[p.Partition][*at] {
					t.Errorf("stored %d, which goes back or passes the unhandled record %d", p.Offset, *at)
					return
				}
			}
		}
	}})
	var all sync.WaitGroup
	for n := range int32(partitions) {
		p := assign(t, c, n)
		all.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(n)))
			for offset := range int64(records) {
				ticket, err := p.Track(ctx, offset)
				if err != nil {
					t.Error(err)
					return
				}
				commit := random.IntN(50) == 0
				all.Go(func() {
					mu.Lock()
					handled[n][offset] = true
					mu.Unlock()
					ticket.Ack()
					if commit {
						c.CommitAsync(nil)
						c.Stats()
					}
				})
			}
		})
	}
	all.Wait()
	require.NoError(t, c.Close(ctx))
	for n := range int32(partitions) {
		require.EqualValues(t, records, position(t, s, n).Offset)
	}
}

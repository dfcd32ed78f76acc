package checkpoint_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func storedAt(t require.TestingT, s offsetstore.Store) (offset int64, finished []checkpoint.Range) {
	p, err := s.Get(ctx, topic, 0)
	require.NoError(t, err)
	finished, err = checkpoint.FinishedAhead(*p)
	require.NoError(t, err)
	return p.Offset, finished
}

// forgetful is a user's store that has no room for progress.
type forgetful struct{ offsetstore.Store }

func (s forgetful) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	for i := range positions {
		positions[i].Progress = offsetstore.Progress{}
	}
	return s.Store.Commit(ctx, positions...)
}

// The model is a log with gaps, a loop that may ask Finished, and lives that end in every way.
func TestNothingAckedComesAgainAndNothingElseIsPassedOver(t *testing.T) {
	testenv.SeedRapid(t, 500)
	rapid.Check(t, func(rt *rapid.T) {
		s := offsetstore.NewMemoryStore()
		c, err := checkpoint.New(s, checkpoint.Config{Interval: -1, Logger: quiet})
		require.NoError(rt, err)
		defer c.Close(ctx)
		var log []int64
		for offset, in := range rapid.SliceOfN(rapid.IntRange(0, 3), 60, 60).Draw(rt, "log") {
			if in > 0 {
				log = append(log, int64(offset))
			}
		}
		acked, durable, tickets := map[int64]bool{}, map[int64]bool{}, map[int64]checkpoint.Ticket{}
		var p *checkpoint.Partition
		var unread []int64
		var asks bool
		begin := func() {
			p, asks, acked = assign(rt, c, 0), rapid.IntRange(0, 3).Draw(rt, "asks") > 0, maps.Clone(durable)
			unread = slices.DeleteFunc(slices.Clone(log), func(offset int64) bool { return offset < p.Next() })
			clear(tickets)
		}
		begin()
		rt.Repeat(map[string]func(*rapid.T){
			"read": func(rt *rapid.T) {
				for n := rapid.IntRange(1, 5).Draw(rt, "records"); n > 0 && len(unread) > 0; n, unread = n-1, unread[1:] {
					offset := unread[0]
					if offset%2 == 0 {
						p.NoteEpoch(offset, 3)
					}
					if !asks || !p.Finished(offset) {
						require.False(rt, asks && durable[offset], "%d comes again", offset)
						tickets[offset], err = p.Track(ctx, offset)
						require.NoError(rt, err)
					} else {
						require.True(rt, durable[offset], "%d is passed over", offset)
					}
				}
			},
			"ack": func(rt *rapid.T) {
				if len(tickets) > 0 {
					offset := rapid.SampledFrom(slices.Sorted(maps.Keys(tickets))).Draw(rt, "offset")
					tickets[offset].Ack()
					acked[offset] = true
					delete(tickets, offset)
				}
			},
			"commit": func(rt *rapid.T) {
				require.NoError(rt, c.Commit(ctx))
				durable = maps.Clone(acked)
			},
			"stop": func(rt *rapid.T) {
				require.NoError(rt, p.Revoke(ctx))
				durable = acked
				begin()
			},
			"crash": func(*rapid.T) {
				p.Lose()
				begin()
			},
			"": func(rt *rapid.T) {
				position, finished := storedAt(rt, s)
				for _, offset := range log {
					isAhead := slices.ContainsFunc(finished, func(r checkpoint.Range) bool { return r.First <= offset && offset < r.Next })
					require.Equal(rt, durable[offset], offset < position || isAhead, "offset %d, stored %d %v", offset, position, finished)
				}
			},
		})
	})
}

// leaveAHole finishes 0 to 9 apart from 3, in epoch 5, and lets the partition go.
func leaveAHole(t *testing.T, p *checkpoint.Partition) {
	for offset := range int64(10) {
		p.NoteEpoch(offset, 5)
		if ticket := track(t, p, offset); offset != 3 {
			ticket.Ack()
		}
	}
	require.NoError(t, p.Revoke(ctx))
}

func TestALoopThatAsksMovesOverWhatIsFinishedAndLeavesNoProgress(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		leaveAHole(t, p)
		p = assign(t, c, 0)
		require.False(t, p.Finished(3))
		track(t, p, 3).Ack()
		require.EqualValues(t, 4, p.Next(), "until it asks")
		for offset := int64(4); offset < 10; offset++ {
			require.True(t, p.Finished(offset))
		}
		require.False(t, p.Finished(10))
		require.EqualValues(t, 10, committed(t, c, s))
		require.Zero(t, p.Stored().Progress)
	})
}

func TestRecordsInOrderLeaveNoProgressWhateverTheGaps(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 0).Ack()
		track(t, p, 5)
		track(t, p, 9)
		require.NoError(t, p.Advance(20))
		require.NoError(t, c.Commit(ctx))
		require.Equal(t, [][]offsetstore.Position{{{Topic: topic, Offset: 1}}}, s.written())
	})
}

type epochEnds map[int32]int64

func (e epochEnds) EndOf(_ context.Context, epoch int32) (int64, error) {
	if end, known := e[epoch]; known {
		return end, nil
	}
	return 0, checkpoint.ErrOutOfRange
}

func TestOnlyWhatTheLogStillHoldsStaysFinished(t *testing.T) {
	type ranges = []checkpoint.Range
	for name, c := range map[string]struct {
		log    checkpoint.Bounds
		offset int64
		want   ranges
	}{
		"the same log":            {checkpoint.Bounds{End: 50, TopicID: "a", Epochs: epochEnds{5: 10}}, 3, ranges{{4, 10}}},
		"cut, and grown again":    {checkpoint.Bounds{End: 50, TopicID: "a", Epochs: epochEnds{5: 7}}, 3, ranges{{4, 7}}},
		"cut, and without epochs": {checkpoint.Bounds{End: 6, TopicID: "a"}, 3, ranges{{4, 6}}},
		"cut below the position":  {checkpoint.Bounds{End: 50, TopicID: "a", Epochs: epochEnds{5: 2}}, 2, nil},
		"restored":                {checkpoint.Bounds{End: 50, TopicID: "a", Epochs: epochEnds{}}, 0, nil},
		"recreated":               {checkpoint.Bounds{End: 50, TopicID: "b", Epochs: epochEnds{5: 50}}, 0, nil},
		"trimmed by retention":    {checkpoint.Bounds{Start: 5, End: 50, TopicID: "a", Epochs: epochEnds{5: 50}}, 5, ranges{{5, 10}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := offsetstore.NewMemoryStore()
				cp := open(t, s, checkpoint.Config{OnOutOfRange: checkpoint.Earliest})
				log := checkpoint.Bounds{End: 10, TopicID: "a"}
				ask := func(context.Context) (checkpoint.Bounds, error) { return log, nil }
				p, err := cp.Assign(ctx, topic, 0, ask)
				require.NoError(t, err)
				leaveAHole(t, p)

				log = c.log
				p, err = cp.Assign(ctx, topic, 0, ask)
				require.NoError(t, err)
				offset, finished := storedAt(t, s)
				require.Equal(t, c.offset, offset)
				require.Equal(t, c.want, finished)
				require.Equal(t, len(c.want) > 0 && c.want[0].Next == 10, p.Finished(9))
			})
		})
	}
}

func TestOneOutdatedAnswerTakesNoRangeAway(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, _ *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		leaveAHole(t, p)
		end := int64(0)
		p, err := c.Assign(ctx, topic, 0, func(context.Context) (checkpoint.Bounds, error) { end += 5; return checkpoint.Bounds{End: end}, nil })
		require.NoError(t, err)
		require.True(t, p.Finished(9))
	})
}

func TestACutSinceAssignShowsInTheRecordsEpochs(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		leaveAHole(t, p)
		p = assign(t, c, 0)
		track(t, p, 3).Ack()
		p.NoteEpoch(4, 5)
		require.True(t, p.Finished(4))
		p.NoteEpoch(5, 6)
		require.False(t, p.Finished(5))
		require.EqualValues(t, 5, committed(t, c, s))
	})
}

func TestWhoeverElseMovesThePositionVoidsTheProgress(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		leaveAHole(t, p)
		p = assign(t, c, 0)
		require.NoError(t, p.Seek(ctx, 3))
		require.False(t, p.Finished(4))
		require.Zero(t, p.Stored().Progress)

		require.NoError(t, p.Seek(ctx, 0))
		leaveAHole(t, p)
		require.NoError(t, s.Save(topic, 0, 3))
		require.False(t, assign(t, c, 0).Finished(4))
	})
}

func TestProgressThatCannotBeUnderstoodIsCorrupt(t *testing.T) {
	s := offsetstore.NewMemoryStore()
	require.NoError(t, s.Commit(ctx, offsetstore.Position{Topic: topic, Offset: 3, Progress: offsetstore.Progress{Offset: 3, Data: "AQAAAAAAAA"}}))
	_, err := open(t, s, byHand).Assign(ctx, topic, 0, nil)
	require.ErrorIs(t, err, offsetstore.ErrCorrupt)
}

func TestRoomCountsUnfinishedRecordsOnlyWhereTheStoreKeepsProgress(t *testing.T) {
	for want, s := range map[int64]offsetstore.Store{1000: offsetstore.NewMemoryStore(), 5: forgetful{offsetstore.NewMemoryStore()}} {
		synctest.Test(t, func(t *testing.T) {
			var monitor checkpoint.Monitor
			p := assign(t, open(t, s, checkpoint.Config{Interval: -1, MaxInFlight: 4, Monitor: &monitor}), 0)
			track(t, p, 0).Ack()
			track(t, p, 1)
			patience := within(t, 10*time.Second)
			offset := int64(2)
			for ; offset < 1000; offset++ {
				ticket, err := p.Track(patience, offset)
				if ticket.Ack(); err != nil {
					require.ErrorContains(t, monitor.Healthy(time.Second), "the store keeps no progress")
					break
				}
			}
			require.Equal(t, want, offset)
			stored, _ := storedAt(t, s)
			require.Zero(t, stored, "finding that out commits nothing")
		})
	}
}

// shrinking is a store that finds out that it has less room for progress, as Kafka's does.
type shrinking struct {
	offsetstore.Store
	most atomic.Int64
}

func (s *shrinking) MaxProgress() int { return int(s.most.Load()) }

// The engine tracks under the lock that its acks need, so a wait there would never end.
func TestTrackNeverWaitsAfterRoomHasSaidSo(t *testing.T) {
	const waiting = 1000
	for name, meanwhile := range map[string]func(*shrinking, *checkpoint.Partition) error{
		"a gap in the log":    func(_ *shrinking, p *checkpoint.Partition) error { return p.Advance(1 << 20) },
		"the store took less": func(s *shrinking, _ *checkpoint.Partition) error { s.most.Store(200); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &shrinking{Store: offsetstore.NewMemoryStore()}
				s.most.Store(1000)
				p := assign(t, open(t, s, checkpoint.Config{}), 0)
				for i := range int64(waiting) {
					track(t, p, 2*i)
					track(t, p, 2*i+1).Ack()
				}
				require.Nil(t, p.Room())
				require.NoError(t, meanwhile(s, p))
				patience := within(t, time.Minute)
				_, err := p.Track(patience, 1<<20)
				require.NoError(t, err)
				require.NotNil(t, p.Room(), "that was for one record")
			})
		})
	}
}

func TestAPartitionWaitsOnceItsProgressIsFullAndLosesNone(t *testing.T) {
	var monitor checkpoint.Monitor
	bubble(t, checkpoint.Config{Monitor: &monitor}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		const apart = 1_000_000
		patience := within(t, 10*time.Second)
		var waiting int64
		for ; ; waiting++ {
			_, _ = p.Track(patience, waiting*apart)
			ticket, err := p.TrackRange(patience, waiting*apart+1, (waiting+1)*apart)
			if ticket.Ack(); err != nil {
				break
			}
		}
		require.GreaterOrEqual(t, waiting, int64(8000))
		require.ErrorContains(t, monitor.Healthy(time.Second), "its progress is full")
		require.NoError(t, c.Close(ctx))
		_, finished := storedAt(t, s)
		require.Len(t, finished, int(waiting))
	})
}

func TestMetadataBehindAHoleStaysSmallAndRight(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, _ *fakeStore, _ *checkpoint.Checkpointer, p *checkpoint.Partition) {
		var holes []checkpoint.Ticket
		for offset := range int64(3000) {
			ticket := track(t, p, offset)
			if require.NoError(t, p.SetMetadata(fmt.Sprint(offset+1))); offset%1000 == 7 {
				holes = append(holes, ticket)
			} else {
				ticket.Ack()
			}
		}
		for _, hole := range holes {
			hole.Ack()
			require.Equal(t, fmt.Sprint(p.Next()), p.Metadata())
		}
	})
}

func TestABatchKeepsItsNameAndEndUntilThePositionHasReachedThat(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, _ *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		begin := func(end int64) int64 {
			name, err := p.BeginBatch(ctx, end)
			require.NoError(t, err)
			return name
		}
		require.NoError(t, p.Advance(10))
		require.EqualValues(t, 10, begin(20))
		p.Lose()
		p = assign(t, c, 0)
		require.NoError(t, p.Advance(15))
		require.Equal(t, []int64{20, 10}, []int64{p.BatchEnd(), begin(20)})
		require.NoError(t, p.Advance(20))
		require.Equal(t, []int64{0, 20}, []int64{p.BatchEnd(), begin(30)})
	})
}

func TestAStoreWithoutProgressRefusesABatchAndASkip(t *testing.T) {
	p := assign(t, open(t, forgetful{offsetstore.NewMemoryStore()}, byHand), 0)
	_, err := p.BeginBatch(ctx, 5)
	require.ErrorIs(t, err, offsetstore.ErrInvalid)
	require.ErrorIs(t, p.SetSkipped(ctx, 5, true), offsetstore.ErrInvalid)
}

func TestAMarkWithoutAnEpochNeitherHidesACutNorLooksLikeOne(t *testing.T) {
	for epochEnd, want := range map[int64][]checkpoint.Range{7: {{First: 4, Next: 7}}, 10: {{First: 4, Next: 10}, {First: 40, Next: 41}}} {
		bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
			require.NoError(t, p.SetSkipped(ctx, 40, true))
			leaveAHole(t, p)
			p, err := c.Assign(ctx, topic, 0, func(context.Context) (checkpoint.Bounds, error) {
				return checkpoint.Bounds{End: 50, Epochs: epochEnds{5: epochEnd}}, nil
			})
			require.NoError(t, err)
			p.NoteEpoch(epochEnd, 6)
			require.NoError(t, p.Revoke(ctx))
			_, finished := storedAt(t, s)
			require.Equal(t, want, finished)
		})
	}
}

package checkpoint_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// changingLog is a log that a test changes while it is read.
type changingLog struct {
	mu        sync.Mutex
	now       checkpoint.Bounds
	once      *checkpoint.Bounds // the next answer, in place of now
	silent    bool
	asked     int
	meanwhile func() // happens during each question
}

func (l *changingLog) change(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (l *changingLog) bounds(ctx context.Context) (answer checkpoint.Bounds, _ error) {
	var silent bool
	l.change(func() {
		if answer, silent, l.asked = l.now, l.silent, l.asked+1; l.once != nil {
			answer, l.once = *l.once, nil
		}
		if l.meanwhile != nil {
			l.meanwhile()
		}
	})
	if silent {
		<-ctx.Done()
	}
	return answer, ctx.Err()
}

// markersUpTo is a log that has only markers before an offset.
type markersUpTo int64

func (m markersUpTo) Pass(_ context.Context, p offsetstore.Position) (offsetstore.Position, error) {
	p.Offset = max(p.Offset, int64(m))
	return p, nil
}

// withWatchedLog runs a test with offset 100 of 1,000 stored.
func withWatchedLog(t *testing.T, cfg checkpoint.Config, test func(*testing.T, *fakeStore, *checkpoint.Checkpointer, *checkpoint.Partition, *changingLog)) {
	synctest.Test(t, func(t *testing.T) {
		s, log := newStore(), &changingLog{now: checkpoint.Bounds{End: 1000, TopicID: "old", Watch: true}}
		require.NoError(t, s.Save(topic, 0, 100))
		c := open(t, s, cfg)
		p, err := c.Assign(ctx, topic, 0, log.bounds)
		require.NoError(t, err)
		test(t, s, c, p, log)
	})
}

func TestThePositionNeverPassesWhatAChangedLogHides(t *testing.T) {
	recreate := func(l *changingLog) { l.now.TopicID = "new" }
	trim := func(l *changingLog) { l.now.Start = 700 }
	for name, tc := range map[string]struct {
		change func(*changingLog)
		read   func(*checkpoint.Partition)
		want   error
		stays  int64
		resets int64
	}{
		"recreated": {recreate, func(p *checkpoint.Partition) { _ = p.Mark(101, "") }, checkpoint.ErrTopicRecreated, 100, 0},
		"deleted, Mark": {trim, func(p *checkpoint.Partition) {
			_, _ = p.Mark(101, ""), p.Mark(701, "")
		}, checkpoint.ErrOutOfRange, 101, 700},
		"deleted, Track":   {trim, func(p *checkpoint.Partition) { track(t, p, 700).Ack() }, checkpoint.ErrOutOfRange, 100, 700},
		"deleted, Process": {trim, func(p *checkpoint.Partition) { require.Error(t, p.Process(ctx, 800, succeed)) }, checkpoint.ErrOutOfRange, 100, 700},
		"deleted, Transact": {trim, func(p *checkpoint.Partition) {
			require.Error(t, p.Transact(ctx, 800, func(int64, offsetstore.Position) error { return nil }))
		}, checkpoint.ErrOutOfRange, 100, 700},
	} {
		t.Run(name, func(t *testing.T) {
			withWatchedLog(t, checkpoint.Config{Records: 1, OnOutOfRange: checkpoint.Earliest}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
				log.change(func() { tc.change(log) })
				tc.read(p)
				pass(2 * time.Second)
				require.ErrorIs(t, context.Cause(p.Context()), tc.want)
				require.ErrorIs(t, c.Commit(ctx), tc.want)
				for _, write := range s.written() {
					require.LessOrEqual(t, write[0].Offset, tc.stays)
				}
				require.Equal(t, tc.stays, stored(t, s))

				again, err := c.Assign(ctx, topic, 0, log.bounds)
				require.NoError(t, err)
				require.Equal(t, tc.resets, again.Next())
				require.NoError(t, c.Close(ctx))
			})
		})
	}
}

func TestCloseAsksAWatchedLogBeforeItsCommit(t *testing.T) {
	withWatchedLog(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
		log.change(func() { log.now.TopicID = "new" })
		require.NoError(t, p.Mark(150, ""))
		require.ErrorIs(t, c.Close(ctx), checkpoint.ErrTopicRecreated)
		require.EqualValues(t, 100, stored(t, s))
	})
}

func TestAWatchedLogRaisesNoFalseAlarm(t *testing.T) {
	for name, happen := range map[string]func(*checkpoint.Partition, *changingLog){
		"records are deleted after their fetch": func(p *checkpoint.Partition, log *changingLog) {
			log.change(func() { log.now.Start = 700 })
			for next := int64(101); next <= 200; next++ {
				require.NoError(t, p.Mark(next, ""))
			}
		},
		"records are deleted while their batch is handled": func(p *checkpoint.Partition, log *changingLog) {
			require.NoError(t, p.Process(ctx, 200, func() error {
				log.change(func() { log.now.Start = 150 })
				return nil
			}))
		},
		"markers are deleted while the loop is idle": func(p *checkpoint.Partition, log *changingLog) {
			log.change(func() { log.now.Markers = markersUpTo(199) })
			pass(5 * time.Second)
			log.change(func() { log.now.Start = 199 })
			track(t, p, 199).Ack()
		},
		"the client delivers markers after all": func(p *checkpoint.Partition, log *changingLog) {
			log.change(func() { log.now.Markers = markersUpTo(200) })
			pass(5 * time.Second)
			track(t, p, 199).Ack()
		},
		"a gap that the log still spans": func(p *checkpoint.Partition, _ *changingLog) { track(t, p, 199).Ack() },
		"records are passed on purpose": func(p *checkpoint.Partition, log *changingLog) {
			log.change(func() { log.now.Start = 200 })
			require.NoError(t, p.Advance(200))
		},
		"one outdated answer": func(p *checkpoint.Partition, log *changingLog) {
			log.change(func() { log.once = &checkpoint.Bounds{TopicID: "older", Watch: true} })
			require.NoError(t, p.Mark(200, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			withWatchedLog(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
				happen(p, log)
				pass(time.Minute)
				require.NoError(t, c.Close(ctx))
				require.EqualValues(t, 200, stored(t, s))
			})
		})
	}
}

func TestARecordThatWasDeletedBehindMarkersIsMissed(t *testing.T) {
	withWatchedLog(t, byHand, func(t *testing.T, _ *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
		log.change(func() { log.now.Markers = markersUpTo(199) })
		pass(5 * time.Second)
		log.change(func() { log.now.Start = 200 })
		track(t, p, 200).Ack()
		require.ErrorIs(t, c.Close(ctx), checkpoint.ErrOutOfRange)
	})
}

func TestAJumpDuringACommitsQuestionIsJudgedToo(t *testing.T) {
	withWatchedLog(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
		require.NoError(t, p.Mark(101, ""))
		log.change(func() { log.now.Start, log.meanwhile = 700, func() { _ = p.Mark(701, "") } })
		require.ErrorIs(t, c.Commit(ctx), checkpoint.ErrOutOfRange)
		require.EqualValues(t, 101, stored(t, s))
	})
}

func TestASilentLogHoldsUpNoCommitAndItsLateAnswerTakesThePositionBack(t *testing.T) {
	withWatchedLog(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
		log.change(func() { log.silent, log.now.Start = true, 700 })
		began := time.Now()
		for next := int64(701); next <= 710; next++ {
			require.NoError(t, p.Mark(next, ""))
			require.Equal(t, next, committed(t, c, s))
		}
		require.Equal(t, 500*time.Millisecond, time.Since(began), "only the first waits")

		log.change(func() { log.silent = false })
		pass(time.Minute)
		require.ErrorIs(t, p.Err(), checkpoint.ErrOutOfRange)
		require.EqualValues(t, 100, stored(t, s))
	})
}

func TestALogThatHasNotOptedInIsAskedOnlyByAssign(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, c := &changingLog{now: checkpoint.Bounds{End: 9}}, open(t, newStore(), checkpoint.Config{})
		p, err := c.Assign(ctx, topic, 0, log.bounds)
		require.NoError(t, err)
		require.NoError(t, p.Mark(5, ""))
		pass(time.Minute)
		require.NoError(t, c.Close(ctx))
		require.Equal(t, 1, log.asked)
	})
}

func TestRecordsWithALowerEpochAreAnotherLog(t *testing.T) {
	withWatchedLog(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
		p.NoteEpoch(100, 4)
		p.NoteEpoch(99, 3) // an earlier record, which is no sign
		require.NoError(t, p.Mark(101, ""))
		p.NoteEpoch(101, 2)
		require.ErrorIs(t, p.Mark(102, ""), checkpoint.ErrOutOfRange)
		_, err := c.Assign(ctx, topic, 0, log.bounds)
		require.ErrorIs(t, err, checkpoint.ErrOutOfRange)
		require.EqualValues(t, 101, stored(t, s))
	})
}

func TestATransactionThatHangsIsUnhealthyOnceTheLoopWaitsForIt(t *testing.T) {
	var monitor checkpoint.Monitor
	withWatchedLog(t, checkpoint.Config{Monitor: &monitor}, func(t *testing.T, _ *fakeStore, _ *checkpoint.Checkpointer, p *checkpoint.Partition, log *changingLog) {
		log.change(func() { log.now.Unstable = 800 })
		pass(time.Minute)
		require.NoError(t, monitor.Healthy(10*time.Second))
		require.NoError(t, p.Mark(200, ""))
		require.ErrorContains(t, monitor.Healthy(10*time.Second), "open transaction")
		log.change(func() { log.now.Unstable = 0 })
		pass(2 * time.Second)
		require.NoError(t, monitor.Healthy(10*time.Second))
	})
}

package kafka

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

// eachLoop runs test in a group under Consume, Member and Wrap, which share their rules. The
// store is SQLite with all its methods.
func eachLoop(t *testing.T, test func(s *scene, start func() *run)) {
	t.Parallel()
	for name, start := range map[string]func(*scene) *run{
		"Consume": func(s *scene) *run { return s.start(nil) },
		"Member":  func(s *scene) *run { return s.newOwnLoop().begin().run },
		"Wrap":    func(s *scene) *run { return s.startWrapped(groupHandler{}) },
	} {
		t.Run(name, func(t *testing.T) {
			eachBroker(t, func(s *scene) {
				s.useGroup()
				s.withPages = true
				test(s, func() *run { return start(s) })
			})
		})
	}
}

func TestASecondGroupOnAStoreIsRefused(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.seed(1, 10)
		r := start()
		r.untilStored(10)
		r.stop()
		_, err := s.db.Exec(`DELETE FROM offsetstore_history WHERE group_name = ?`, s.group) // the history, afresh
		require.NoError(s, err)

		s.broker.Fill(s.topic, 0, 5)
		s.group = s.broker.Name("audit")
		s.cfg.Group = s.group
		require.ErrorIs(s, start().wait(), offsetstore.ErrInvalid)
		assert.EqualValues(s, 10, s.stored(0))
	})
}

func TestKafkasOffsetIsTakenOverOnceAndNotAfterADelete(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.seed(1, 10)
		for _, from := range []int64{6, 0} {
			s.broker.Commit(s.group, s.topic, 6)
			r := start()
			r.untilStored(10)
			r.stop()
			assert.Equal(s, span(from, 10), r.offsets(0))
			require.NoError(s, s.store.Delete(s.Context(), s.topic, 0))
		}
	})
}

func TestAMirrorShowsThatItWasResetOrItsStoreLost(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.seed(1, 10)
		s.cfg.Mirror = s.group
		r := s.start(nil)
		r.untilMirrored(10)
		r.stop()

		kept := *s
		s.store = &faultyStore{}
		s.useSQLite()
		require.ErrorIs(s, start().wait(), checkpoint.ErrNoOffset)
		assert.EqualValues(s, absent, s.stored(0))

		*s = kept
		s.broker.Commit(s.group, s.topic, 2)
		require.ErrorIs(s, start().wait(), checkpoint.ErrMirrorChanged)
		assert.Equal(s, []int64{2}, s.broker.Committed(s.group, s.topic))
	})
}

func TestAMirrorThatIsResetBesideItsConsumerIsNotOverwritten(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(1, 10)
		s.cfg.Mirror = s.group
		r := s.start(nil)
		r.untilMirrored(10)
		s.broker.Commit(s.group, s.topic, 2)
		s.broker.Fill(s.topic, 0, 1)
		require.ErrorIs(s, r.wait(), checkpoint.ErrMirrorChanged)
		assert.Equal(s, []int64{2}, s.broker.Committed(s.group, s.topic))
	})
}

func TestLatestReadsAPartitionThatCameDuringAStop(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.seed(1, 10)
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		r := start()
		r.untilStored(10)
		r.stop()
		s.broker.Grow(s.topic, 2)
		s.broker.Fill(s.topic, 1, 5)
		r = start()
		r.untilStored(10, 5)
		r.stop()
		assert.Equal(s, span(0, 5), r.offsets(1))
	})
}

func TestOnlyCommittedRecordsComeAndRetentionMayPassTheirMarkers(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.broker.Create(s.topic, 1)
		s.broker.Begin("a", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryCommit)
		s.broker.Begin("b", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryAbort)
		r := start()
		r.untilStored(8)
		r.stop()
		assert.Equal(s, span(0, 3), r.offsets(0))

		s.broker.Trim(s.topic, 0, 8)
		s.broker.Fill(s.topic, 0, 2)
		r = start()
		r.untilStored(10)
		r.stop()
	})
}

func TestLatestStartsBeforeAnOpenTransactionWhichIsUnhealthyIfItHangs(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.seed(1, 10)
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		monitor := s.useMonitor()
		end := s.broker.Begin("a", kafkatest.Records(s.topic, 0, 3)...)
		r := start()
		r.untilStored(10)
		r.until("it is unhealthy", func() bool {
			err := monitor.Healthy(0)
			return err != nil && strings.Contains(err.Error(), "open transaction")
		})
		end(kgo.TryCommit)
		r.untilStored(14)
		r.stop()
		assert.Equal(s, span(10, 13), r.offsets(0))
	})
}

func TestAStoredEpochThatTheLeaderHasNotReachedIsAnotherLog(t *testing.T) {
	eachLoop(t, func(s *scene, start func() *run) {
		s.seed(1, 10)
		require.NoError(s, s.store.Commit(s.Context(), offsetstore.Position{Topic: s.topic, Offset: 5, Epoch: offsetstore.Epoch{Number: 4, Offset: 5}}))
		r := start()
		require.ErrorIs(s, r.wait(), checkpoint.ErrOutOfRange)
		assert.Empty(s, r.handled())
	})
}

func TestReadUncommittedDeliversAbortedRecords(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.broker.Create(s.topic, 1)
		s.broker.Begin("a", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryAbort)
		s.cfg.ReadUncommitted, s.cfg.StopAtEnd = true, true
		r := s.start(nil)
		require.NoError(s, r.wait())
		assert.Equal(s, span(0, 3), r.offsets(0))
	})
}

func TestEachClientsBoundsEndAPartitionWhoseRecordsWereSkipped(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		cp, err := checkpoint.New(s.store, s.cfg.Checkpoint)
		require.NoError(s, err)
		part, err := cp.Assign(s.Context(), s.topic, 0, s.boundsOf()(s.topic, 0))
		require.NoError(s, err)
		require.NoError(s, part.Mark(1, ""))
		s.broker.Trim(s.topic, 0, 7)
		require.NoError(s, part.Mark(8, ""))
		<-part.Context().Done()
		require.ErrorIs(s, context.Cause(part.Context()), checkpoint.ErrOutOfRange)
		require.ErrorIs(s, cp.Close(s.Context()), checkpoint.ErrOutOfRange)
		assert.EqualValues(s, 1, s.stored(0))
	})
}

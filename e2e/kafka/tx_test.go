package kafka

import (
	"context"
	"database/sql"
	"path"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/sqlstore"
)

var memberships = map[string]func(*scene){"direct": (*scene).useSQLite, "in a group": (*scene).useGroup}

func TestFailedBatchRollsBackWithItsPosition(t *testing.T) {
	type failure struct {
		act  func(context.Context, *run) error
		text string
	}
	eachCase(t, map[string]failure{
		"error":  {failRun, errHandler.Error()},
		"panic":  {func(context.Context, *run) error { panic("out of cheese") }, "out of cheese"},
		"Goexit": {func(context.Context, *run) error { runtime.Goexit(); return nil }, "handler"},
	}, func(s *scene, f failure) {
		s.seed(1, 10)
		s.useSQLite()
		r := s.startTx(at(15, f.act))
		r.untilStored(10)
		s.broker.Fill(s.topic, 0, 10)
		require.ErrorContains(s, r.wait(), f.text)
		assert.LessOrEqual(s, s.stored(0), int64(15))
		assert.Equal(s, span(0, s.stored(0)), s.results(0))

		again := s.startTx(nil)
		again.untilStored(20)
		again.stop()
		assert.Equal(s, span(0, 20), s.results(0))
	})
}

func TestStoppedTransactionsResumeWithEachRecordOnce(t *testing.T) {
	eachCase(t, memberships, func(s *scene, prepare func(*scene)) {
		s.broker.Create(s.topic, 2)
		prepare(s)
		for round := range int64(3) {
			s.broker.Spread(s.topic, 2, 40)
			require.NoError(s, s.startTx(at(20*round+7, cancelRun)).wait())
			for p := range int32(2) {
				require.Equal(s, span(0, s.stored(p)), s.results(p))
			}
		}
		r := s.startTx(nil)
		r.untilStored(60, 60)
		r.stop()
		assert.Equal(s, span(0, 60), s.results(0))
		assert.Equal(s, span(0, 60), s.results(1))
		assert.Empty(s, s.log.String())
	})
}

func TestTransactionsPassMarkersAndAbortedRecords(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.broker.Create(s.topic, 1)
		s.useSQLite()
		s.broker.Begin("a", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryCommit) // 0 to 2, marker 3
		s.broker.Begin("b", kafkatest.Records(s.topic, 0, 3)...)(kgo.TryAbort)  // 4 to 6, marker 7
		r := s.startTx(nil)
		r.untilStored(8)
		s.broker.Fill(s.topic, 0, 2)
		r.untilStored(10)
		r.stop()
		assert.Equal(s, []int64{0, 1, 2, 8, 9}, s.results(0))
	})
}

func TestFencedTransactionStopsAConsumerWithoutAGroup(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		s.useSQLite()
		r := s.startTx(nil)
		r.untilStored(10)
		_, _, err := s.sql.Claim(s.Context(), s.topic, 0)
		require.NoError(s, err)
		s.broker.Fill(s.topic, 0, 10)
		require.ErrorIs(s, r.wait(), offsetstore.ErrFenced)
		assert.Equal(s, span(0, 10), s.results(0))
		assert.EqualValues(s, 10, s.stored(0))
	})
}

func TestBadTransactionConfigIsRefusedByName(t *testing.T) {
	type call struct {
		store  *sqlstore.Store
		cfg    config
		handle txHandler
	}
	eachCase(t, map[string]func(*call){
		"AtMostOnce": func(c *call) { c.cfg.Checkpoint.AtMostOnce = true },
		"store":      func(c *call) { c.store = nil },
		"handler":    func(c *call) { c.handle = nil },
	}, func(s *scene, mistake func(*call)) {
		s.seed(1, 1)
		s.useSQLite()
		c := call{s.sql, s.cfg, func(context.Context, *sql.Tx, []record) error { return errHandler }}
		mistake(&c)
		require.NotNil(s, s.client.consumeTx)
		r := s.launch(func(ctx context.Context, _ *run) error { return s.client.consumeTx(ctx, c.store, c.cfg, c.handle) })
		require.ErrorIs(s, r.wait(), offsetstore.ErrInvalid)
		assert.ErrorContains(s, r.err, path.Base(path.Dir(s.Name())))
		assert.EqualValues(s, absent, s.stored(0))
	})
}

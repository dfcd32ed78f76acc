package kafka

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestAMemberThatStartsAfterAPartitionWasAddedReadsItWhole(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(2, 10)
		s.useGroup()
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		require.NoError(s, s.store.Save(s.topic, 0, 10)) // from when the topic had one partition
		r := s.start(nil)
		r.untilStored(10, 10)
		r.stop()
		assert.Equal(s, span(0, 10), r.offsets(1))
	})
}

func TestAHandlerThatAlwaysEndsItsTransactionIsReported(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 1)
		s.useSQLite()
		err := s.client.consumeTx(s.Context(), s.sql, s.cfg, func(_ context.Context, tx *sql.Tx, _ []record) error {
			_, _ = tx.Exec("ROLLBACK") // as INSERT OR ROLLBACK does
			return errHandler
		})
		assert.ErrorIs(s, err, errHandler)
	})
}

func TestABatchThatOutlastsAStopIsUndoneWithoutAnError(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 1)
		s.useSQLite()
		ctx, cancel := context.WithCancel(s.Context())
		defer cancel()
		require.NoError(s, s.client.consumeTx(ctx, s.sql, s.cfg, func(ctx context.Context, _ *sql.Tx, _ []record) error {
			cancel()
			<-ctx.Done()
			return sql.ErrTxDone // what a statement without a context gets from here on
		}))
		assert.Zero(s, s.stored(0))
	})
}

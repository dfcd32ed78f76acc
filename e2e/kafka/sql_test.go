package kafka

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// createResults has no key, so that a record which commits twice shows twice.
const createResults = `CREATE TABLE results (part INTEGER NOT NULL, record BIGINT NOT NULL)`

// useSQLite makes the scene's store a Claimer, with a table of results beside it.
func (s *scene) useSQLite() {
	db, err := sql.Open("sqlite", "file:"+filepath.Join(s.TempDir(), "offsets.db")+"?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)")
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, db.Close()) })
	store, err := sqlstore.Open(s.Context(), db, s.group)
	require.NoError(s, err)
	_, err = db.Exec(createResults)
	require.NoError(s, err)
	s.db, s.sql, s.store.Store = db, store, store
}

// useGroup makes every later run a member of one group.
func (s *scene) useGroup() {
	s.useSQLite()
	s.cfg.Group, s.cfg.SessionTimeout = s.group, 10*time.Second
}

// startTx calls ConsumeTx in the background. Each record is added to the results
// before handle, which may be nil, sees it.
func (s *scene) startTx(handle func(context.Context, *run, record) error) *run {
	cfg, c := s.cfg, s.client
	require.NotNil(s, c.consumeTx, "every client has ConsumeTx")
	return s.launch(func(ctx context.Context, r *run) error {
		return c.consumeTx(ctx, s.sql, cfg, func(ctx context.Context, tx *sql.Tx, batch []record) error {
			for _, rec := range batch {
				if _, err := tx.ExecContext(ctx, `INSERT INTO results VALUES (?, ?)`, rec.Partition, rec.Offset); err != nil {
					return err
				}
				if err := r.deliver(ctx, handle, rec); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// results returns what has been committed of a partition, in that order.
func (s *scene) results(partition int32) (offsets []int64) {
	rows, err := s.db.Query(`SELECT record FROM results WHERE part = ? ORDER BY rowid`, partition)
	require.NoError(s, err)
	defer rows.Close()
	for rows.Next() {
		var offset int64
		require.NoError(s, rows.Scan(&offset))
		offsets = append(offsets, offset)
	}
	require.NoError(s, rows.Err())
	return offsets
}

// mode is Consume or ConsumeTx, for the promises that both make.
type mode struct {
	start func(*scene, func(context.Context, *run, record) error) *run
	// effects returns the offsets whose handling counts, in order.
	effects func(r *run, partition int32) []int64
}

var modes = map[string]mode{
	"at least once": {(*scene).start, (*run).offsets},
	"exactly once":  {(*scene).startTx, (*run).results},
}

// claimingStore is a faultyStore that does not hide its store's Claim.
type claimingStore struct {
	*faultyStore
	claimer offsetstore.Claimer
}

// claims counts a faultyStore's claims, and lets a test step in before each.
type claims struct {
	count  atomic.Int32
	before atomic.Pointer[func(context.Context) error]
}

func (s claimingStore) Claim(ctx context.Context, topic string, partition int32) (*offsetstore.Position, int64, error) {
	s.claims.count.Add(1)
	if before := s.claims.before.Load(); before != nil {
		if err := (*before)(ctx); err != nil {
			return nil, 0, err
		}
	}
	return s.claimer.Claim(ctx, topic, partition)
}

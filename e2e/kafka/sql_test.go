package kafka

import (
	"context"
	"database/sql"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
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
			r.mu.Lock()
			defer r.mu.Unlock()
			r.sizes = append(r.sizes, len(batch))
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

// mode is Consume, ConsumeBatch or ConsumeTx, for the promises that they share.
type mode struct {
	start func(*scene, func(context.Context, *run, record) error) *run
	// effects returns the offsets whose handling counts, in order.
	effects func(r *run, partition int32) []int64
}

var (
	singly         = mode{(*scene).start, (*run).offsets}
	inBatches      = mode{(*scene).startBatch, (*run).offsets}
	inTransactions = mode{(*scene).startTx, (*run).results}

	modes      = map[string]mode{"at least once": singly, "exactly once": inTransactions}
	batchModes = map[string]mode{"ConsumeBatch": inBatches, "ConsumeTx": inTransactions}
	allModes   = map[string]mode{"Consume": singly, "ConsumeBatch": inBatches, "ConsumeTx": inTransactions}
)

// eachSetup runs test in each of the modes, direct and in a group, on both brokers.
func eachSetup(t *testing.T, modes map[string]mode, test func(*scene, mode)) {
	t.Parallel()
	for membership, prepare := range memberships {
		for name, m := range modes {
			t.Run(name+" "+membership, func(t *testing.T) {
				eachBroker(t, func(s *scene) {
					prepare(s)
					test(s, m)
				})
			})
		}
	}
}

// jointEffects returns those of two members, sorted.
func (m mode) jointEffects(a, b *run, partition int32) []int64 {
	if results := a.results(partition); results != nil {
		return results // they share the table
	}
	return slices.Sorted(slices.Values(append(m.effects(a, partition), m.effects(b, partition)...)))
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

package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/sqlstore"
)

type position = offsetstore.Position

// database is an empty database that belongs to one test.
type database struct {
	testing.TB
	driver, dsn string
}

func postgres(t testing.TB) database { return database{t, "pgx", pgtest.DSN(t)} }

func sqlite(t testing.TB) database {
	return database{t, "sqlite", filepath.Join(t.TempDir(), "offsets.db")}
}

func (d database) with(name, value string) database {
	if d.driver == "pgx" {
		d.dsn = pgtest.With(d.dsn, name, value)
	} else {
		d.dsn += "?_pragma=" + name + "(" + value + ")"
	}
	return d
}

// onEach runs test on both databases, as they come and with other settings.
func onEach(t *testing.T, test func(*testing.T, database)) {
	onPostgres(t, test)
	t.Run("sqlite", func(t *testing.T) { test(t, sqlite(t)) })
	t.Run("sqlite-wal", func(t *testing.T) { test(t, sqlite(t).with("journal_mode", "WAL")) })
}

func onPostgres(t *testing.T, test func(*testing.T, database)) {
	t.Run("postgres", func(t *testing.T) { test(t, postgres(t)) })
	t.Run("postgres-serializable", func(t *testing.T) {
		test(t, postgres(t).with("default_transaction_isolation", "serializable"))
	})
}

// onBoth runs test on both databases as they come.
func onBoth(t *testing.T, test func(*testing.T, database)) {
	t.Run("postgres", func(t *testing.T) { test(t, postgres(t)) })
	t.Run("sqlite", func(t *testing.T) { test(t, sqlite(t)) })
}

func (d database) connect() *sql.DB {
	d.Helper()
	db, err := sql.Open(d.driver, d.dsn)
	require.NoError(d, err)
	d.Cleanup(func() { _ = db.Close() })
	return db
}

// member is a store with a pool of its own, as another process would have. The
// table "results" stands for what a handler writes.
type member struct {
	*sqlstore.Store
	t  testing.TB
	db *sql.DB
}

func (d database) member(opts ...sqlstore.Option) member {
	d.Helper()
	return join(d.TB, d.connect(), opts...)
}

func join(t testing.TB, db *sql.DB, opts ...sqlstore.Option) member {
	t.Helper()
	s, err := sqlstore.Open(t.Context(), db, "billing", opts...)
	require.NoError(t, err)
	m := member{s, t, db}
	m.exec(`CREATE TABLE IF NOT EXISTS results (n integer)`)
	return m
}

func at(partition int32, offset, token int64) position {
	return position{Topic: "orders", Partition: partition, Offset: offset, Token: token}
}

func handle(tx *sql.Tx) error {
	_, err := tx.Exec(`INSERT INTO results VALUES (1)`)
	return err
}

func (m member) exec(statement string) {
	m.t.Helper()
	_, err := m.db.Exec(statement)
	require.NoError(m.t, err)
}

func (m member) begin() *sql.Tx {
	m.t.Helper()
	tx, err := m.db.Begin()
	require.NoError(m.t, err)
	m.t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func (m member) claim(partition int32) int64 {
	m.t.Helper()
	_, token, err := m.Claim(m.t.Context(), "orders", partition)
	require.NoError(m.t, err)
	return token
}

// own stores offset for partition 0 and claims it.
func (m member) own(offset int64) int64 {
	m.t.Helper()
	require.NoError(m.t, m.Save("orders", 0, offset))
	return m.claim(0)
}

func (m member) list() []position {
	m.t.Helper()
	positions, err := m.List(m.t.Context())
	require.NoError(m.t, err)
	return positions
}

func (m member) results() (n int) {
	m.t.Helper()
	require.NoError(m.t, m.db.QueryRow(`SELECT count(*) FROM results`).Scan(&n))
	return n
}

// has requires partition 0 to be at offset, and that many batches to be handled.
func (m member) has(offset int64, results int) {
	m.t.Helper()
	require.Equal(m.t, []position{at(0, offset, 0)}, m.list())
	require.Equal(m.t, results, m.results(), "rows that handlers wrote")
}

// awaitWaiter returns once a PostgreSQL session waits for a transaction that has
// written this test's positions.
func (m member) awaitWaiter() {
	m.t.Helper()
	require.Eventually(m.t, func() bool {
		var waits bool
		err := m.db.QueryRow(`SELECT EXISTS (SELECT FROM pg_locks
			WHERE relation = 'offsetstore_positions'::regclass AND pg_blocking_pids(pid) <> '{}')`).Scan(&waits)
		return err == nil && waits
	}, 15*time.Second, 5*time.Millisecond, "nobody waits for the row")
}

func inBackground(work func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return done
}

// soon is a context for a call that must not get through.
func soon(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// fencedIn lists the partitions that err names as fenced.
func fencedIn(err error) (partitions []int32) {
	var joined interface{ Unwrap() []error }
	errs := []error{err}
	if errors.As(err, &joined) {
		errs = joined.Unwrap()
	}
	for _, err := range errs {
		if e, ok := errors.AsType[*offsetstore.Error](err); ok && errors.Is(e, offsetstore.ErrFenced) {
			partitions = append(partitions, e.Partition)
		}
	}
	return partitions
}

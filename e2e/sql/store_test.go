package sql_test

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/sqlstore"
	"github.com/offsetstore/offsetstore/storetest"
)

func TestConformance(t *testing.T) {
	conforms := func(t *testing.T, d database) {
		m := d.member()
		storetest.Run(t, func(dir string) (offsetstore.OffsetStore, error) {
			return sqlstore.Open(t.Context(), m.db, filepath.Base(dir))
		}, storetest.TxWrites(handle, func() (int, error) { return m.results(), nil }))
	}
	onEach(t, conforms)
	// As behind a pooler that cannot keep prepared statements.
	t.Run("postgres-simple-protocol", func(t *testing.T) {
		conforms(t, postgres(t).with("default_query_exec_mode", "simple_protocol"))
	})
}

func many(n int, offset int64) []position {
	batch := make([]position, n)
	for i := range batch {
		batch[i] = at(int32(i), offset, 0)
	}
	return batch
}

func TestBatchOfTenThousand(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m, want := d.member(), many(10_000, 7)
		given := slices.Clone(want)
		slices.Reverse(given)
		require.NoError(t, m.Commit(t.Context(), given...))
		assert.Equal(t, want, m.list())
		assert.Equal(t, want[0], given[len(given)-1], "the caller's slice keeps its order")
	})
}

func TestOppositeBatchesDoNotDeadlock(t *testing.T) {
	d := postgres(t)
	a, b := d.member(), d.member()
	require.NoError(t, a.Commit(t.Context(), many(10_000, 0)...))
	up, down := many(10_000, 1), many(10_000, 2)
	slices.Reverse(down)

	// A holds the first row. Had B taken any other before it, A could not finish.
	// CommitTx, unlike Commit, cannot hide a deadlock by trying again.
	txA, txB := a.begin(), b.begin()
	require.NoError(t, a.CommitTx(t.Context(), txA, up[0]))
	done := inBackground(func() error { return b.CommitTx(t.Context(), txB, down...) })
	a.awaitWaiter()
	require.NoError(t, a.CommitTx(t.Context(), txA, up...))
	require.NoError(t, txA.Commit())
	require.NoError(t, <-done)
	require.NoError(t, txB.Commit())
	assert.Equal(t, many(10_000, 2), a.list())
}

func TestBatchIsAllOrNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		require.NoError(t, m.Commit(t.Context(), many(5, 1)...))
		m.exec(`CREATE UNIQUE INDEX one_of_each ON offsetstore_positions (metadata) WHERE metadata <> ''`)
		batch := many(10, 2)
		batch[8].Metadata, batch[9].Metadata = "twice", "twice"
		require.ErrorContains(t, m.Commit(t.Context(), batch...), "save 10 positions")
		assert.Equal(t, many(5, 1), m.list())
	})
}

func TestAwkwardTextIsOnlyData(t *testing.T) {
	texts := []string{
		`'; DROP TABLE offsetstore_positions; --`, `"`, `\`, `\"`, `\\u0041`, `{a,b}`, `","`, `NULL`, `null`, `$1`, `?`, `%`, `_`,
		` a`, `a`, `a `, `A`, `007`, `7`, `1e3`, `[1]`, `{"Offset":1}`, "\n\t\r\x01\x7f", "<&>\u2028", "é", "e\u0301", "😀\ufffd",
	}
	onBoth(t, func(t *testing.T, d database) {
		db := d.connect()
		for i, group := range append(texts, strings.Repeat("g", 1024)) {
			s, err := sqlstore.Open(t.Context(), db, group)
			require.NoError(t, err)
			got, err := s.List(t.Context())
			require.NoError(t, err)
			require.Empty(t, got, "group %q sees another's positions", group)

			var want []position
			for j, text := range texts {
				want = append(want, position{Topic: "NULL", Partition: int32(j), Offset: math.MaxInt64 - int64(i), TopicID: text, Metadata: text})
			}
			require.NoError(t, s.Commit(t.Context(), want...))
			got, err = s.List(t.Context())
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
}

func TestInvalidRowIsCorruptUntilSavedOver(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		require.NoError(t, m.Commit(t.Context(), many(2, 5)...))
		m.exec(`UPDATE offsetstore_positions SET next_offset = -1 WHERE partition_id = 1`)

		_, err := m.Load("orders", 1)
		assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
		_, _, err = m.Claim(t.Context(), "orders", 1)
		assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
		readable, err := m.List(t.Context())
		assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
		assert.Equal(t, many(1, 5), readable)

		require.NoError(t, m.Save("orders", 1, 5))
		assert.Equal(t, many(2, 5), m.list())
	})
}

func TestWritesSurviveACrashOfAServerThatCommitsLazily(t *testing.T) {
	server := pgtest.Start(t)
	d := database{t, "pgx", server.DSN}
	m := d.member()
	m.exec(`ALTER SYSTEM SET synchronous_commit = off`)
	m.exec(`ALTER SYSTEM SET wal_writer_delay = '10s'`)
	crash := func() {
		server.Restart()
		m = d.member()
	}
	crash()

	// A crash after each, since any flush covers the writes before it.
	require.NoError(t, m.Save("orders", 0, 5))
	crash()
	m.has(5, 0)
	token := m.claim(0)
	crash()
	require.NoError(t, m.Transact(t.Context(), 5, at(0, 6, token), handle))
	crash()
	m.has(6, 1)
}

func TestSettingsLastForOneTransaction(t *testing.T) {
	for name, c := range map[string]struct {
		open                   func(testing.TB) database
		query, outside, inside string
	}{
		"lazy commit":  {func(t testing.TB) database { return postgres(t).with("synchronous_commit", "off") }, `SHOW synchronous_commit`, "off", "on"},
		"replicas":     {func(t testing.TB) database { return postgres(t).with("synchronous_commit", "remote_apply") }, `SHOW synchronous_commit`, "remote_apply", "remote_apply"},
		"isolation":    {func(t testing.TB) database { return postgres(t).with("default_transaction_isolation", "serializable") }, `SHOW transaction_isolation`, "serializable", "serializable"},
		"idle timeout": {postgres, `SHOW idle_in_transaction_session_timeout`, "0", "20s"},
		"sync":         {func(t testing.TB) database { return sqlite(t).with("synchronous", "OFF") }, `PRAGMA synchronous`, "0", "3"},
		"busy timeout": {sqlite, `PRAGMA busy_timeout`, "0", "30001"},
	} {
		t.Run(name, func(t *testing.T) {
			m := c.open(t).member()
			m.db.SetMaxOpenConns(1)
			var inside, outside string
			require.NoError(t, m.Transact(context.Background(), 0, at(0, 1, m.own(0)), func(tx *sql.Tx) error {
				return tx.QueryRow(c.query).Scan(&inside)
			}))
			tx := m.begin()
			require.NoError(t, m.CommitTx(t.Context(), tx, at(0, 2, 0)))
			require.NoError(t, tx.Commit())
			require.NoError(t, m.db.QueryRow(c.query).Scan(&outside))
			assert.Equal(t, c.inside, inside)
			assert.Equal(t, c.outside, outside)
		})
	}
}

func TestPlainSQLiteServesManyHandles(t *testing.T) {
	const members, rounds = 4, 10
	d := sqlite(t)
	first := d.member()
	var running []<-chan error
	var handles []member
	for range members {
		handles = append(handles, d.member()) // first, since the test's own table is made without retries
	}
	for partition := range int32(members) {
		m := handles[partition]
		running = append(running, inBackground(func() error {
			err := m.Save("orders", partition, 0)
			for i := int64(0); i < rounds && err == nil; i++ {
				stored, token, claimErr := m.Claim(t.Context(), "orders", partition)
				if claimErr != nil {
					return claimErr
				}
				if err = m.Transact(t.Context(), stored.Offset, at(partition, i+1, token), handle); err == nil {
					_, err = m.List(t.Context())
				}
			}
			return err
		}))
	}
	for i, done := range running {
		assert.NoError(t, <-done, fmt.Sprint("member ", i))
	}
	assert.Equal(t, many(members, rounds), first.list())
	assert.Equal(t, members*rounds, first.results())
}

func TestWriteThatGaveUpNeverLands(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		a, b := d.member(), d.member()
		tx := a.begin()
		require.NoError(t, a.CommitTx(t.Context(), tx, at(0, 5, 0)))
		require.ErrorIs(t, b.Commit(soon(t), at(0, 1, 0), at(1, 1, 0)), context.DeadlineExceeded)
		require.ErrorIs(t, b.Delete(soon(t), "orders", 0), context.DeadlineExceeded)
		require.NoError(t, tx.Commit())
		assert.EqualValues(t, 1, b.claim(0)) // queues behind whatever is left of them
		b.has(5, 0)
	})
}

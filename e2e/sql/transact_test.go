package sql_test

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func TestTransactAppliesABatchOnce(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		m, ctx := d.member(), t.Context()
		require.ErrorIs(t, m.Transact(ctx, 0, at(0, 9, m.claim(0)), handle), offsetstore.ErrFenced, "nothing is stored")
		token := m.own(5)
		require.NoError(t, m.Transact(ctx, 5, at(0, 9, token), handle))
		assert.ErrorIs(t, m.Transact(ctx, 5, at(0, 9, token), handle), offsetstore.ErrFenced, "the same batch again")
		assert.ErrorIs(t, m.Transact(ctx, 10, at(0, 12, token), handle), offsetstore.ErrFenced, "a gap")
		assert.ErrorIs(t, m.Transact(ctx, 9, at(0, 12, 0), handle), offsetstore.ErrFenced, "no token")
		assert.ErrorIs(t, m.Transact(ctx, -1, at(0, 12, token), handle), offsetstore.ErrInvalid)
		assert.ErrorIs(t, m.Transact(ctx, 9, at(0, -1, token), handle), offsetstore.ErrInvalid)
		m.has(9, 1)

		want := position{Topic: "orders", Offset: 12, TopicID: "id", Metadata: "note", Token: token}
		require.NoError(t, m.Transact(ctx, 9, want, nil))
		want.Token = 0
		assert.Equal(t, []position{want}, m.list())
	})
}

func TestFailedHandlerLeavesNothing(t *testing.T) {
	failure := errors.New("database is locked") // which must not earn the handler a second run
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		m.db.SetMaxOpenConns(1) // so that a connection that is not given back shows
		token := m.own(5)
		for name, c := range map[string]struct {
			then func(tx *sql.Tx, cancel func()) error
			want error // nil when Transact does not return
		}{
			"error":              {func(*sql.Tx, func()) error { return failure }, failure},
			"rollback and error": {func(tx *sql.Tx, _ func()) error { return errors.Join(tx.Rollback(), failure) }, failure},
			"rollback alone":     {func(tx *sql.Tx, _ func()) error { return tx.Rollback() }, sql.ErrTxDone},
			"cancel":             {func(_ *sql.Tx, cancel func()) error { cancel(); return nil }, context.Canceled},
			"panic":              {func(*sql.Tx, func()) error { panic(failure) }, nil},
			"Goexit":             {func(*sql.Tx, func()) error { runtime.Goexit(); return nil }, nil},
		} {
			ctx, cancel := context.WithCancel(t.Context())
			var (
				err  error
				runs int
			)
			recovered := make(chan any)
			go func() {
				defer func() { recovered <- recover() }()
				err = m.Transact(ctx, 5, at(0, 9, token), func(tx *sql.Tx) error {
					runs++
					assert.NoError(t, handle(tx))
					return c.then(tx, cancel)
				})
			}()
			assert.Equal(t, name == "panic", <-recovered != nil, name)
			assert.ErrorIs(t, err, c.want, name)
			assert.Equal(t, 1, runs, name)
			m.has(5, 0)
			cancel()
		}
		require.NoError(t, m.Transact(t.Context(), 5, at(0, 9, token), handle))
		m.has(9, 1)
	})
}

func TestAnyErrorOfCommitTxRollsBack(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		refused := func(ctx context.Context, p position, want error) {
			tx := m.begin()
			require.NoError(t, handle(tx))
			assert.ErrorIs(t, m.CommitTx(ctx, tx, p), want)
			assert.ErrorIs(t, tx.Commit(), sql.ErrTxDone)
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, m.CommitTx(t.Context(), nil, at(0, 1, 0)), offsetstore.ErrInvalid)
		refused(t.Context(), at(0, -1, 0), offsetstore.ErrInvalid)
		refused(cancelled, at(0, 1, 0), context.Canceled)
		require.NoError(t, m.Close())
		refused(t.Context(), at(0, 1, 0), offsetstore.ErrClosed)
		assert.Zero(t, m.results())
	})
}

func TestClaimWaitsForTheOwnersTransaction(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		a, b := d.member(), d.member()
		token := a.own(5)
		tx := a.begin()
		require.NoError(t, handle(tx))
		require.NoError(t, a.CommitTx(t.Context(), tx, at(0, 9, token)))

		var stored *position
		done := inBackground(func() (err error) {
			stored, _, err = b.Claim(t.Context(), "orders", 0)
			return err
		})
		_, _, err := b.Claim(soon(t), "orders", 0)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = tx.Exec(map[string]string{"pgx": `SELECT 1`, "sqlite": `PRAGMA busy_timeout = 10000`}[d.driver])
		require.NoError(t, err) // on SQLite, the caller's own COMMIT must outwait B's glances
		require.NoError(t, tx.Commit())
		require.NoError(t, <-done)
		assert.EqualValues(t, 9, stored.Offset)
		b.has(9, 1)
	})
}

func TestFrozenTransactionNeitherBlocksNorCommits(t *testing.T) {
	for name, run := range map[string]func(m member, to position, freeze func()) error{
		"CommitTx": func(m member, to position, freeze func()) error {
			tx := m.begin()
			require.NoError(m.t, handle(tx))
			require.NoError(m.t, m.CommitTx(m.t.Context(), tx, to))
			freeze()
			return tx.Commit()
		},
		"Transact": func(m member, to position, freeze func()) error {
			return m.Transact(m.t.Context(), 5, to, func(tx *sql.Tx) error {
				defer freeze()
				return handle(tx)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := postgres(t)
			b := d.member()
			a := d.member(sqlstore.IdleTimeout(time.Second))
			require.Error(t, run(a, at(0, 9, b.own(5)), func() {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				defer cancel()
				stored, token, err := b.Claim(ctx, "orders", 0)
				require.NoError(t, err)
				require.NoError(t, b.Transact(ctx, stored.Offset, at(0, 9, token), handle))
			}), "the offset is the one that A wrote, but B's transaction put it there")
			b.has(9, 1)
		})
	}
}

func TestSQLiteCommitOutwaitsAReader(t *testing.T) {
	d := sqlite(t)
	a, b := d.member(), d.member()
	token := a.own(5)
	reader := b.begin()
	require.NoError(t, reader.QueryRow(`SELECT count(*) FROM results`).Scan(new(int)))

	require.ErrorIs(t, a.Commit(soon(t), at(0, 6, token)), context.DeadlineExceeded)
	done := inBackground(func() error { return a.Transact(t.Context(), 5, at(0, 9, token), handle) })
	require.Eventually(t, func() bool { // a COMMIT that waits keeps new readers out
		return b.db.QueryRow(`SELECT count(*) FROM results`).Scan(new(int)) != nil
	}, 15*time.Second, time.Millisecond)
	_, err := b.Get(soon(t), "orders", 0)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, reader.Rollback())
	require.NoError(t, <-done)
	b.has(9, 1)
}

package sql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func TestTransactAllNamesEachPartitionThatIsFenced(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		var moves []offsetstore.Move
		for partition := range int32(4) {
			require.NoError(t, m.Save("orders", partition, 5))
			moves = append(moves, offsetstore.Move{From: 5, To: at(partition, 9, m.claim(partition))})
		}
		assert.ErrorIs(t, m.TransactAll(t.Context(), append(moves[:1:1], moves...), handle), offsetstore.ErrInvalid, "a partition twice")
		m.claim(1)
		moves[3].From = 4
		assert.Equal(t, []int32{1, 3}, fencedIn(m.TransactAll(t.Context(), moves, handle)))
		assert.Zero(t, m.results())
		require.NoError(t, m.TransactAll(t.Context(), nil, handle))
		assert.Equal(t, 1, m.results())
	})
}

func TestAnErrorOnABrokenConnectionIsTheStores(t *testing.T) {
	m := postgres(t).member()
	token := m.own(5)
	var met error
	hangUp := func(tx *sql.Tx) error {
		_, met = tx.Exec(`SELECT pg_terminate_backend(pg_backend_pid())`)
		return met
	}
	err := m.TransactAll(t.Context(), []offsetstore.Move{{From: 5, To: at(0, 9, token)}}, hangUp)
	require.ErrorContains(t, err, "the connection broke")
	assert.NotErrorIs(t, err, met)
	err = m.Transact(t.Context(), 5, at(0, 9, token), hangUp)
	assert.Equal(t, met, err)
	m.has(5, 0)
}

func TestTheDriversConnectionIsInTheTransaction(t *testing.T) {
	m := postgres(t).member()
	m.db.SetMaxOpenConns(1) // so that a connection that is not given back shows
	moves, failure := []offsetstore.Move{{From: 5, To: at(0, 9, m.own(5))}}, errors.New("the handler failed")
	copyThen := func(then func() error) (err error) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer func() { _ = recover() }()
			err = sqlstore.WithConn[*stdlib.Conn](m.Store).TransactAll(t.Context(), moves, func(conn *stdlib.Conn) error {
				_, err := conn.Conn().CopyFrom(t.Context(), pgx.Identifier{"results"}, []string{"n"}, pgx.CopyFromRows([][]any{{1}, {2}}))
				assert.NoError(t, err)
				return then()
			})
		}()
		<-done
		return err
	}
	assert.Equal(t, failure, copyThen(func() error { return failure }))
	assert.Equal(t, driver.ErrBadConn, copyThen(func() error { return driver.ErrBadConn }))
	_ = copyThen(func() error { panic(failure) })
	_ = copyThen(func() error { runtime.Goexit(); return nil })
	type otherConn struct{ driver.Conn }
	assert.ErrorIs(t, sqlstore.WithConn[otherConn](m.Store).TransactAll(t.Context(), moves, func(otherConn) error { return nil }), offsetstore.ErrInvalid)
	m.has(5, 0)
	require.NoError(t, copyThen(func() error { return nil }))
	m.has(9, 2)
}

func TestClaimsThatComeTogetherShareATransaction(t *testing.T) {
	m := postgres(t).member()
	var claims sync.WaitGroup
	for partition := range int32(500) {
		claims.Go(func() { assert.EqualValues(t, 1, m.claim(partition)) })
	}
	claims.Wait()
	var transactions int
	require.NoError(t, m.db.QueryRow(`SELECT count(DISTINCT xmin::text) FROM offsetstore_positions`).Scan(&transactions))
	assert.Less(t, transactions, 100)
}

func TestALockedOrDamagedRowHoldsBackOnlyItsOwnClaim(t *testing.T) {
	d := postgres(t)
	m, frozen := d.member(), d.member()
	require.NoError(t, m.Save("orders", 1, 5))
	m.exec(`UPDATE offsetstore_positions SET next_offset = -1`)
	tx := frozen.begin()
	require.NoError(t, frozen.CommitTx(t.Context(), tx, at(0, 5, 0)))

	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	var results [40]<-chan error
	for partition := range int32(len(results)) {
		results[partition] = inBackground(func() error { _, _, err := m.Claim(ctx, "orders", partition); return err })
	}
	assert.ErrorIs(t, <-results[1], offsetstore.ErrCorrupt)
	for _, result := range results[2:] {
		assert.NoError(t, <-result)
	}
	require.Empty(t, results[0])
	require.NoError(t, tx.Commit())
	assert.NoError(t, <-results[0])
}

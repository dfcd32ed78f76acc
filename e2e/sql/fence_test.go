package sql_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestEndedClaimWritesNothing(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		a, b, ctx := d.member(), d.member(), t.Context()
		remove := func() { require.NoError(t, b.Delete(ctx, "orders", 0)) }
		for name, end := range map[string]func(){
			"B claims":                  func() { b.claim(0) },
			"one handle claims twice":   func() { a.claim(0) },
			"B claims, then A again":    func() { b.claim(0); a.claim(0) },
			"B claims, then a deletion": func() { b.claim(0); remove() },
			"a deletion":                remove,
			"a deletion, then B starts": func() { remove(); b.own(5) },
			"an operator saves":         func() { require.NoError(t, b.Save("orders", 0, 5)) },
		} {
			old := at(0, 9, a.own(5))
			end()
			before := b.list()

			assert.Equal(t, []int32{0}, fencedIn(a.Commit(ctx, old)), name)
			tx := a.begin()
			require.NoError(t, handle(tx))
			assert.Equal(t, []int32{0}, fencedIn(a.CommitTx(ctx, tx, old)), name)
			assert.ErrorIs(t, tx.Commit(), sql.ErrTxDone, name)
			assert.Equal(t, []int32{0}, fencedIn(a.Transact(ctx, 5, old, func(*sql.Tx) error {
				t.Errorf("%s: the handler ran", name)
				return nil
			})), name)

			assert.Equal(t, before, b.list(), name)
			assert.Zero(t, b.results(), name)
		}
	})
}

func TestTransactionThatBeganBeforeTheClaimIsFenced(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		a, b := d.member(), d.member()
		token := a.own(5)
		tx := a.begin()
		if d.driver == "pgx" {
			require.NoError(t, handle(tx))
		} else if strings.HasSuffix(d.dsn, "(WAL)") {
			// Only here can a transaction have a snapshot and let B write.
			require.NoError(t, tx.QueryRow(`SELECT count(*) FROM results`).Scan(new(int)))
		}
		b.claim(0)
		assert.Equal(t, []int32{0}, fencedIn(a.CommitTx(t.Context(), tx, at(0, 9, token))))
		assert.ErrorIs(t, tx.Commit(), sql.ErrTxDone)
		b.has(5, 0)
	})
}

func TestWriteThatWaitedForAClaimIsFenced(t *testing.T) {
	onPostgres(t, func(t *testing.T, d database) {
		a := d.member()
		for _, write := range []func(position) error{
			func(p position) error { return a.Commit(t.Context(), p) },
			func(p position) error { return a.CommitTx(t.Context(), a.begin(), p) },
			func(p position) error { return a.Transact(t.Context(), 5, p, handle) },
		} {
			token := a.own(5)
			claim := a.begin()
			_, err := claim.Exec(`UPDATE offsetstore_positions SET token = token + 1`)
			require.NoError(t, err)
			done := inBackground(func() error { return write(at(0, 9, token)) })
			a.awaitWaiter()
			require.NoError(t, claim.Commit())
			assert.ErrorIs(t, <-done, offsetstore.ErrFenced)
			a.has(5, 0)
		}
	})
}

func TestEachClaimAddsOneToTheToken(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		assert.EqualValues(t, 1, m.own(5))
		assert.EqualValues(t, 2, m.own(5))
		require.NoError(t, m.Delete(t.Context(), "orders", 0))
		assert.EqualValues(t, 3, m.claim(0))
		require.ErrorIs(t, m.Commit(t.Context(), at(1, 5, 40)), offsetstore.ErrFenced)
		assert.EqualValues(t, 1, m.claim(1))
	})
}

func TestBatchNamesEachFencedPartition(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		batch := []position{at(0, 9, m.claim(0)), at(1, 9, m.claim(1)), at(2, 9, 0), at(3, 9, 1), at(4, 9, -1)}
		m.claim(1)
		assert.Equal(t, []int32{1, 3, 4}, fencedIn(m.Commit(t.Context(), batch...)))
		assert.Empty(t, m.list())
		require.NoError(t, m.Commit(t.Context(), batch[0], batch[2]))
		assert.Equal(t, []position{at(0, 9, 0), at(2, 9, 0)}, m.list())
	})
}

func TestOwnerResumesFromAnOperatorsWriteAndOtherPartitionsGoOn(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		owner, operator, ctx := d.member(), d.member(), t.Context()
		c, err := checkpoint.New(owner.Store, checkpoint.Config{Interval: -1})
		require.NoError(t, err)
		for partition := range int32(2) {
			p, err := c.Assign(ctx, "orders", partition, nil)
			require.NoError(t, err)
			ticket, err := p.Track(ctx, 41)
			require.NoError(t, err)
			ticket.Ack()
		}
		require.NoError(t, operator.Save("orders", 0, 7))
		require.ErrorIs(t, c.Commit(ctx), offsetstore.ErrFenced)

		p, err := c.Assign(ctx, "orders", 0, nil)
		require.NoError(t, err)
		assert.EqualValues(t, 7, p.Next())
		require.NoError(t, c.Close(ctx))
		assert.Equal(t, []position{at(0, 7, 0), at(1, 42, 0)}, operator.list())
	})
}

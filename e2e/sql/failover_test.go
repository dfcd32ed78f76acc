package sql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"
)

func TestConnectionsThatASwitchoverLeftReadOnlyAreDropped(t *testing.T) {
	m := postgres(t).member()
	m.db.SetMaxIdleConns(5)
	demote := func() {
		for range 5 {
			conn, err := m.db.Conn(t.Context())
			require.NoError(t, err)
			defer conn.Close()
			_, err = conn.ExecContext(t.Context(), `SET default_transaction_read_only = on`)
			require.NoError(t, err)
		}
	}
	demote()
	token := m.own(5)
	demote()
	require.NoError(t, m.Transact(t.Context(), 5, at(0, 6, token), handle))
	m.has(6, 1)
}

// cancelledCommits ends a context during the next COMMIT, which then succeeds. So does lib/pq's
// when the server stops waiting for a standby.
type cancelledCommits struct {
	driver.Connector
	cancel func()
}

func (c *cancelledCommits) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return cancellingConn{conn.(*stdlib.Conn), c}, nil
}

type cancellingConn struct {
	*stdlib.Conn
	of *cancelledCommits
}

func (c cancellingConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := c.Conn.BeginTx(context.WithoutCancel(ctx), opts)
	return cancellingTx{tx, c.of.cancel}, err
}

type cancellingTx struct {
	driver.Tx
	cancel func()
}

func (tx cancellingTx) Commit() error {
	tx.cancel()
	return tx.Tx.Commit()
}

func TestACommitThatWasCancelledIsNoSuccess(t *testing.T) {
	config, err := pgx.ParseConfig(postgres(t).dsn)
	require.NoError(t, err)
	connector := &cancelledCommits{stdlib.GetConnector(*config), func() {}}
	db := sql.OpenDB(connector)
	defer db.Close()
	m := join(t, db)
	token := m.own(5)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	connector.cancel = cancel
	require.ErrorContains(t, m.Commit(ctx, at(0, 6, token)), "may not be durable")
}

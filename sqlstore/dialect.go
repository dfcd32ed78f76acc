package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
)

// dialect is what differs between the databases. Statements that they share
// bring in $1, $2 and so on in order, since some SQLite drivers number
// parameters by first appearance.
type dialect interface {
	// begin starts a transaction that will write.
	begin(ctx context.Context, level sql.IsolationLevel) (*transaction, error)

	// checkConnection comes after a failure of the caller's. It returns an error if tx's connection
	// has broken, and may roll tx back.
	checkConnection(tx *sql.Tx) error

	// guard comes before tx locks a position. It makes the commit durable and
	// the lock short-lived, where begin has not.
	guard(ctx context.Context, tx *sql.Tx) error

	// patient makes a transaction that cannot be run again wait for locks,
	// until undo is called or the end from begin is.
	patient(ctx context.Context, tx *sql.Tx) (undo func(), err error)

	// write guards tx and upserts a sorted batch in one statement. It returns
	// how many of the positions carried the current token. Unless that is all
	// that carry one, tx must be rolled back. has says which columns the table has, and m is nil for a plain commit.
	write(ctx context.Context, tx *sql.Tx, group string, batch []offsetstore.Position, has level, m *moving) (owned int, err error)

	// claimedRows yields a first claim's row in the group $1, for each core.Key in the JSON array $2, in order.
	claimedRows() string

	// hasTable is a query for whether the table named $1 exists.
	hasTable() string

	// createSchema lists statements that are safe beside a rival's.
	createSchema() []string

	// createHistory is createSchema for the history's table, which is its last statement.
	createHistory() []string

	// impatient lists statements that keep a transaction from waiting long for a
	// lock, and so from keeping a connection from the commits.
	impatient() []string

	// hasMigration is a query for whether the table has it, for this role to use.
	hasMigration(migration) string

	// migrate tries one once, whole or not at all. It is safe beside a
	// rival's, and waits only briefly for a lock.
	migrate(context.Context, migration) error

	// migrationSQL is one as an administrator would run it.
	migrationSQL(migration) string
}

// transaction is one that begin has started.
type transaction struct {
	*sql.Tx
	conn *sql.Conn
	// end must be called, and rolls back unless there was a commit. The result tells whether the
	// connection is of further use.
	end func(result error)
}

// upsert is each dialect's write, and holds the fence. rows yields the columns in the
// order below. A token for a partition without a row inserts one that is not claimed,
// so it is not counted.
//
// For a move, mark is the transaction's, as SQL. rows then ends with the offset
// that must be stored, which only last_tx has room to carry.
func upsert(rows string, has level, mark string) string {
	columns := `group_name, topic, partition_id, next_offset, topic_id, metadata, token`
	set := `next_offset = excluded.next_offset, topic_id = excluded.topic_id, metadata = excluded.metadata,
		claimed = excluded.token <> 0`
	for _, m := range migrations[:has] {
		for _, c := range m.columns {
			columns, set = columns+`, `+c.name, set+fmt.Sprintf(`, %s = excluded.%[1]s`, c.name)
		}
		set += fmt.Sprintf(`, %s = p.%[1]s + 1`, m.counter())
	}
	allowed := `excluded.token = 0 OR (p.claimed AND p.token = excluded.token)`
	if mark != "" {
		columns, set = columns+`, last_tx`, set+`, last_tx = `+mark
		allowed = `p.claimed AND p.token = excluded.token AND p.next_offset = excluded.last_tx`
	}
	return `INSERT INTO offsetstore_positions AS p (` + columns + `) ` + rows + `
		ON CONFLICT (group_name, topic, partition_id) DO UPDATE SET ` + set + `
		WHERE ` + allowed + `
		RETURNING claimed`
}

// detect asks the database what it is, since a driver's type may be a wrapper's.
func detect(ctx context.Context, db *sql.DB, idle time.Duration) (d dialect, err error) {
	err = retry(ctx, func() error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()

		// PostgreSQL goes first because it logs each statement that fails.
		var version string
		if err = conn.QueryRowContext(ctx, `SELECT version()`).Scan(&version); err == nil {
			if !strings.HasPrefix(version, "PostgreSQL") {
				return fmt.Errorf("%w: the database is %q, not PostgreSQL or SQLite", errors.ErrUnsupported, version)
			}
			d = newPostgres(db, version, idle)
			return nil
		}
		if other := conn.QueryRowContext(ctx, `SELECT sqlite_version()`).Scan(&version); other != nil {
			return fmt.Errorf("the database answers neither as PostgreSQL (%w) nor as SQLite (%w)", err, other)
		}
		d = newSQLite(db)
		return nil
	})
	return d, err
}

// querier is a *sql.DB or a *sql.Tx.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func eachRow(ctx context.Context, q querier, scan func(*sql.Rows) error, query string, args ...any) error {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

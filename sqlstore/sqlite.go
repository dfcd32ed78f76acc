package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// sqlite relies on each transaction's first statement being a write. That takes
// the database's write lock at once; one that had read first could not wait for it.
type sqlite struct {
	db   *sql.DB
	turn chan struct{} // queues this store's writers, as SQLite's polling is not fair

	// These belong to the holder of turn.
	released  time.Time // the end of the last transaction
	busySince time.Time // the end of the last gap that was long enough for a rival
}

func newSQLite(db *sql.DB) *sqlite { return &sqlite{db: db, turn: make(chan struct{}, 1)} }

// writePragmas hold on a connection while the store writes through it.
var writePragmas = []struct {
	name  string
	value int64
}{
	{"busy_timeout", 100}, // short, since no context can end the wait; retry does the rest
	{"synchronous", 3},    // EXTRA: under FULL a power cut can bring back the rollback journal
	{"fullfsync", 1},      // on macOS a plain fsync leaves data in the drive's cache
}

func (d *sqlite) begin(ctx context.Context, _ sql.IsolationLevel) (_ *transaction, err error) {
	var undo []func()
	release := func() {
		for i := len(undo) - 1; i >= 0; i-- {
			undo[i]()
		}
	}
	defer func() {
		if err != nil {
			release()
		}
	}()

	select {
	case d.turn <- struct{}{}:
		undo = append(undo, func() { <-d.turn })
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(patience):
		return nil, fmt.Errorf("%w: another transaction of this store is still open after %v", offsetstore.ErrLocked, patience)
	}
	d.letOthersIn(ctx)
	undo = append(undo, func() { d.released = time.Now() })
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	undo = append(undo, func() { _ = conn.Close() })
	for _, pragma := range writePragmas {
		restore, err := setPragma(ctx, conn, pragma.name, pragma.value)
		if err != nil {
			return nil, err
		}
		undo = append(undo, restore)
	}
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	return &transaction{tx, conn, func(error) {
		if tx.Rollback() != nil {
			// A COMMIT that failed can leave the transaction open, and not every
			// driver ends it before the connection is used again.
			_, _ = conn.ExecContext(context.WithoutCancel(ctx), `ROLLBACK`)
		}
		release()
	}}, nil
}

// letOthersIn keeps a busy store from starving other processes. They poll for
// the write lock, and would never find it free between back-to-back transactions.
func (d *sqlite) letOthersIn(ctx context.Context) {
	const gap, longestRun = 40 * time.Millisecond, 500 * time.Millisecond
	if idle := time.Since(d.released); idle >= gap || time.Since(d.busySince) > longestRun {
		core.Sleep(ctx, gap-min(idle, gap))
		d.busySince = time.Now()
	}
}

// checkConnection has none that could break. A rollback fails only if a statement has made it already.
func (*sqlite) checkConnection(*sql.Tx) error { return nil }

func (*sqlite) claimedRows() string {
	return `SELECT $1, json_extract(value, '$.Topic'), json_extract(value, '$.Partition'), 1, TRUE FROM json_each($2) WHERE TRUE`
}

func (*sqlite) guard(context.Context, *sql.Tx) error { return nil }

func (*sqlite) patient(ctx context.Context, tx *sql.Tx) (func(), error) {
	wait := patience
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline))
	}
	return setPragma(ctx, tx, "busy_timeout", max(1, wait.Milliseconds()+1))
}

// connection is a *sql.Conn or a *sql.Tx.
type connection interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// setPragma changes a setting until restore is called, since the connection
// belongs to the caller's pool.
func setPragma(ctx context.Context, c connection, name string, value int64) (restore func(), err error) {
	set := func(value int64) error {
		_, err := c.ExecContext(context.WithoutCancel(ctx), fmt.Sprintf(`PRAGMA %s = %d`, name, value))
		return err
	}
	var old int64
	if err := c.QueryRowContext(ctx, `PRAGMA `+name).Scan(&old); err != nil {
		return nil, err
	}
	return func() { _ = set(old) }, set(value)
}

func (*sqlite) write(ctx context.Context, tx *sql.Tx, group string, batch []offsetstore.Position, has level, m *moving) (owned int, err error) {
	type entry struct {
		offsetstore.Position
		From int64
	}
	entries := make([]entry, len(batch))
	for i, p := range batch {
		if entries[i].Position = p; m != nil {
			entries[i].From = m.from[keyOf(p)]
		}
	}
	list, err := json.Marshal(entries)
	if err != nil {
		return 0, err
	}
	values := `$1, json_extract(value, '$.Topic'), json_extract(value, '$.Partition'), json_extract(value, '$.Offset'),
		json_extract(value, '$.TopicID'), json_extract(value, '$.Metadata'), json_extract(value, '$.Token')`
	for _, added := range migrations[:has] {
		for _, c := range added.columns {
			values += `, json_extract(value, '$.` + c.field + `')`
		}
	}
	mark := ""
	if m != nil {
		values, mark = values+`, json_extract(value, '$.From')`, strconv.FormatInt(m.mark, 10)
	}
	err = eachRow(ctx, tx, func(rows *sql.Rows) error {
		var claimed bool
		err := rows.Scan(&claimed)
		if claimed {
			owned++
		}
		return err
	}, upsert(`SELECT `+values+` FROM json_each($2) WHERE TRUE`, has, mark), group, string(list))
	return owned, err
}

func (*sqlite) hasTable() string { return `SELECT count(*) > 0 FROM sqlite_master WHERE name = $1` }

func (*sqlite) createHistory() []string {
	return []string{`CREATE TABLE IF NOT EXISTS offsetstore_history (
		group_name TEXT NOT NULL, page TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (group_name, page)) STRICT`}
}

func (*sqlite) impatient() []string { return nil } // whatever it waits for, so do the commits

func (*sqlite) createSchema() []string {
	return []string{
		`CREATE TABLE IF NOT EXISTS offsetstore_schema (version INTEGER PRIMARY KEY)`,
		`CREATE TABLE IF NOT EXISTS offsetstore_positions (
			group_name   TEXT    NOT NULL,
			topic        TEXT    NOT NULL,
			partition_id INTEGER NOT NULL,
			next_offset  INTEGER,
			topic_id     TEXT    NOT NULL DEFAULT '',
			metadata     TEXT    NOT NULL DEFAULT '',
			token        INTEGER NOT NULL DEFAULT 0,
			claimed      INTEGER NOT NULL DEFAULT 0,
			last_tx      INTEGER NOT NULL DEFAULT 0,
			PRIMARY KEY (group_name, topic, partition_id)
		) STRICT, WITHOUT ROWID`,
	}
}

func (*sqlite) hasMigration(m migration) string {
	return m.fill(`SELECT count(*) = {count} AND EXISTS (SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND name = '{trigger}')
		FROM pragma_table_info('offsetstore_positions') WHERE name IN ({names})`)
}

func sqliteStatements(m migration) (statements []string) {
	for _, c := range m.withCounter() {
		statements = append(statements, fmt.Sprintf(`ALTER TABLE offsetstore_positions ADD COLUMN %s %s NOT NULL DEFAULT %s;`, c.name, c.sqlite, c.none))
	}
	var reset []string
	for _, c := range m.columns {
		reset = append(reset, c.name+` = `+c.none)
	}
	return append(statements, m.fill(`CREATE TRIGGER IF NOT EXISTS {trigger} AFTER UPDATE OF next_offset, topic_id ON offsetstore_positions
	WHEN {isStale}
	BEGIN
		UPDATE offsetstore_positions SET `+strings.Join(reset, ", ")+`
		WHERE group_name = NEW.group_name AND topic = NEW.topic AND partition_id = NEW.partition_id;
	END;`))
}

func (d *sqlite) migrate(ctx context.Context, m migration) error {
	tx, err := d.begin(ctx, sql.LevelDefault)
	if err != nil {
		return err
	}
	defer tx.end(nil)
	for _, statement := range sqliteStatements(m) {
		// SQLite has no ADD COLUMN IF NOT EXISTS.
		if _, err := tx.ExecContext(ctx, statement); err != nil && !strings.Contains(err.Error(), "duplicate column name") {
			return err
		}
	}
	return tx.Commit()
}

func (*sqlite) migrationSQL(m migration) string {
	return `BEGIN; ` + strings.Join(sqliteStatements(m), " ") + ` COMMIT;`
}

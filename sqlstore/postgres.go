package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
)

type postgres struct {
	db       *sql.DB
	guardSQL string

	writeSQL, moveSQL [withProgress + 1]string // by level
}

func newPostgres(db *sql.DB, version string, idle time.Duration) *postgres {
	// These last until the transaction ends. Every level of synchronous_commit
	// but "off" flushes, and is the administrator's choice about replicas.
	settings := fmt.Sprintf(`set_config('idle_in_transaction_session_timeout', '%d', TRUE),
		CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', TRUE) END`,
		idle.Milliseconds())
	if strings.Contains(version, "linux") {
		// A session whose client has stopped reading a result is not idle, and
		// statement_timeout does not interrupt its send. The kernel can. On other
		// systems the server would log a complaint at each write.
		settings += fmt.Sprintf(`, CASE WHEN current_setting('tcp_user_timeout', TRUE) IS NOT NULL
			THEN set_config('tcp_user_timeout', '%d', TRUE) END`, idle.Milliseconds())
	}
	settings = `concat(` + settings + `)`

	// unnest yields the rows in the arrays' order, and so they are locked in it.
	const rows = `SELECT $1::text, unnest($2::text[]), unnest($3::integer[]), unnest($4::bigint[]),
		unnest($5::text[]), unnest($6::text[]), unnest($7::bigint[])`
	// The settings ride along to save a round trip.
	counted := func(upsert string) string {
		return `WITH written AS (` + upsert + `) SELECT count(*), ` + settings + ` FROM written WHERE claimed`
	}
	const epochs = `, unnest($8::integer[]), unnest($9::bigint[])`
	d := &postgres{db: db, guardSQL: `SELECT ` + settings}
	for has, more := range []string{``, epochs, epochs + `, unnest($10::text[])`} {
		d.writeSQL[has] = counted(upsert(rows+more, level(has), ""))
		used := strings.Count(rows+more, "$")
		d.moveSQL[has] = counted(upsert(rows+more+fmt.Sprintf(`, unnest($%d::bigint[])`, used+1), level(has), fmt.Sprintf(`$%d::bigint`, used+2)))
	}
	return d
}

func (d *postgres) begin(ctx context.Context, level sql.IsolationLevel) (*transaction, error) {
	// database/sql tries another connection for a broken one only if it has chosen that itself.
	for stale := d.db.Stats().OpenConnections; ; stale-- {
		conn, err := d.db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: level})
		if err == nil {
			return &transaction{tx, conn, func(result error) {
				if _ = tx.Rollback(); isReadOnly(result) { // its server is no longer the primary
					_ = conn.Raw(func(any) error { return driver.ErrBadConn })
				}
				_ = conn.Close()
			}}, nil
		}
		if _ = conn.Close(); !errors.Is(err, driver.ErrBadConn) || stale <= 0 {
			return nil, err
		}
	}
}

// checkConnection also notices a session that the server has ended for being idle.
func (*postgres) checkConnection(tx *sql.Tx) error {
	if err := tx.Rollback(); !errors.Is(err, sql.ErrTxDone) {
		return err
	}
	return nil
}

func (*postgres) claimedRows() string {
	return `SELECT $1::text, "Topic", "Partition", 1, TRUE FROM json_to_recordset($2::text::json) AS claim ("Topic" text, "Partition" integer)`
}

func (d *postgres) guard(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, d.guardSQL)
	return err
}

func (*postgres) patient(context.Context, *sql.Tx) (func(), error) { return func() {}, nil }

func (d *postgres) write(ctx context.Context, tx *sql.Tx, group string, batch []offsetstore.Position, has level, m *moving) (owned int, err error) {
	var topics, partitions, offsets, topicIDs, metadata, tokens, epochNumbers, epochOffsets, progress array
	for _, p := range batch {
		topics.addText(p.Topic)
		partitions.addInt(int64(p.Partition))
		offsets.addInt(p.Offset)
		topicIDs.addText(p.TopicID)
		metadata.addText(p.Metadata)
		tokens.addInt(p.Token)
		epochNumbers.addInt(int64(p.Epoch.Number))
		epochOffsets.addInt(p.Epoch.Offset)
		progress.addText(p.Progress.Data)
	}
	args := []any{group, topics.literal(), partitions.literal(), offsets.literal(), topicIDs.literal(), metadata.literal(), tokens.literal(),
		epochNumbers.literal(), epochOffsets.literal(), progress.literal()}
	statement, args := d.writeSQL[has], args[:len(args)-has.missingColumns()]
	if m != nil {
		var from array
		for _, p := range batch {
			from.addInt(m.from[keyOf(p)])
		}
		statement, args = d.moveSQL[has], append(args, from.literal(), m.mark)
	}
	var settings string
	err = tx.QueryRowContext(ctx, statement, args...).Scan(&owned, &settings)
	return owned, err
}

func (*postgres) hasTable() string { return `SELECT to_regclass($1::text) IS NOT NULL` }

// lockForCreate is needed since IF NOT EXISTS alone fails beside a rival that has yet to
// commit. The key is "offsetst" in ASCII.
const lockForCreate = `SELECT pg_advisory_xact_lock(8027215958795973492)`

func (*postgres) createHistory() []string {
	return []string{lockForCreate, `CREATE TABLE IF NOT EXISTS offsetstore_history (
		group_name text COLLATE "C", page text COLLATE "C", data bytea NOT NULL, PRIMARY KEY (group_name, page))`}
}

func (*postgres) impatient() []string { return []string{`SET LOCAL lock_timeout = '250ms'`} }

func (*postgres) createSchema() []string {
	return []string{
		lockForCreate,
		`CREATE TABLE IF NOT EXISTS offsetstore_schema (version integer PRIMARY KEY)`,
		// The free space lets a new row version stay on its page, and out of the index.
		`CREATE TABLE IF NOT EXISTS offsetstore_positions (
			group_name   text COLLATE "C" NOT NULL,
			topic        text COLLATE "C" NOT NULL,
			partition_id integer NOT NULL,
			next_offset  bigint,
			topic_id     text    NOT NULL DEFAULT '',
			metadata     text    NOT NULL DEFAULT '',
			token        bigint  NOT NULL DEFAULT 0,
			claimed      boolean NOT NULL DEFAULT FALSE,
			last_tx      bigint  NOT NULL DEFAULT 0,
			PRIMARY KEY (group_name, topic, partition_id)
		) WITH (fillfactor = 40)`,
	}
}

// hasMigration looks at rights too, since those granted by column do not cover new ones.
func (*postgres) hasMigration(m migration) string {
	return m.fill(`SELECT count(*) = {count} AND EXISTS (SELECT FROM pg_trigger
			WHERE tgrelid = to_regclass('offsetstore_positions') AND tgname = '{trigger}')
		FROM pg_attribute
		WHERE attrelid = to_regclass('offsetstore_positions') AND attname IN ({names})
			AND NOT EXISTS (SELECT FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) AS privilege
				WHERE has_column_privilege(attrelid, 'next_offset', privilege) AND NOT has_column_privilege(attrelid, attnum, privilege))`)
}

func (d *postgres) migrate(ctx context.Context, m migration) error {
	_, err := d.db.ExecContext(ctx, d.migrationSQL(m))
	return err
}

// migrationSQL is one statement, so the table is never locked while the server waits for
// a client. Every other statement queues behind an ALTER TABLE that waits for its
// lock, hence the short timeout. That lock also puts rivals in order.
func (*postgres) migrationSQL(m migration) string {
	var add, reset []string
	for _, c := range m.withCounter() {
		add = append(add, fmt.Sprintf(`ADD COLUMN IF NOT EXISTS %s %s NOT NULL DEFAULT %s`, c.name, c.postgres, c.none))
	}
	for _, c := range m.columns {
		reset = append(reset, fmt.Sprintf(`NEW.%s := %s;`, c.name, strings.ReplaceAll(c.none, `'`, `''`)))
	}
	return m.fill(`DO $$ BEGIN
		SET LOCAL lock_timeout = '250ms';
		ALTER TABLE offsetstore_positions ` + strings.Join(add, ", ") + `;
		CREATE OR REPLACE FUNCTION {trigger}() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN ` + strings.Join(reset, " ") + ` RETURN NEW; END';
		CREATE TRIGGER {trigger} BEFORE UPDATE OF next_offset, topic_id ON offsetstore_positions
			FOR EACH ROW WHEN ({isStale})
			EXECUTE PROCEDURE {trigger}();
	EXCEPTION WHEN duplicate_object THEN NULL;
	END $$;`)
}

// array builds the text form of an array. Drivers differ on slices, but each
// can pass a string.
type array []byte

func (a *array) addInt(n int64) { *a = strconv.AppendInt(append(*a, ','), n, 10) }

func (a *array) addText(s string) {
	b := append(*a, ',', '"')
	for i := range len(s) {
		if s[i] == '"' || s[i] == '\\' {
			b = append(b, '\\')
		}
		b = append(b, s[i])
	}
	*a = append(b, '"')
}

// literal needs at least one element.
func (a *array) literal() string { return "{" + string((*a)[1:]) + "}" }

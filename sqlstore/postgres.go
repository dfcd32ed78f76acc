package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"time"

	"github.com/offsetstore/offsetstore"
)

type postgres struct {
	db                 *sql.DB
	guardSQL, writeSQL string
}

func newPostgres(db *sql.DB, idle time.Duration) *postgres {
	// Both last until the transaction ends. Every level of synchronous_commit
	// but "off" flushes, and is the administrator's choice about replicas.
	settings := fmt.Sprintf(`set_config('idle_in_transaction_session_timeout', '%d', TRUE),
		CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', TRUE) END`,
		idle.Milliseconds())
	return &postgres{
		db:       db,
		guardSQL: `SELECT ` + settings,
		// unnest yields the rows in the arrays' order, and so they are locked in
		// it. The settings ride along to save a round trip.
		writeSQL: `WITH written AS (
			INSERT INTO offsetstore_positions AS p (group_name, topic, partition_id, next_offset, topic_id, metadata, token)
			SELECT $1::text, unnest($2::text[]), unnest($3::integer[]), unnest($4::bigint[]),
				unnest($5::text[]), unnest($6::text[]), unnest($7::bigint[])` + onConflict + `)
			SELECT count(*), ` + settings + ` FROM written WHERE claimed`,
	}
}

func (d *postgres) begin(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, func(), error) {
	tx, err := d.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	return tx, func() { _ = tx.Rollback() }, err
}

func (d *postgres) guard(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, d.guardSQL)
	return err
}

func (*postgres) patient(context.Context, *sql.Tx) (func(), error) { return func() {}, nil }

func (d *postgres) write(ctx context.Context, tx *sql.Tx, group string, batch []offsetstore.Position) (owned int, err error) {
	var topics, partitions, offsets, topicIDs, metadata, tokens array
	for _, p := range batch {
		topics.addText(p.Topic)
		partitions.addInt(int64(p.Partition))
		offsets.addInt(p.Offset)
		topicIDs.addText(p.TopicID)
		metadata.addText(p.Metadata)
		tokens.addInt(p.Token)
	}
	var setting sql.NullString
	err = tx.QueryRowContext(ctx, d.writeSQL, group, topics.literal(), partitions.literal(), offsets.literal(),
		topicIDs.literal(), metadata.literal(), tokens.literal()).Scan(&owned, &setting, &setting)
	return owned, err
}

func (*postgres) hasSchema() string { return `SELECT to_regclass('offsetstore_schema') IS NOT NULL` }

func (*postgres) createSchema() []string {
	return []string{
		// IF NOT EXISTS alone fails beside a rival that has yet to commit. The
		// key is "offsetst" in ASCII.
		`SELECT pg_advisory_xact_lock(8027215958795973492)`,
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

package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"

	"github.com/offsetstore/offsetstore"
)

const schemaVersion = 1

// errNoTable reads "does not exist", and matches [fs.ErrNotExist] as a missing directory does.
var errNoTable error = noTable{}

type noTable struct{}

func (noTable) Error() string { return "does not exist" }
func (noTable) Unwrap() error { return fs.ErrNotExist }

// ensureSchema looks before it creates, because even CREATE TABLE IF NOT EXISTS
// needs the right to create.
func (s *Store) ensureSchema(ctx context.Context) error {
	exists, err := s.hasTable(ctx, "offsetstore_schema")
	if err != nil {
		return err
	}
	if !exists {
		if s.readOnly {
			return fmt.Errorf("the table offsetstore_schema %w, and a read-only store creates nothing; is this the right database?", errNoTable)
		}
		if err := s.guardedUpdate(ctx, func(tx *sql.Tx) error { return s.createSchema(ctx, tx) }); err != nil {
			return fmt.Errorf("create the tables (docs/sql.md says how to create them by hand): %w", err)
		}
	}
	return retry(ctx, func() error { return s.checkSchema(ctx) })
}

func (s *Store) hasTable(ctx context.Context, name string) (exists bool, err error) {
	err = retry(ctx, func() error { return s.db.QueryRowContext(ctx, s.dialect.hasTable(), name).Scan(&exists) })
	return exists, err
}

func execAll(ctx context.Context, tx *sql.Tx, statements []string) error {
	for _, statement := range statements {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) createSchema(ctx context.Context, tx *sql.Tx) error {
	if err := execAll(ctx, tx, s.dialect.createSchema()); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf(
		`INSERT INTO offsetstore_schema (version) SELECT %d WHERE NOT EXISTS (SELECT 1 FROM offsetstore_schema)`, schemaVersion))
	return err
}

func (s *Store) checkSchema(ctx context.Context) error {
	var version int64
	err := s.db.QueryRowContext(ctx, `SELECT coalesce(max(version), 0) FROM offsetstore_schema`).Scan(&version)
	switch {
	case err != nil:
		return err
	case version > schemaVersion:
		return fmt.Errorf("%w: offsetstore_schema has version %d, and this program knows only version %d; upgrade it",
			errors.ErrUnsupported, version, schemaVersion)
	case version < schemaVersion:
		return fmt.Errorf("%w: offsetstore_schema names no version; finish the migration in docs/sql.md", offsetstore.ErrCorrupt)
	}
	// A lost table is not made anew: an empty one would restart every consumer
	// and issue old tokens again.
	_, err = s.db.ExecContext(ctx, `SELECT group_name, topic, partition_id, next_offset, topic_id, metadata, token, claimed, last_tx
		FROM offsetstore_positions WHERE FALSE`)
	if err != nil {
		return fmt.Errorf("check that offsetstore_positions fits schema version %d: %w", version, err)
	}
	return nil
}

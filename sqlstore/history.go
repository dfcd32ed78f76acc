package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"io/fs"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// The history's table is made by its first write, and is no part of the schema's
// version, so that a program which knows no history still opens the database.

var _ offsetstore.HistoryStore = (*Store)(nil)

// groupOfPage keeps the facts out of the group's rows, which an operator may delete to
// start the history afresh.
func (s *Store) groupOfPage(page string) string {
	if strings.HasPrefix(page, core.FactsPrefix) {
		return s.group + "@facts"
	}
	return s.group
}

// refusal matches [fs.ErrPermission], by which a consumer knows to go on without pages.
type refusal struct{ error }

func (r refusal) Unwrap() []error { return []error{r.error, fs.ErrPermission} }

func markRefusal(err error) error {
	if err != nil && isRefusal(err) {
		return refusal{err}
	}
	return err
}

// ListHistory implements [offsetstore.HistoryStore], with the group's rows in the table
// offsetstore_history.
func (s *Store) ListHistory(ctx context.Context) (pages map[string]int64, err error) {
	const rowOverhead = 150
	err = s.readHistory(ctx, func(tx *sql.Tx) error {
		pages = map[string]int64{}
		return eachRow(ctx, tx, func(rows *sql.Rows) error {
			var page string
			var size int64
			err := rows.Scan(&page, &size)
			pages[page] = size + rowOverhead
			return err
		}, `SELECT page, length(data) FROM offsetstore_history WHERE group_name = $1 OR group_name = $2 AND page LIKE $3`,
			s.group, s.groupOfPage(core.FactsPrefix), core.FactsPrefix+"%")
	})
	return pages, err
}

// ReadHistory implements [offsetstore.HistoryStore].
func (s *Store) ReadHistory(ctx context.Context, page string) (data []byte, err error) {
	found := false
	err = cmp.Or(valid.Topic(page), s.readHistory(ctx, func(tx *sql.Tx) error {
		return eachRow(ctx, tx, func(rows *sql.Rows) error {
			found = true
			return rows.Scan(&data)
		}, `SELECT data FROM offsetstore_history WHERE group_name = $1 AND page = $2`, s.groupOfPage(page), page)
	}))
	if err == nil && !found {
		err = fmt.Errorf("page %s: %w", page, fs.ErrNotExist)
	}
	return data, err
}

// WriteHistory implements [offsetstore.HistoryStore]. It creates the table if that is
// missing; for a role that may not, the error has the SQL to run.
func (s *Store) WriteHistory(ctx context.Context, page string, data []byte) error {
	if err := cmp.Or(s.canWrite(ctx), valid.Topic(page)); err != nil {
		return err
	}
	exists, err := s.hasTable(ctx, "offsetstore_history")
	if err != nil || !exists && len(data) == 0 {
		return err
	}
	var statements []string
	if !exists {
		statements = s.dialect.createHistory()
	}
	err = s.guardedUpdate(ctx, func(tx *sql.Tx) (err error) {
		if err := execAll(ctx, tx, append(s.dialect.impatient(), statements...)); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `DELETE FROM offsetstore_history WHERE group_name = $1 AND page = $2`, s.groupOfPage(page), page)
		if err == nil && len(data) > 0 {
			_, err = tx.ExecContext(ctx, `INSERT INTO offsetstore_history (group_name, page, data) VALUES ($1, $2, $3)`, s.groupOfPage(page), page, data)
		}
		return err
	})
	if err != nil && !exists && isRefusal(err) {
		create := strings.Join(strings.Fields(statements[len(statements)-1]), " ")
		return fmt.Errorf("%w; have an administrator run this, and grant SELECT, INSERT and DELETE on the table: %s", refusal{err}, create)
	}
	return markRefusal(err)
}

// readHistory calls read unless the table is missing.
func (s *Store) readHistory(ctx context.Context, read func(*sql.Tx) error) error {
	if err := s.canRead(ctx); err != nil {
		return err
	}
	if exists, err := s.hasTable(ctx, "offsetstore_history"); !exists {
		return err
	}
	return markRefusal(retry(ctx, func() error {
		tx, err := s.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := execAll(ctx, tx, s.dialect.impatient()); err != nil {
			return err
		}
		return read(tx)
	}))
}

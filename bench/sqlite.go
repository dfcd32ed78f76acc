package main

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // SQLite translated to Go, with no cgo
)

// rowsAtOnce spreads the cost of a statement over several rows.
const rowsAtOnce = 64

type sqliteStore struct {
	grouper
	*sql.DB
	upserts [rowsAtOnce + 1]*sql.Stmt // by the number of rows
}

func openSQLite(dir string, writers int) (store, error) {
	db, err := sql.Open("sqlite", filepath.Join(dir, "db"))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // so the pragmas and BEGIN hold for every statement
	s := &sqliteStore{DB: db}
	s.grouper = grouper{flush: s.write, alone: writers == 1}
	_, err = db.Exec(`PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
		CREATE TABLE IF NOT EXISTS positions (topic TEXT, part INTEGER, next INTEGER, PRIMARY KEY (topic, part)) WITHOUT ROWID`)
	return s, err
}

func (s *sqliteStore) write(batch []position) error {
	if len(batch) <= rowsAtOnce {
		return s.upsert(batch)
	}
	_, err := s.Exec("BEGIN")
	for i := 0; i < len(batch) && err == nil; i += rowsAtOnce {
		err = s.upsert(batch[i:min(i+rowsAtOnce, len(batch))])
	}
	if err == nil {
		_, err = s.Exec("COMMIT")
	}
	return err
}

func (s *sqliteStore) upsert(rows []position) (err error) {
	n := len(rows)
	if s.upserts[n] == nil {
		s.upserts[n], err = s.Prepare(fmt.Sprintf("INSERT INTO positions VALUES %s(?,?,?) ON CONFLICT DO UPDATE SET next = excluded.next", strings.Repeat("(?,?,?),", n-1)))
		if err != nil {
			return err
		}
	}
	args := make([]any, 0, 3*n)
	for _, p := range rows {
		args = append(args, p.Topic, int64(p.Partition), p.Offset)
	}
	_, err = s.upserts[n].Exec(args...)
	return err
}

func (s *sqliteStore) each(visit func(position)) error {
	rows, err := s.Query("SELECT topic, part, next FROM positions")
	if err != nil {
		return err
	}
	defer rows.Close()
	var p position
	var partition int64
	for rows.Next() {
		if err := rows.Scan(&p.Topic, &partition, &p.Offset); err != nil {
			return err
		}
		p.Partition = int32(partition)
		visit(p)
	}
	return rows.Err()
}

func (s *sqliteStore) Close() (err error) {
	for _, stmt := range s.upserts {
		if stmt != nil {
			err = errors.Join(err, stmt.Close())
		}
	}
	return errors.Join(err, s.DB.Close())
}

package stores

import (
	"cmp"
	"context"
	"database/sql"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // the driver

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func (o *Opener) openSQL(ctx context.Context, l Location, mode Access) (offsetstore.Store, error) {
	db, err := o.connect(l, mode)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	if mode != Creating {
		// Only a read-only store leaves a wrong database without tables.
		if s, err := sqlstore.Open(ctx, db, l.Group, sqlstore.ReadOnly()); err != nil || mode == Reading {
			return s, err
		}
	}
	return sqlstore.Open(ctx, db, l.Group)
}

// connect shares one pool among a database's groups.
func (o *Opener) connect(l Location, mode Access) (*sql.DB, error) {
	if o.databases == nil {
		o.databases = map[string]*sql.DB{}
	}
	if o.databases[l.Address] == nil {
		db, err := o.newPool(l, mode)
		if err != nil {
			return nil, err
		}
		o.databases[l.Address] = db
		o.closeLater(db.Close)
	}
	return o.databases[l.Address], nil
}

func (o *Opener) newPool(l Location, mode Access) (*sql.DB, error) {
	if l.Kind == Postgres {
		config, err := pgx.ParseConfig(l.Address)
		// pgx's messages can quote parts of a malformed URL, which may be the
		// password, and so can those about a host that was really half of one.
		if u, urlErr := url.Parse(l.Address); urlErr != nil || strings.Contains(u.Path+u.Fragment, "@") || u.User == nil && u.Path == "" && strings.Contains(u.RawQuery, "@") {
			return nil, cli.Usagef("the PostgreSQL URL is not valid; in a password, write / ? # @ %% as %%2F %%3F %%23 %%40 %%25, or use PGPASSWORD")
		}
		if err != nil && strings.Contains(l.Address, "password=") {
			return nil, cli.Usagef("the PostgreSQL URL is not valid; check its parameters, and in a password write & as %%26, or use PGPASSWORD")
		}
		if err != nil {
			return nil, cli.Usagef("%w", err)
		}
		config.ConnectTimeout = cmp.Or(config.ConnectTimeout, o.Timeout)
		return stdlib.OpenDB(*config), nil
	}
	path, err := filepath.Abs(l.Address)
	if err != nil {
		return nil, err
	}
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	if mode != Creating {
		file.RawQuery = "mode=rw" // not ro, which could not roll back a crashed writer's transaction
	}
	return sql.Open("sqlite", file.String())
}

func (o *Opener) groupsInSQL(ctx context.Context, l Location) (names []string, _ error) {
	if err := l.mustExist(); err != nil {
		return nil, err
	}
	db, err := o.connect(l, Reading)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	if _, err := sqlstore.Open(ctx, db, l.Group, sqlstore.ReadOnly()); err != nil { // checks the schema's version
		return nil, err
	}
	rows, err := db.QueryContext(ctx, `SELECT DISTINCT group_name FROM offsetstore_positions WHERE next_offset IS NOT NULL`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var name string
		if err := rows.Scan(&name); err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, rows.Err()
}

package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kerr"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/journal"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// access is what a command does to a store.
type access int

const (
	reading  access = iota // works beside a consumer, and creates nothing
	changing               // the store must exist
	creating
)

func changingIf(execute bool) access {
	if execute {
		return changing
	}
	return reading
}

// store is an open store. It is closed when the command ends.
type store struct {
	offsetstore.Store
	location
}

// history is nil for Kafka's own offsets.
func (s store) history() offsetstore.HistoryStore {
	history, _ := s.Store.(offsetstore.HistoryStore)
	return history
}

// openStore opens the store of --store.
func (a *app) openStore(ctx context.Context, mode access) (store, error) {
	l, err := a.location()
	if err != nil {
		return store{}, err
	}
	return a.open(ctx, l, mode)
}

func (a *app) open(ctx context.Context, l location, mode access) (s store, err error) {
	missing, foreign := l.missing(), l.foreign()
	switch {
	case mode == creating:
	case missing:
		return s, errMissingStore(l)
	case foreign:
		return s, fmt.Errorf("the directory %s holds no store; check the path", l.address)
	}
	option := offsetstore.Exclusive()
	if mode == reading {
		option = offsetstore.ReadOnly()
	}
	switch s.location = l; l.kind {
	case filesKind:
		s.Store, err = offsetstore.NewFileStore(l.address, option)
	case journalKind:
		s.Store, err = journal.Open(l.address, option)
	case kafkaKind:
		var b *broker
		if b, err = a.dial(ctx, l.address); err == nil {
			s.Store, err = franzstore.NewStore(b.client, l.group)
		}
	default:
		s.Store, err = a.openSQL(ctx, l, mode)
	}
	if err != nil {
		return s, explainOpen(l, err)
	}
	if missing || foreign {
		a.say("Created a new store: %s.", l)
	}
	a.cleanup = append(a.cleanup, func() {
		if err := s.Close(); err != nil {
			a.say("warning: %v", err) // no position depends on it
		}
	})
	return s, nil
}

func errMissingStore(l location) error {
	return fmt.Errorf("the store %s does not exist; check the path", l.address)
}

func explainOpen(l location, err error) error {
	switch {
	case l.isDirectory() && errors.Is(err, offsetstore.ErrLocked):
		return fmt.Errorf("%s is locked: a running consumer has it open, and would overwrite the change; stop the consumer first", l)
	case l.kind == journalKind && errors.Is(err, offsetstore.ErrCorrupt):
		return fmt.Errorf("%w: run 'offsetstore --store %s repair'", err, shellWord(l.address))
	}
	return err
}

func (a *app) openSQL(ctx context.Context, l location, mode access) (offsetstore.Store, error) {
	db, err := a.connect(l, mode)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	if mode != creating {
		// Only a read-only store leaves a wrong database without tables.
		if s, err := sqlstore.Open(ctx, db, l.group, sqlstore.ReadOnly()); err != nil || mode == reading {
			return s, err
		}
	}
	return sqlstore.Open(ctx, db, l.group)
}

// connect shares one pool among a database's groups.
func (a *app) connect(l location, mode access) (*sql.DB, error) {
	if a.databases[l.address] == nil {
		db, err := a.newPool(l, mode)
		if err != nil {
			return nil, err
		}
		a.databases[l.address] = db
		a.cleanup = append(a.cleanup, func() { _ = db.Close() })
	}
	return a.databases[l.address], nil
}

func (a *app) newPool(l location, mode access) (*sql.DB, error) {
	if l.kind == postgresKind {
		config, err := pgx.ParseConfig(l.address)
		// pgx's messages can quote parts of a malformed URL, which may be the
		// password, and so can those about a host that was really half of one.
		if u, urlErr := url.Parse(l.address); urlErr != nil || strings.Contains(u.Path+u.Fragment, "@") || u.User == nil && u.Path == "" && strings.Contains(u.RawQuery, "@") {
			return nil, usagef("the PostgreSQL URL is not valid; in a password, write / ? # @ %% as %%2F %%3F %%23 %%40 %%25, or use PGPASSWORD")
		}
		if err != nil {
			return nil, usagef("%w", err)
		}
		config.ConnectTimeout = cmp.Or(config.ConnectTimeout, a.timeout)
		return stdlib.OpenDB(*config), nil
	}
	path, err := filepath.Abs(l.address)
	if err != nil {
		return nil, err
	}
	file := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
	if mode != creating {
		file.RawQuery = "mode=rw" // not ro, which could not roll back a crashed writer's transaction
	}
	return sql.Open("sqlite", file.String())
}

// bounded applies --timeout to a server's work on n positions, once more for
// every 10,000. A directory answers by itself.
func (a *app) bounded(ctx context.Context, s store, n int) (context.Context, context.CancelFunc) {
	if s.isDirectory() {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, a.timeout*time.Duration(1+n/10_000))
}

// warnUnmatched names each --topic that selects nothing, which is often a typo.
func (a *app) warnUnmatched(in scope, keys []key, where string) {
	matched := topicsOf(keys)
	for _, topic := range slices.Sorted(maps.Keys(in)) {
		if !slices.Contains(matched, topic) {
			a.say("warning: --topic %s matches no position in %s", topic, where)
		}
	}
}

// contents is what a store holds.
type contents struct {
	positions map[key]offsetstore.Position
	damaged   map[key]*offsetstore.Error
}

// read lists the positions in scope. Damage to a partition is part of the result.
func (a *app) read(ctx context.Context, s store, in scope) (contents, error) {
	ctx, cancel := a.bounded(ctx, s, 30_000)
	defer cancel()
	var positions []offsetstore.Position
	var err error
	persist(ctx, a.timeout, func() bool {
		positions, err = s.List(ctx)
		return !kerr.IsRetriable(err)
	})
	c := contents{make(map[key]offsetstore.Position, len(positions)), map[key]*offsetstore.Error{}}
	for _, p := range positions {
		if k := keyOf(p); in.has(k) {
			c.positions[k] = p
		}
	}
	return c, c.noteDamage(err, in)
}

// noteDamage takes the partitions' errors out of err, and returns the rest.
func (c contents) noteDamage(err error, in scope) error {
	switch err := err.(type) { //nolint:errorlint // walks a joined error itself, to find every part
	case *offsetstore.Error:
		if k := (key{err.Topic, err.Partition}); in.has(k) {
			c.damaged[k] = err
		}
		return nil
	case interface{ Unwrap() []error }:
		var rest []error
		for _, inner := range err.Unwrap() {
			rest = append(rest, c.noteDamage(inner, in))
		}
		return errors.Join(rest...)
	}
	return err
}

// keys returns the partitions that have a position, readable or not, in order.
func (c contents) keys() []key {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(c.positions)), maps.Keys(c.damaged))
	slices.SortFunc(keys, compareKeys)
	return keys
}

// whole returns the positions in order, and fails if any is missing from them.
func (c contents) whole() ([]offsetstore.Position, error) {
	var positions []offsetstore.Position
	for _, k := range c.keys() {
		if err := c.damaged[k]; err != nil {
			return nil, fmt.Errorf("%w\nRun verify to see all damage, and repair to mend it; --topic leaves topics out", err)
		}
		positions = append(positions, c.positions[k])
	}
	return positions, nil
}

// offset shows what is stored for k.
func (c contents) offset(k key) string {
	if c.damaged[k] != nil {
		return statusCorrupt
	}
	return offsetOf(c.position(k))
}

func (c contents) position(k key) *offsetstore.Position {
	if p, found := c.positions[k]; found {
		return &p
	}
	return nil
}

// dropForeignMetadata clears what only Kafka can keep, where a client may commit any bytes.
func (a *app) dropForeignMetadata(positions []offsetstore.Position) {
	var lines []string
	for i, p := range positions {
		if err := p.Validate(); err != nil && p.Metadata != "" {
			lines = append(lines, fmt.Sprintf("%s: leaving out the metadata %s (%v)", keyOf(p), showMetadata(p.Metadata), err))
			positions[i].Metadata = ""
		}
	}
	a.warnOfEach(lines)
}

func keyOf(p offsetstore.Position) key { return key{p.Topic, p.Partition} }

// shellWord quotes text for a command that we suggest.
func shellWord(text string) string {
	if cell(text) != text && text != "" {
		quoted := strconv.QuoteToASCII(text)
		return "$'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
	}
	if !strings.ContainsAny(text, " \\\t\n'\"$&;|<>()*?[]{}#~!`") {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

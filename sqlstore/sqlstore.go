// Package sqlstore keeps positions in PostgreSQL or SQLite, through database/sql.
// It imports no driver.
//
// A [Store] is an [offsetstore.Claimer], so the members of a consumer group can
// share it: the database issues a token at each claim, and checks it in the
// statement that writes. [Store.TransactAll] and [Store.CommitTx] put positions in
// the same transaction as the caller's own writes, for exactly-once processing.
//
// The schema and the limits are in docs/sql.md.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// maxGroup keeps the primary key well within what a PostgreSQL index can hold.
const maxGroup = 1024

// Store holds the positions of one group. It is safe for concurrent use, and any
// number of stores and processes may share a database.
type Store struct {
	db      *sql.DB
	dialect dialect
	group   string
	config
	schema schemaState
	claims *claimQueue
	closed atomic.Bool
}

var (
	_ offsetstore.Transactor[*sql.Tx] = (*Store)(nil)
	_ offsetstore.Claimer             = (*Store)(nil)
)

// Open returns the store of a group, whose name is 1 to 1024 bytes of UTF-8
// without NUL. It finds out which kind of database db is, and creates the tables
// if they are missing; otherwise it needs no right to create anything. It
// refuses a schema that is newer than it knows.
//
// Unless the store is read-only, Open also adds what keeps epochs and progress to a
// table that lacks it. If the role may not, or the table stays busy for 2 s, the store
// works without them for now, and says so once through [log/slog.Default].
func Open(ctx context.Context, db *sql.DB, group string, opts ...Option) (*Store, error) {
	s := &Store{db: db, group: group, claims: &claimQueue{alone: make(chan struct{}, maxClaimsAlone)}}
	if err := s.open(ctx, opts); err != nil {
		return nil, fmt.Errorf("offsetstore: open SQL store of group %.260q: %w", group, err)
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, opts []Option) (err error) {
	switch {
	case s.db == nil:
		return fmt.Errorf("%w: db is nil", offsetstore.ErrInvalid)
	case s.group == "" || len(s.group) > maxGroup:
		return fmt.Errorf("%w: a group has 1 to %d bytes, not %d", offsetstore.ErrInvalid, maxGroup, len(s.group))
	case !utf8.ValidString(s.group) || strings.Contains(s.group, "\x00"):
		return fmt.Errorf("%w: a group must be UTF-8 without NUL", offsetstore.ErrInvalid)
	}
	if s.config, err = configure(opts); err != nil {
		return err
	}
	if s.dialect, err = detect(ctx, s.db, s.idle); err != nil {
		return err
	}
	if err := s.ensureSchema(ctx); err != nil {
		return err
	}
	return s.migrate(ctx)
}

// Load returns the next offset to read, or nil, nil when none is stored.
func (s *Store) Load(topic string, partition int32) (*int64, error) {
	p, err := s.Get(context.Background(), topic, partition)
	if p == nil {
		return nil, err
	}
	return &p.Offset, nil
}

// Save stores the next offset to read durably, and ends the partition's claim.
func (s *Store) Save(topic string, partition int32, offset int64) error {
	return s.Commit(context.Background(), offsetstore.Position{Topic: topic, Partition: partition, Offset: offset})
}

// Get is [Store.Load] with all that is kept beside the offset. It takes no
// row lock.
func (s *Store) Get(ctx context.Context, topic string, partition int32) (stored *offsetstore.Position, err error) {
	var columns string
	if err = cmp.Or(s.canRead(ctx), valid.Key(topic, partition)); err == nil {
		columns, err = s.valueColumns(ctx)
	}
	if err == nil {
		var r row
		err = retry(ctx, func() error {
			return s.db.QueryRowContext(ctx, `SELECT `+columns+` FROM offsetstore_positions
				WHERE group_name = $1 AND topic = $2 AND partition_id = $3`,
				s.group, topic, partition).Scan(&r.offset, &r.topicID, &r.metadata, &r.epochNumber, &r.epochOffset, &r.progress)
		})
		if err == nil || errors.Is(err, sql.ErrNoRows) {
			stored, err = r.position(topic, partition)
		}
	}
	return stored, fail("load", topic, partition, err)
}

// List returns the group's positions as of one moment, by topic and then
// partition number, and the joined errors of rows that are not valid.
func (s *Store) List(ctx context.Context) (positions []offsetstore.Position, err error) {
	var errs []error
	var columns string
	if err = s.canRead(ctx); err == nil {
		columns, err = s.valueColumns(ctx)
	}
	if err == nil {
		err = retry(ctx, func() error {
			positions, errs = nil, nil
			return eachRow(ctx, s.db, func(rows *sql.Rows) error {
				var (
					topic     string
					partition int32
					r         row
				)
				if err := rows.Scan(&topic, &partition, &r.offset, &r.topicID, &r.metadata, &r.epochNumber, &r.epochOffset, &r.progress); err != nil {
					return err
				}
				if p, err := r.position(topic, partition); err != nil {
					errs = append(errs, fail("list", topic, partition, err))
				} else if p != nil {
					positions = append(positions, *p)
				}
				return nil
			}, `SELECT topic, partition_id, `+columns+` FROM offsetstore_positions
				WHERE group_name = $1`, s.group)
		})
	}
	if err != nil {
		return nil, fmt.Errorf("offsetstore: list group %.260q: %w", s.group, err)
	}
	core.Sort(positions)
	return positions, core.Join(errs)
}

// Delete removes a position durably, and ends the partition's claim. The row
// stays, so that no token is issued twice.
func (s *Store) Delete(ctx context.Context, topic string, partition int32) (err error) {
	if err = cmp.Or(s.canWrite(ctx), valid.Key(topic, partition)); err == nil {
		err = s.guardedUpdate(ctx, func(tx *sql.Tx) error {
			// An UPDATE would not wait for a first save that has yet to commit.
			_, err := tx.ExecContext(ctx, `INSERT INTO offsetstore_positions
				(group_name, topic, partition_id) VALUES ($1, $2, $3)
				ON CONFLICT (group_name, topic, partition_id)
				DO UPDATE SET next_offset = NULL, topic_id = '', metadata = '', claimed = FALSE`,
				s.group, topic, partition)
			return err
		})
	}
	return fail("delete", topic, partition, err)
}

// Close makes later calls fail with [offsetstore.ErrClosed]. It leaves the
// database open, and claims as they are.
func (s *Store) Close() error {
	s.closed.Store(true)
	return nil
}

func (s *Store) canRead(ctx context.Context) error {
	if s.closed.Load() {
		return offsetstore.ErrClosed
	}
	return ctx.Err()
}

func (s *Store) canWrite(ctx context.Context) error {
	if s.readOnly && !s.closed.Load() {
		return offsetstore.ErrReadOnly
	}
	return s.canRead(ctx)
}

// row is the stored value of a partition.
type row struct {
	offset                      sql.NullInt64
	topicID, metadata, progress string
	epochNumber, epochOffset    int64
}

func (r row) position(topic string, partition int32) (*offsetstore.Position, error) {
	if !r.offset.Valid {
		return nil, nil
	}
	if err := cmp.Or(valid.Key(topic, partition), valid.Value(r.offset.Int64, r.topicID, r.metadata), valid.Progress(r.progress)); err != nil {
		// Not wrapped: ErrInvalid would blame the caller's arguments.
		return nil, fmt.Errorf("%w: %s; correct the row in offsetstore_positions", offsetstore.ErrCorrupt, err.Error())
	}
	p := &offsetstore.Position{Topic: topic, Partition: partition, Offset: r.offset.Int64, TopicID: r.topicID, Metadata: r.metadata}
	p.Progress = core.ProgressAt(p.Offset, offsetstore.Progress{Offset: p.Offset, Data: r.progress})
	if number := int32(r.epochNumber); int64(number) == r.epochNumber { // SQLite's column holds 64 bits
		p.Epoch = core.EpochAt(p.Offset, offsetstore.Epoch{Number: number, Offset: r.epochOffset})
	}
	return p, nil
}

// fail wraps err in an *offsetstore.Error, unless it is nil.
func fail(op, topic string, partition int32, err error) error {
	return core.Wrap[offsetstore.Error](op, topic, partition, "", err)
}

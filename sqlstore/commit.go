package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Commit stores all of the positions durably, or none. If any carries a token
// that is not its partition's latest, the error joins an [*offsetstore.Error]
// with [offsetstore.ErrFenced] for each such partition. A position without a
// token ends its partition's claim.
//
// After a lost connection the batch may have been stored, but never over a write
// that is made after Commit has returned.
func (s *Store) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	batch, err := s.prepare(ctx, positions)
	if len(batch) == 0 {
		return err
	}
	if err := s.update(ctx, func(tx *sql.Tx) error { return s.write(ctx, tx, batch) }); err != nil {
		return batchError(batch, err)
	}
	s.resumeMigration(ctx)
	return nil
}

// CommitTx is [Store.Commit] inside the caller's transaction, which must be on
// the store's database. The positions take effect when the caller commits tx,
// and claims on them wait until then; see [IdleTimeout].
//
// Any error rolls tx back, so that the caller's writes cannot commit without
// their positions.
func (s *Store) CommitTx(ctx context.Context, tx *sql.Tx, positions ...offsetstore.Position) (err error) {
	if tx == nil {
		return batchError(positions, fmt.Errorf("%w: tx is nil", offsetstore.ErrInvalid))
	}
	batch, err := s.prepare(ctx, positions)
	if len(batch) == 0 {
		if err != nil {
			_ = tx.Rollback()
		}
		return err
	}
	undo, err := s.dialect.patient(ctx, tx)
	if err == nil {
		err = s.write(ctx, tx, batch)
		undo()
	}
	if err == nil {
		return nil
	}
	_ = tx.Rollback()

	if isConflict(err) {
		// A transaction with a snapshot sees a later claim only as a conflict.
		// The limit is for a pool whose last connection the caller still holds.
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		if cause := retry(ctx, func() error { return s.findFenced(ctx, s.db, batch) }); errors.Is(cause, offsetstore.ErrFenced) {
			err = cause
		}
	}
	return batchError(batch, withContext(ctx, err))
}

// prepare checks positions and returns them in the order in which every writer
// locks rows, so that two batches cannot deadlock.
func (s *Store) prepare(ctx context.Context, positions []offsetstore.Position) ([]offsetstore.Position, error) {
	if err := s.canWrite(ctx); err != nil {
		return nil, batchError(positions, err)
	}
	if err := valid.Batch(positions, saveError); err != nil {
		return nil, err
	}
	batch := slices.Clone(core.LastWins(positions))
	for i, p := range batch {
		batch[i].Epoch, batch[i].Progress = core.EpochAt(p.Offset, p.Epoch), core.ProgressAt(p.Offset, p.Progress)
	}
	core.Sort(batch)
	return batch, nil
}

// write upserts the batch. After an error, tx must be rolled back.
func (s *Store) write(ctx context.Context, tx *sql.Tx, batch []offsetstore.Position) error {
	owned, err := s.dialect.write(ctx, tx, s.group, batch, s.schema.level(), nil)
	if err != nil {
		return err
	}
	withToken := 0
	for _, p := range batch {
		if p.Token != 0 {
			withToken++
		}
	}
	if owned == withToken {
		return nil
	}
	if err := s.findFenced(ctx, tx, batch); err != nil {
		return err
	}
	return fmt.Errorf("the database wrote %d of %d claimed positions; does a trigger or a policy interfere?", owned, withToken)
}

// findFenced returns an error that names each position whose claim has ended.
func (s *Store) findFenced(ctx context.Context, q querier, batch []offsetstore.Position) error {
	type claim struct {
		topic     string
		partition int32
		token     int64
	}
	current := map[claim]bool{}
	err := eachRow(ctx, q, func(rows *sql.Rows) error {
		var c claim
		err := rows.Scan(&c.topic, &c.partition, &c.token)
		current[c] = true
		return err
	}, `SELECT topic, partition_id, token FROM offsetstore_positions WHERE group_name = $1 AND claimed`, s.group)
	if err != nil {
		return err
	}
	var errs []error
	for _, p := range batch {
		if p.Token != 0 && !current[claim{p.Topic, p.Partition, p.Token}] {
			errs = append(errs, saveError(p, offsetstore.ErrFenced))
		}
	}
	return core.Join(errs)
}

// batchError says which save failed, unless err already does.
func batchError(batch []offsetstore.Position, err error) error {
	if errors.Is(err, offsetstore.ErrFenced) {
		return err
	}
	return core.WrapBatch(batch, err, saveError)
}

func saveError(p offsetstore.Position, err error) error {
	return fail("save", p.Topic, p.Partition, err)
}

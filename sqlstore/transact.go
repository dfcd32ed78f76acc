package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// TransactAll moves claimed partitions, and runs fn in the same transaction: all take
// effect, or nothing does.
//
// Unless each token is its partition's latest and each stored offset is From, it fails with
// [offsetstore.ErrFenced], names those partitions, and does not run fn. So a partition with
// nothing stored needs a [Store.Commit] of its start first, and a call that is
// repeated after an error cannot apply its batch twice.
//
// fn may be nil, and runs at most once, at the database's default isolation
// level. It must not commit tx or write through the store, and must return the
// error of a statement that fails. If it returns an error or panics, the transaction is rolled
// back. That error is returned as it is, unless the connection has broken.
//
// When COMMIT fails, its reply may merely have been lost. TransactAll then waits for
// the transaction to end and reads the outcome, for up to [IdleTimeout] plus
// 10 s, even if ctx has ended. It returns nil only if the transaction is known
// to have committed. After an error, claim again and resume from the store.
func (s *Store) TransactAll(ctx context.Context, moves []offsetstore.Move, fn func(*sql.Tx) error) error {
	return s.transact(ctx, moves, func(t *transaction) error {
		if fn == nil {
			return nil
		}
		return fn(t.Tx)
	})
}

// Transact is [Store.TransactAll] for one partition. It returns fn's error as it is, whatever
// has become of the connection.
func (s *Store) Transact(ctx context.Context, from int64, to offsetstore.Position, fn func(*sql.Tx) error) error {
	err := s.TransactAll(ctx, []offsetstore.Move{{From: from, To: to}}, fn)
	if broken := (brokenConnection{}); errors.As(err, &broken) {
		return broken.seenAs
	}
	return err
}

// brokenConnection does not wrap the error that fn met, since that is none of fn's doing.
type brokenConnection struct{ seenAs, rollback error }

func (e brokenConnection) Error() string {
	return fmt.Sprintf("the connection broke during the transaction: %v (%v)", e.seenAs, e.rollback)
}

// moving makes a write one of TransactAll.
type moving struct {
	from map[core.Key]int64
	// The offset cannot show later that this transaction committed, as the next
	// owner may have written the same one. The rows get a mark that can.
	mark int64
}

func keyOf(p offsetstore.Position) core.Key { return core.Key{Topic: p.Topic, Partition: p.Partition} }

func (s *Store) transact(ctx context.Context, moves []offsetstore.Move, fn func(*transaction) error) error {
	batch, m, err := s.prepareMoves(ctx, moves)
	if err != nil {
		return err
	}
	var t *transaction
	err = s.retryWrite(ctx, func() (err error) {
		if t, err = s.dialect.begin(ctx, sql.LevelDefault); err != nil {
			return err
		}
		if err = s.advance(ctx, t.Tx, batch, m); err != nil {
			t.end(err)
		}
		return err
	})
	if err != nil {
		return batchError(batch, err)
	}

	var commitErr error
	err = func() error {
		defer t.end(nil) // before settle, which may need the connection
		if err := fn(t); err != nil {
			if rollback := s.dialect.checkConnection(t.Tx); rollback != nil {
				return batchError(batch, brokenConnection{err, rollback})
			}
			return err
		}
		if err := ctx.Err(); err != nil {
			return batchError(batch, err)
		}
		commitErr = commit(ctx, t.Tx)
		return nil
	}()
	switch {
	case commitErr != nil && len(batch) == 0:
		return batchError(batch, commitErr)
	case commitErr != nil:
		return batchError(batch, s.settle(ctx, batch[0], m.mark, withContext(ctx, commitErr)))
	case err == nil:
		s.resumeMigration(ctx)
	}
	return err
}

func (s *Store) prepareMoves(ctx context.Context, moves []offsetstore.Move) ([]offsetstore.Position, *moving, error) {
	m := &moving{from: make(map[core.Key]int64, len(moves)), mark: 1 + rand.Int64N(math.MaxInt64)}
	positions := make([]offsetstore.Position, len(moves))
	for i, move := range moves {
		var repeated error
		if _, twice := m.from[keyOf(move.To)]; twice {
			repeated = fmt.Errorf("%w: the partition has two moves", offsetstore.ErrInvalid)
		}
		if err := cmp.Or(repeated, valid.Value(move.From, "", "")); err != nil {
			return nil, nil, saveError(move.To, err)
		}
		positions[i], m.from[keyOf(move.To)] = move.To, move.From
	}
	batch, err := s.prepare(ctx, positions)
	return batch, m, err
}

// advance makes the guarded write, which also keeps rivals out until tx ends.
func (s *Store) advance(ctx context.Context, tx *sql.Tx, batch []offsetstore.Position, m *moving) (err error) {
	var moved int
	if len(batch) == 0 {
		err = s.dialect.guard(ctx, tx)
	} else {
		moved, err = s.dialect.write(ctx, tx, s.group, batch, s.schema.level(), m)
	}
	switch {
	case err != nil:
		return err
	case moved < len(batch):
		return s.findUnmoved(ctx, tx, batch, m)
	}
	_, err = s.dialect.patient(ctx, tx)
	return err
}

// findUnmoved returns an error that names each partition whose row did not get the mark.
func (s *Store) findUnmoved(ctx context.Context, tx *sql.Tx, batch []offsetstore.Position, m *moving) error {
	moved := map[core.Key]bool{}
	err := eachRow(ctx, tx, func(rows *sql.Rows) error {
		var key core.Key
		err := rows.Scan(&key.Topic, &key.Partition)
		moved[key] = true
		return err
	}, `SELECT topic, partition_id FROM offsetstore_positions WHERE group_name = $1 AND claimed AND last_tx = $2`, s.group, m.mark)
	if err != nil {
		return err
	}
	var errs []error
	for _, p := range batch {
		if !moved[keyOf(p)] {
			errs = append(errs, saveError(p, fmt.Errorf("%w: token %d is not the latest, or the stored offset is not %d", offsetstore.ErrFenced, p.Token, m.from[keyOf(p)])))
		}
	}
	return cmp.Or(core.Join(errs), offsetstore.ErrFenced)
}

// settle returns nil if the transaction that wrote mark has committed, although
// its COMMIT returned commitErr.
func (s *Store) settle(ctx context.Context, p offsetstore.Position, mark int64, commitErr error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.idle+10*time.Second)
	defer cancel()
	for {
		// A plain read would miss a COMMIT that is still on its way. An UPDATE
		// waits for it, and its own commit flushes whatever it has seen.
		var last int64
		err := s.guardedUpdate(ctx, func(tx *sql.Tx) error {
			return tx.QueryRowContext(ctx, `UPDATE offsetstore_positions SET last_tx = last_tx
				WHERE group_name = $1 AND topic = $2 AND partition_id = $3 RETURNING last_tx`,
				s.group, p.Topic, p.Partition).Scan(&last)
		})
		switch {
		case err == nil && last == mark:
			return nil
		case err == nil || errors.Is(err, sql.ErrNoRows):
			return fmt.Errorf("the transaction was rolled back, or another has followed it: %w", commitErr)
		case !core.Sleep(ctx, 100*time.Millisecond):
			// Not wrapped: the deadline in err is not the caller's.
			return fmt.Errorf("the outcome of the transaction is unknown (%s): %w", err.Error(), commitErr)
		}
	}
}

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

// Transact moves a claimed partition from the offset from to the position to,
// and runs fn in the same transaction: both take effect, or neither.
//
// Unless to.Token is the partition's latest and the stored offset is from, it
// fails with [offsetstore.ErrFenced] and does not run fn. So a partition with
// nothing stored needs a [Store.Commit] of its start first, and a call that is
// repeated after an error cannot apply its batch twice.
//
// fn may be nil, and runs at most once, at the database's default isolation
// level. It must not commit tx or write through the store, and must return the
// error of a statement that fails. If it returns an error, which Transact returns
// as it is, or panics, the transaction is rolled back.
//
// When COMMIT fails, its reply may merely have been lost. Transact then waits for
// the transaction to end and reads the outcome, for up to [IdleTimeout] plus
// 10 s, even if ctx has ended. It returns nil only if the transaction is known
// to have committed. After an error, claim again and resume from the store.
func (s *Store) Transact(ctx context.Context, from int64, to offsetstore.Position, fn func(*sql.Tx) error) error {
	err := cmp.Or(s.canWrite(ctx), valid.Value(from, "", ""), to.Validate())
	if err != nil {
		return saveError(to, err)
	}

	// The offset cannot show later that this transaction committed, as the next
	// owner may have written the same one. The row gets a mark that can.
	mark := 1 + rand.Int64N(math.MaxInt64)
	var (
		tx  *sql.Tx
		end func(error)
	)
	err = s.retryWrite(ctx, func() (err error) {
		if tx, end, err = s.dialect.begin(ctx, sql.LevelDefault); err != nil {
			return err
		}
		if err = s.advance(ctx, tx, from, to, mark); err != nil {
			end(err)
		}
		return err
	})
	if err != nil {
		return saveError(to, err)
	}

	var commitErr error
	err = func() error {
		defer end(nil) // before settle, which may need the connection
		if fn != nil {
			if err := fn(tx); err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return saveError(to, err)
		}
		commitErr = commit(ctx, tx)
		return nil
	}()
	if commitErr != nil {
		return saveError(to, s.settle(ctx, to, mark, withContext(ctx, commitErr)))
	}
	if err == nil {
		s.resumeMigration(ctx)
	}
	return err
}

// advance makes the guarded write, which also keeps rivals out until tx ends.
func (s *Store) advance(ctx context.Context, tx *sql.Tx, from int64, to offsetstore.Position, mark int64) error {
	if err := s.dialect.guard(ctx, tx); err != nil {
		return err
	}
	result, err := s.move(ctx, tx, from, to, mark)
	if err != nil {
		return err
	}
	switch n, err := result.RowsAffected(); {
	case err != nil:
		return err
	case n == 0:
		return fmt.Errorf("%w: token %d is not the latest, or the stored offset is not %d", offsetstore.ErrFenced, to.Token, from)
	}
	_, err = s.dialect.patient(ctx, tx)
	return err
}

// move updates the row, if the claim holds and the offset is from.
func (s *Store) move(ctx context.Context, tx *sql.Tx, from int64, to offsetstore.Position, mark int64) (sql.Result, error) {
	has, epoch := s.schema.level(), core.EpochAt(to.Offset, to.Epoch)
	set := `next_offset = $1, topic_id = $2, metadata = $3, last_tx = $4`
	args := []any{to.Offset, to.TopicID, to.Metadata, mark}
	if has >= withEpochs {
		set, args = set+`, epoch_number = $5, epoch_offset = $6, epoch_writes = epoch_writes + 1`, append(args, epoch.Number, epoch.Offset)
	}
	if has >= withProgress {
		set, args = set+`, progress = $7, progress_writes = progress_writes + 1`, append(args, core.ProgressAt(to.Offset, to.Progress).Data)
	}
	n := len(args)
	return tx.ExecContext(ctx, fmt.Sprintf(`UPDATE offsetstore_positions SET %s
		WHERE group_name = $%d AND topic = $%d AND partition_id = $%d AND claimed AND token = $%d AND next_offset = $%d`, set, n+1, n+2, n+3, n+4, n+5),
		append(args, s.group, to.Topic, to.Partition, to.Token, from)...)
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

package delivery

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Transactor is sqlstore's Store.
type Transactor interface {
	Transact(ctx context.Context, from int64, to offsetstore.Position, fn func(*sql.Tx) error) error
}

// refusals is how often in a row the database must refuse to commit a batch, while it
// commits a bare position, before the batch is to blame. A deferred constraint does that.
const refusals = 3

// transact handles the items and moves the position to next, in one transaction. It returns their
// failure, errPutOff or a storeFailure. After the last the next claim finds out where the position is.
func (j *job) transact(next int64, items []item) error {
	d, s := j.d, j.streams[0]
	var failure error
	err := s.part.Transact(j.ctx, next, func(from int64, to offsetstore.Position) (err error) {
		for try := 1; ; try++ {
			var handled bool
			err = j.d.handler.Store.Transact(j.ctx, from, to, func(tx *sql.Tx) (err error) {
				if len(items) > 0 {
					failure, err = j.handleIn(tx, items)
					handled = err == nil
				}
				return err
			})
			if err == nil || !handled || d.cfg.OnFailure == nil || !j.canCommitEmptyTx(from, to) {
				return err
			}
			if try == refusals {
				failure = err
				return err
			}
		}
	})
	switch {
	case failure != nil:
		return failure
	case err == nil:
		d.locked(func() { delete(d.brokenTransactions, s.Key) })
		return nil
	case len(items) > 0:
		err = fmt.Errorf("offsets %d to %d: %w", items[0].offset, items[len(items)-1].offset, err)
	}
	if j.ctx.Err() == nil {
		d.counts.failedTransactions.Add(1)
		d.counts.transactionError.Store(&err)
	}
	return storeFailure{checkpoint.StoreError{Err: err}}
}

// handleIn returns why tx must not commit, also as failure unless that is the store's fault.
func (j *job) handleIn(tx *sql.Tx, items []item) (failure, _ error) {
	if j.trying.Err() != nil { // tx may have had to wait for a connection
		return errPutOff, errPutOff
	}
	err := call(func() error { return j.d.handler.Tx(j.ctx, tx, recordsOf(items)) })
	switch {
	case err == nil:
		return nil, j.streams[0].part.Err() // nothing commits after a loss
	case j.connectionBroke(tx, err):
		return nil, err
	}
	return err, err
}

// canCommitEmptyTx reports whether the store works, and still holds from.
func (j *job) canCommitEmptyTx(from int64, to offsetstore.Position) bool {
	stored := j.streams[0].part.Stored()
	to.Offset, to.Epoch, to.Progress = from, stored.Epoch, stored.Progress
	return j.d.handler.Store.Transact(j.ctx, from, to, func(*sql.Tx) error { return nil }) == nil
}

// connectionBroke reports whether a handler failed through no fault of its own: its
// connection broke, or was ended by the server for being idle. A rollback that fails
// is the sign of that, unless it happens every time: SQLite ends a transaction for
// some statements.
func (j *job) connectionBroke(tx *sql.Tx, failure error) bool {
	if errors.As(failure, new(crash)) {
		return false
	}
	if err := tx.Rollback(); err == nil || errors.Is(err, sql.ErrTxDone) {
		return false
	}
	d, key := j.d, j.streams[0].Key
	d.mu.Lock()
	defer d.mu.Unlock()
	d.brokenTransactions[key]++
	return d.brokenTransactions[key] <= 3
}

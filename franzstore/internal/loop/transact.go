package loop

import (
	"cmp"
	"context"
	"database/sql"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
)

// Transactor is sqlstore's Store.
type Transactor interface {
	Transact(ctx context.Context, from int64, to offsetstore.Position, fn func(*sql.Tx) error) error
}

// exactlyOnce commits a batch's writes and its position in one transaction.
type exactlyOnce struct {
	store  Transactor
	handle func(context.Context, *sql.Tx, []*kgo.Record) error
	size   int
}

// Transactions returns the delivery of batches in transactions.
func Transactions(cfg Config, store Transactor, handle func(context.Context, *sql.Tx, []*kgo.Record) error) Delivery {
	return exactlyOnce{store, handle, min(chunkSize, cmp.Or(cfg.Checkpoint.MaxInFlight, chunkSize))}
}

func (exactlyOnce) begin(r *run) {
	// A batch that is cut short is undone, so a stop leaves it time too.
	r.open(r.ctx, context.WithoutCancel(r.l.caller), func(handlers context.Context) {
		if r.part.Err() == nil {
			sleep(handlers, grace)
		}
	})
}

func (m exactlyOnce) deliver(r *run, records []*kgo.Record, next int64) error {
	for len(records) > m.size {
		batch := records[:m.size:m.size]
		if err := m.transact(r, batch, batch[m.size-1].Offset+1); err != nil {
			return err
		}
		records = records[m.size:]
	}
	return m.transact(r, records, next)
}

func (exactlyOnce) lose(r *run) { r.part.Lose() }

// transact moves the position to next. After a failure of the store the run ends,
// and the next one's claim finds out where the position is.
func (m exactlyOnce) transact(r *run, batch []*kgo.Record, next int64) error {
	w, err := r.l.workers.acquire(r.ctx)
	if err != nil {
		return err
	}
	defer r.l.workers.release(w)

	var failure error // the handler's
	err = r.part.Transact(r.handlers, next, func(from int64, to offsetstore.Position) error {
		return m.store.Transact(r.handlers, from, to, func(tx *sql.Tx) error {
			if len(batch) == 0 {
				return nil
			}
			offset := batch[0].Offset
			failure = r.call(w, offset, func() error { return m.handle(r.handlers, tx, batch) })
			if failure == nil {
				return r.part.Err() // nothing commits after a loss
			}
			if err := failure; r.connectionBroke(tx, err) {
				failure = nil
				return err
			}
			return failure
		})
	})
	switch {
	case failure != nil:
		r.handlerFailed(batch[0].Offset, failure)
		return failure
	case err == nil:
		r.partition.brokenTransactions = 0
		return nil
	case errors.Is(err, offsetstore.ErrFenced):
		return err
	}
	return storeError{err}
}

// connectionBroke reports whether a handler failed through no fault of its own: its
// connection broke, or was ended by the server for being idle. A rollback that fails
// is the sign of that, unless it happens every time: SQLite ends a transaction for
// some statements.
func (r *run) connectionBroke(tx *sql.Tx, failure error) bool {
	if errors.As(failure, new(crash)) {
		return false
	}
	if err := tx.Rollback(); err == nil || errors.Is(err, sql.ErrTxDone) {
		return false
	}
	r.partition.brokenTransactions++
	return r.partition.brokenTransactions <= 3
}

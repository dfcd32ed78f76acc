package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// BatchFunc is a handler of batches.
type BatchFunc = func(context.Context, []*kgo.Record) error

// TxFunc is a store's TransactAll. In place of the transaction, whose type is the user's,
// inside gets the handler that writes through it.
type TxFunc = func(ctx context.Context, moves []offsetstore.Move, inside func(BatchFunc) error) error

// refusals is how often in a row the database must refuse to commit a batch, while it
// commits bare positions, before the batch is to blame. A deferred constraint does that.
const refusals = 3

// transact moves the positions past the items, in one transaction with their handler if they
// are to be handled. It returns their failure, errPutOff or a storeFailure. After the last the
// next claim finds out where the positions are.
func (j *job) transact(items []item, handle bool) error {
	next := map[*checkpoint.Partition]int64{}
	for _, it := range items {
		next[it.stream.part] = it.next
	}
	var failure error
	err := j.d.consumer.Positions.TransactAll(j.ctx, next, func(moves []offsetstore.Move) (err error) {
		if !handle {
			return j.d.handler.Tx(j.ctx, moves, nil)
		}
		for try := 1; ; try++ {
			var handled bool
			if handled, failure, err = j.handleInTx(moves, items); err == nil || !handled || j.d.cfg.OnFailure == nil || !j.canCommitEmptyTx(moves) {
				return err
			}
			if try == refusals {
				failure = err
				return err
			}
		}
	})
	switch {
	case failure != nil || err == nil:
		return failure
	case handle && len(next) == 1:
		err = fmt.Errorf("offsets %d to %d: %w", items[0].offset, items[len(items)-1].offset, err)
	}
	if j.ctx.Err() == nil {
		j.d.counts.failedTransactions.Add(1)
		j.d.counts.transactionError.Store(&err)
	}
	return storeFailure{checkpoint.StoreError{Err: err}}
}

// undo is the error that rolls a transaction back. The store returns that very value only if
// its connection held. It hides the handler's, which must not be taken for a fence.
type undo struct{ cause error }

func (u *undo) Error() string { return u.cause.Error() }

// handleInTx returns the store's result and, unless that is the store's fault, the items' failure.
func (j *job) handleInTx(moves []offsetstore.Move, items []item) (handled bool, failure, err error) {
	var undone *undo
	err = j.d.handler.Tx(j.ctx, moves, func(handle BatchFunc) error {
		result := errPutOff // the transaction may have had to wait for a connection
		if j.trying.Err() == nil {
			result = call(func() error { return handle(j.ctx, recordsOf(items)) })
		}
		if undone = nil; result != nil {
			undone = &undo{result}
			return undone
		}
		for _, s := range j.streams {
			if err := s.part.Err(); err != nil { // nothing commits after a loss
				return &undo{err}
			}
		}
		handled = true
		return nil
	})
	if undone != nil && (err == error(undone) || j.ctx.Err() != nil || errors.As(undone.cause, new(crash))) { //nolint:errorlint // wrapped, it is the store's
		failure = undone.cause
	}
	return handled, failure, err
}

// canCommitEmptyTx reports whether the store works, and still holds where the moves begin.
func (j *job) canCommitEmptyTx(moves []offsetstore.Move) bool {
	standing := slices.Clone(moves)
	for i, m := range moves {
		at := slices.IndexFunc(j.streams, func(s *Stream) bool { return s.Topic == m.To.Topic && s.Partition == m.To.Partition })
		standing[i].To = j.streams[at].part.Stored()
		standing[i].To.Token = m.To.Token
	}
	return j.d.handler.Tx(j.ctx, standing, nil) == nil
}

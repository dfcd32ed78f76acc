package storetest

// The checks of Transactor. Its type of transaction is the store's own, so they call it by reflection.

import (
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/offsetstore/offsetstore"
)

// TxWrites lets [Run] check that a Transactor's own writes commit with the positions, or not at
// all. add writes one more thing through tx, and count says how many have committed so far.
func TxWrites[Tx any](add func(tx Tx) error, count func() (int, error)) Option {
	writes := &txWrites{count: count, add: func(tx reflect.Value) error {
		typed, ok := tx.Interface().(Tx)
		if !ok {
			return fmt.Errorf("TxWrites takes a %T, and the store's transaction is a %v", typed, tx.Type())
		}
		return add(typed)
	}}
	return func(c *config) { c.txWrites = writes }
}

type txWrites struct {
	add   func(tx reflect.Value) error
	count func() (int, error)
}

type move = offsetstore.Move

// transactor is a fixture whose partitions 0 to 2 of orders are at offset 5, and claimed if they can be.
type transactor struct {
	*fixture
	method reflect.Value
	tokens [3]int64
	writes int // of TxWrites, at the start
}

// transactor skips the check if there is no Transactor.
func (f *fixture) transactor() *transactor {
	t := &transactor{fixture: f, method: reflect.ValueOf(f.store()).MethodByName("TransactAll")}
	if !t.method.IsValid() {
		f.Skipf("%T is not an offsetstore.Transactor", f.bare)
	}
	for partition := range int32(len(t.tokens)) {
		f.commit(at(orders, partition, 5))
		if _, fences := f.bare.(offsetstore.Claimer); fences {
			_, t.tokens[partition] = f.claim(partition)
		}
	}
	t.writes = t.written()
	return t
}

func (t *transactor) written() (n int) {
	if t.txWrites != nil {
		var err error
		n, err = t.txWrites.count()
		t.ok(err, "counting the writes")
	}
	return n
}

func (t *transactor) move(partition int32, from, to int64) move {
	return move{From: from, To: owned(full(orders, partition, to), t.tokens[partition])}
}

// transact writes through the transaction, and then calls fn. With nil it does neither.
func (t *transactor) transact(fn func() error, moves ...move) error {
	inside := reflect.Zero(t.method.Type().In(2))
	if fn != nil {
		inside = reflect.MakeFunc(inside.Type(), func(tx []reflect.Value) []reflect.Value {
			var err error
			if t.txWrites != nil {
				err = t.txWrites.add(tx[0])
			}
			if err == nil {
				err = fn()
			}
			return []reflect.Value{reflect.ValueOf(&err).Elem()}
		})
	}
	err, _ := t.method.Call([]reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(moves), inside})[0].Interface().(error)
	return err
}

func (t *transactor) hasWritten(want int) {
	t.Helper()
	if got := t.written() - t.writes; t.txWrites != nil && got != want {
		t.Fatalf("%d of the writes through a transaction have committed, want %d", got, want)
	}
}

func (t *transactor) isUntouched() {
	t.Helper()
	t.holds(at(orders, 0, 5), at(orders, 1, 5), at(orders, 2, 5))
	t.hasWritten(0)
}

func succeed() error { return nil }

func transactMakesAllMoves(f *fixture) {
	t, runs := f.transactor(), 0
	t.ok(t.transact(func() error { runs++; return nil }, t.move(2, 5, 9), t.move(0, 5, 7)), "TransactAll")
	if runs != 1 {
		t.Fatalf("fn ran %d times, want once", runs)
	}
	t.holds(full(orders, 0, 7), at(orders, 1, 5), full(orders, 2, 9))
	t.ok(t.transact(nil, t.move(0, 7, 7), t.move(1, 5, 6)), "TransactAll with no fn")
	t.hasWritten(1)
	t.reopen()
	t.holds(full(orders, 0, 7), full(orders, 1, 6), full(orders, 2, 9))
}

func transactChecksEveryOffset(f *fixture) {
	t := f.transactor()
	for stale := range 3 {
		for _, from := range []int64{4, 6} {
			moves := []move{t.move(0, 5, 9), t.move(1, 5, 9), t.move(2, 5, 9)}
			moves[stale].From = from
			t.fails(t.transact(succeed, moves...), offsetstore.ErrFenced, fmt.Sprintf("TransactAll from %d, where 5 is stored", from))
			t.isUntouched()
		}
	}
	absent := move{To: at(orders, 3, 9)}
	if _, fences := f.bare.(offsetstore.Claimer); fences {
		_, absent.To.Token = f.claim(3)
	}
	t.fails(t.transact(succeed, t.move(0, 5, 9), absent), offsetstore.ErrFenced, "TransactAll from 0, where nothing is stored")
	t.lacks(orders, 3)
	t.isUntouched()
}

func transactChecksEveryToken(f *fixture) {
	f.claimer()
	t := f.transactor()
	for stale := range int32(3) {
		moves := []move{t.move(0, 5, 9), t.move(1, 5, 9), t.move(2, 5, 9)}
		_, t.tokens[stale] = f.claim(stale)
		t.fails(t.transact(succeed, moves...), offsetstore.ErrFenced, "TransactAll with a token from before the last claim")
		t.isUntouched()
	}
}

func failedTransactLeavesNothing(f *fixture) {
	t, failure := f.transactor(), errors.New("fn has failed")
	if err := t.transact(func() error { return failure }, t.move(0, 5, 9), t.move(1, 5, 9)); err != failure { //nolint:errorlint // wrapped, it would be the store's
		t.Fatalf("TransactAll returned %v, want fn's error as it is, and not wrapped", err)
	}
	t.isUntouched()
	t.fails(t.transact(succeed, t.move(0, 5, 9), t.move(1, 5, -1)), offsetstore.ErrInvalid, "TransactAll to a negative offset")
	t.isUntouched()
	t.ok(t.transact(succeed, t.move(0, 5, 9)), "TransactAll after one that failed")
}

func concurrentTransactsApplyOnce(f *fixture) {
	t := f.transactor()
	for from := int64(5); from < 5+rounds; from++ {
		var won atomic.Int32
		t.together(workers, func(worker int) error {
			moves := []move{t.move(0, from, from+1), t.move(1, from, from+1)}
			if worker%2 == 1 {
				moves[0], moves[1] = moves[1], moves[0]
			}
			err := t.transact(succeed, moves...)
			if err == nil {
				won.Add(1)
			} else if !errors.Is(err, offsetstore.ErrFenced) {
				return err
			}
			return nil
		})
		if n := won.Load(); n != 1 {
			t.Fatalf("%d of %d calls of TransactAll have moved from offset %d, want one", n, workers, from)
		}
	}
	t.hasWritten(rounds)
}

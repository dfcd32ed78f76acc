package storetest_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/storetest"
)

// fakeTransactor is a Transactor that is correct but for the one fault named.
type fakeTransactor struct {
	*fake
	oneAtATime sync.Mutex
}

// fakeTx counts what is written through it.
type fakeTx struct{ writes int64 }

var committedWrites atomic.Int64

var txWrites = storetest.TxWrites(func(tx *fakeTx) error { tx.writes++; return nil }, func() (int, error) { return int(committedWrites.Load()), nil })

func (f *fakeTransactor) TransactAll(ctx context.Context, moves []offsetstore.Move, fn func(*fakeTx) error) error {
	if f.fault != "checks-offset-early" {
		f.oneAtATime.Lock()
		defer f.oneAtATime.Unlock()
	}
	var positions []offsetstore.Position
	for i, m := range moves {
		stored, _ := f.Get(ctx, m.To.Topic, m.To.Partition)
		if (stored == nil || stored.Offset != m.From) && (i == 0 || f.fault != "checks-first-offset") {
			return offsetstore.ErrFenced
		}
		if positions = append(positions, m.To); f.fault == "moves-without-token" {
			positions[i].Token = 0
		} else if m.To.Token != f.tokens[key{m.To.Topic, m.To.Partition}] {
			return offsetstore.ErrFenced
		}
	}
	time.Sleep(time.Millisecond)
	var tx fakeTx
	var err error
	if fn != nil {
		err = fn(&tx)
	}
	if err != nil && f.fault == "wraps-error" {
		return fmt.Errorf("in the transaction: %w", err)
	}
	if f.fault == "makes-first-move" {
		positions = positions[:1]
	}
	if err == nil {
		err = f.Commit(ctx, positions...)
	}
	if err == nil || f.fault == "never-rolls-back" {
		committedWrites.Add(tx.writes)
	}
	return err
}

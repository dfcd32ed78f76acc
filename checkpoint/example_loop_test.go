package checkpoint_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// A loop with a goroutine for each record. Its first run fails at record 700.
func ExampleCheckpointer_Drain() {
	store := offsetstore.NewMemoryStore()
	for _, bad := range []int64{700, -1} {
		err := consume(context.Background(), store, nil, func(r entry) error {
			if r.Offset == bad {
				return errors.New("a bad record")
			}
			return nil
		})
		next, _ := store.Load("orders", 0)
		if err != nil {
			fmt.Println(err, "- skipped:", *next > bad)
		} else {
			fmt.Println("stored", *next)
		}
	}
	// Output:
	// a bad record - skipped: false
	// stored 1000
}

func consume(ctx context.Context, store offsetstore.Store, bounds checkpoint.BoundsFunc, handle func(entry) error) (err error) {
	cp, err := checkpoint.New(store, checkpoint.Config{}) // a two-method store: offsetstore.Adapt(mine)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer func() { err = errors.Join(cmp.Or(context.Cause(ctx), err), cp.Close(ctx)) }() // the last commit
	var running sync.WaitGroup
	defer running.Wait()

	part, err := cp.Assign(ctx, "orders", 0, bounds)
	if err != nil {
		return err
	}
	for record := range readFrom(part.Next()) {
		if part.Finished(record.Offset) {
			continue
		}
		ticket, err := part.Track(ctx, record.Offset)
		if err != nil {
			return err
		}
		running.Go(func() {
			if err := handle(record); err != nil {
				fail(err) // a record that is never acked holds the position back for good
				return
			}
			ticket.Ack()
		})
	}
	return cp.Drain(ctx) // waits for the tickets
}

type entry struct{ Offset int64 }

func readFrom(offset int64) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		for offset < 1000 && yield(entry{offset}) {
			offset++
		}
	}
}

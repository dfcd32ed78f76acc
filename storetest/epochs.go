package storetest

// The checks of Position.Epoch, which a store need not keep.

import (
	"math"

	"github.com/offsetstore/offsetstore"
)

type epoch = offsetstore.Epoch

func inEpoch(p position, number int32) position {
	p.Epoch = epoch{Number: number, Offset: p.Offset}
	return p
}

// keepsEpochs finds out with a write to partition 0 of orders.
func (f *fixture) keepsEpochs() bool {
	f.Helper()
	f.commit(inEpoch(full(orders, 0, 9), 3))
	got := f.get(orders, 0)
	return got != nil && got.Epoch != epoch{}
}

// readsBack tries every way to read, before and after reopening. want is all that
// is stored, in order, and of the topic orders.
func (f *fixture) readsBack(want ...position) {
	f.Helper()
	for range 2 {
		f.holds(want...)
		f.lists(want...)
		if _, ok := f.bare.(offsetstore.Claimer); ok {
			for _, p := range want {
				stored, _ := f.claim(p.Partition)
				f.same(stored, p, "Claim")
			}
		}
		f.reopen()
	}
}

func epochIsKeptWholeOrNotAtAll(f *fixture) {
	keeps := f.keepsEpochs()
	want := []position{
		inEpoch(full(orders, 0, 9), 4), // only the epoch changes
		inEpoch(at(orders, 1, 1), 0),   // a log's first epoch is not "unknown"
		inEpoch(at(orders, 2, math.MaxInt64), math.MaxInt32),
		at(orders, 3, 9),
	}
	f.commit(want...)
	if !keeps {
		for i := range want {
			want[i].Epoch = epoch{}
		}
	}
	f.readsBack(want...)
}

func epochThatDoesNotCountIsDropped(f *fixture) {
	batch := []position{at(orders, 0, 9), at(orders, 1, 9), inEpoch(at(orders, 2, 0), 3), inEpoch(at(orders, 3, 9), -1)}
	batch[0].Epoch, batch[1].Epoch = epoch{Number: 3, Offset: 8}, epoch{Number: 3, Offset: 10}
	f.commit(batch...)
	for _, written := range batch {
		// A store that copies positions without knowing of epochs does no harm:
		// what it returns still does not count.
		if got := f.get(orders, written.Partition); got == nil || got.Epoch != written.Epoch {
			written.Epoch = epoch{}
		}
		f.holds(written)
	}
}

func writeWithoutEpochClearsIt(f *fixture) {
	want := []position{at(orders, 0, 9), at(orders, 1, 9), full(orders, 2, 9)}
	for _, p := range want {
		f.commit(inEpoch(p, 3))
	}
	f.save(want[0])
	f.save(at(orders, 1, 5), want[1]) // away and back
	f.commit(want[2])
	f.readsBack(want...)
}

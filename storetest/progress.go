package storetest

import (
	"math"
	"strings"

	"github.com/offsetstore/offsetstore"
)

// The checks of Position.Progress, which a store need not keep.

func withProgress(p position, data string) position {
	p.Progress = offsetstore.Progress{Offset: p.Offset, Data: data}
	return p
}

func progressIsKeptWholeOrNotAtAll(f *fixture) {
	f.commit(withProgress(full(orders, 0, 9), "AAAA"))
	first := f.get(orders, 0)
	want := []position{
		withProgress(full(orders, 0, 9), "BBBB"), // only the progress changes
		withProgress(at(orders, 1, 0), "CCCC"),   // the first record is not finished, and later ones are
		withProgress(at(orders, 2, math.MaxInt64), strings.Repeat("aZ09+/-_", 4<<10)),
		at(orders, 3, 9),
	}
	f.commit(want...)
	if first == nil || first.Progress.Data == "" {
		for i := range want {
			want[i].Progress = offsetstore.Progress{}
		}
	}
	f.readsBack(want...)
}

func progressNeverMovesToAnotherOffset(f *fixture) {
	for i, offset := range []int64{0, 8, 10} {
		written := withProgress(at(orders, int32(i), 9), "AAAA")
		written.Progress.Offset = offset
		f.commit(written)
		if got := f.get(orders, written.Partition); got == nil || got.Progress != written.Progress {
			written.Progress = offsetstore.Progress{} // as it was written, it would not count either
		}
		f.holds(written)
	}
}

func writeWithoutProgressClearsIt(f *fixture) {
	want := []position{at(orders, 0, 9), at(orders, 1, 9), full(orders, 2, 9)}
	for _, p := range want {
		f.commit(withProgress(p, "AAAA"))
	}
	f.save(want[0])
	f.save(at(orders, 1, 5), want[1]) // away and back
	f.commit(want[2])
	f.readsBack(want...)
}

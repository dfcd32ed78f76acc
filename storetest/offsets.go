package storetest

// The checks of OffsetStore.

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/offsetstore/offsetstore"
)

func absentIsNil(f *fixture) {
	f.lacks(orders, 0)
	f.lists()
	f.save(at(orders, 0, 7))
	f.lacks(orders, 1)
	f.lacks(payments, 0)
	f.reopen()
	f.lacks(orders, 1)
}

func loadReturnsLastSave(f *fixture) {
	// 0 is not absence, and neither an int32 nor a float64 holds every offset.
	for _, offset := range []int64{0, 1, 42, 42, 1 << 31, 1<<53 + 1, math.MaxInt64} {
		f.save(at(orders, 0, offset))
		f.holds(at(orders, 0, offset))
	}
}

func movesBackwards(f *fixture) {
	// Shorter numbers expose a file that is overwritten without truncation.
	for _, offset := range []int64{1_000_000, 999, 5, 0} {
		f.save(at(orders, 0, offset))
		f.holds(at(orders, 0, offset))
	}
}

// grid returns positions with distinct offsets, in the order of List.
func grid() []position {
	var ps []position
	for _, topic := range []string{payments, orders, orders1} {
		for _, partition := range []int32{0, 1, 2, 10, 11, partitions - 1} {
			ps = append(ps, at(topic, partition, int64(1000-len(ps))))
		}
	}
	return ps
}

func partitionsAreSeparate(f *fixture) {
	f.save(grid()...)
	f.holds(grid()...)
}

func unusualKeysAreSeparate(f *fixture) {
	long := strings.Repeat("x", 248)
	stored := []position{at(orders, 0, 1)}
	f.save(stored...)
	for i, k := range []struct {
		topic     string
		partition int32
		portable  bool // valid everywhere, so ErrInvalid is no reason to refuse it
	}{
		{"Orders", 0, false}, {"Orders", 1, false}, {"orders.", 0, false},
		{"a.b", 0, true}, {"a_b", 0, true}, {"a-b", 0, true}, {"0", 0, true}, {".tmp", 0, true},
		{long + "a", 0, true}, {long + "b", 0, true},
		{orders, 1 << 8, true}, {orders, 1 << 16, true}, {orders, math.MaxInt32, true},
	} {
		p := at(k.topic, k.partition, int64(100+i))
		if got, err := f.bare.Load(p.Topic, p.Partition); err == nil && got != nil {
			f.Fatalf("Load(%q, %d) = %d, which belongs to another key", p.Topic, p.Partition, *got)
		}
		if s, ok := f.bare.(offsetstore.Store); ok {
			// This may be refused too. What counts is that its neighbours stay.
			_ = s.Delete(f.Context(), p.Topic, p.Partition)
		}
		switch err := f.bare.Save(p.Topic, p.Partition, p.Offset); {
		case err == nil:
			stored = append(stored, p)
		case k.portable && errors.Is(err, offsetstore.ErrInvalid):
			f.Fatalf("Save called a valid key invalid: %v", err)
		default:
			f.Logf("the store refuses %.40q partition %d: %v", p.Topic, p.Partition, err)
		}
	}
	f.holds(stored...)
	f.reopen()
	f.holds(stored...)
}

func loadReturnsACopy(f *fixture) {
	f.save(at(orders, 0, 1))
	first := f.load(orders, 0)
	f.save(at(orders, 0, 2))
	second := f.load(orders, 0)
	if first == nil || second == nil {
		f.Fatal("Load returned nil after Save")
	}
	if *first != 1 {
		f.Fatalf("a later call changed the result of Load from 1 to %d", *first)
	}
	*second = 99
	f.holds(at(orders, 0, 2))
}

func savesSurviveReopen(f *fixture) {
	f.needReopen()
	want := grid()
	f.save(want...)
	f.reopen()
	f.holds(want...)

	// A write after reopening must not lose what only the storage knows.
	want[0].Offset, want[1].Offset = 0, math.MaxInt64
	f.reopen()
	f.save(want[:2]...)
	f.reopen()
	f.holds(want...)
	f.lists(want...)
}

func concurrentPartitions(f *fixture) {
	f.together(partitions/2, func(worker int) error {
		for round := range rounds {
			want := int64(worker*1000 + round)
			if err := f.bare.Save(orders, int32(worker), want); err != nil {
				return err
			}
			got, err := f.bare.Load(orders, int32(worker))
			if err != nil {
				return err
			}
			if got == nil || *got != want {
				return fmt.Errorf("partition %d did not hold %d right after its only writer saved that", worker, want)
			}
		}
		return nil
	})
	f.reopen()
	for worker := range partitions / 2 {
		f.holds(at(orders, int32(worker), int64(worker*1000+rounds-1)))
	}
}

func concurrentSavesAreWhole(f *fixture) {
	// These differ in length and in every digit, so no mix equals one of them.
	values := [workers]int64{1, 22222, 3333333333, 444444444444444444}
	whole := func(got *int64) error {
		if got == nil {
			return errors.New("a partition that was saved read as nil")
		}
		for _, v := range values {
			if *got == v {
				return nil
			}
		}
		return fmt.Errorf("read %d, which nobody saved", *got)
	}
	f.save(at(orders, 0, values[0]))
	f.together(workers, func(worker int) error {
		for range rounds {
			if err := f.bare.Save(orders, 0, values[worker]); err != nil {
				return err
			}
			got, err := f.bare.Load(orders, 0)
			if err != nil {
				return err
			}
			if err := whole(got); err != nil {
				return err
			}
		}
		return nil
	})
	// A cache and the storage behind it must agree on who won.
	last := f.load(orders, 0)
	f.ok(whole(last), "Load")
	want := at(orders, 0, *last)
	f.reopen()
	f.holds(want)
}

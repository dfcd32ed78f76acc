package storetest

// The checks of Store.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/offsetstore/offsetstore"
)

// full returns a position whose topic ID and metadata follow from its offset.
func full(topic string, partition int32, offset int64) position {
	p := at(topic, partition, offset)
	p.TopicID, p.Metadata = fmt.Sprint("id-", offset), fmt.Sprint("note-", offset)
	return p
}

func commitKeepsEveryField(f *fixture) {
	var want []position
	for i, text := range [][2]string{
		{"id", "note"},
		{"id", ""},
		{"", "note"},
		{" padded ", " padded "},
		{"a\nmetadata=\"b\"", "7\r\n\t\x01\"'\\ %s ? $1 <&> \u2028 \ufeff \ufffd 日本 🙂\n"},
		{strings.Repeat("é", 64), strings.Repeat("🙂", 1024)},
		{strings.Repeat("\x01", 128), strings.Repeat("\x01", 4096)}, // the longest once escaped
	} {
		p := at(orders, int32(i), int64(i))
		p.TopicID, p.Metadata = text[0], text[1]
		want = append(want, p)
	}
	f.commit(want...)
	f.holds(want...)
	f.lists(want...)
	f.reopen()
	f.holds(want...)
	f.lists(want...)
}

func writesReplaceEveryField(f *fixture) {
	f.commit(full(orders, 0, 9), full(orders, 1, 9), full(orders, 2, 9), full(orders, 3, 9))
	want := []position{at(orders, 0, 9), at(orders, 1, 9), full(orders, 2, 9), full(orders, 3, 2)}
	want[2].Metadata = "only this changed"
	f.save(want[0])
	f.commit(want[1:]...)
	f.holds(want...)
	f.reopen()
	f.holds(want...)
}

func lastInBatchWins(f *fixture) {
	f.commit() // an empty batch is no error
	var batch []position
	for _, offset := range []int64{5, 9, 1, 8, 2, 7} {
		batch = append(batch, full(orders, 0, offset), full(payments, 0, offset))
	}
	batch = append(batch, at(orders, 0, 3))
	want := []position{full(payments, 0, 7), at(orders, 0, 3)}
	f.commit(batch...)
	f.holds(want...)
	f.reopen()
	f.holds(want...)
	f.lists(want...)
}

func invalidWritesNothing(f *fixture) {
	s, ctx := f.store(), f.Context()
	old := full(orders, 0, 1)
	f.commit(old)

	keys := []position{at(orders, -1, 2)}
	for _, topic := range []string{"", ".", "..", "a/b", `a\b`, "../a", "a b", "a\n", "a\x00", "a:b", "@lock", "é", strings.Repeat("x", 250)} {
		keys = append(keys, at(topic, 0, 2))
	}
	for _, p := range keys {
		_, err := s.Load(p.Topic, p.Partition)
		f.failsFor(p, err, offsetstore.ErrInvalid, "Load")
		_, err = s.Get(ctx, p.Topic, p.Partition)
		f.failsFor(p, err, offsetstore.ErrInvalid, "Get")
		if err := s.Delete(ctx, p.Topic, p.Partition); !errors.Is(err, errors.ErrUnsupported) {
			f.failsFor(p, err, offsetstore.ErrInvalid, "Delete")
		}
		if c, ok := s.(offsetstore.Claimer); ok {
			_, _, err := c.Claim(ctx, p.Topic, p.Partition)
			f.failsFor(p, err, offsetstore.ErrInvalid, "Claim")
		}
	}

	bad := slices.Concat(keys, []position{at(orders, 0, -1)})
	for _, p := range bad {
		f.failsFor(p, s.Save(p.Topic, p.Partition, p.Offset), offsetstore.ErrInvalid, "Save")
	}
	// The long ones are within the limit if it is counted in characters.
	for _, id := range []string{"a\x00", "\xff", strings.Repeat("é", 64) + "x"} {
		bad = append(bad, position{Topic: orders, TopicID: id})
	}
	for _, metadata := range []string{"a\x00", "\xff", strings.Repeat("é", 2048) + "x"} {
		bad = append(bad, position{Topic: orders, Metadata: metadata})
	}
	for _, p := range bad {
		// The last position supersedes some of the bad ones, which still count.
		err := s.Commit(ctx, at(orders, 1, 3), p, at(orders, 0, 3))
		f.failsFor(p, err, offsetstore.ErrInvalid, "Commit")
		f.holds(old)
		f.lacks(orders, 1)
	}
	f.reopen()
	f.lists(old)
}

func positionsAreCopies(f *fixture) {
	want := []position{full(orders, 0, 1), full(orders, 1, 2)}
	batch := []position{at(orders, 1, 9), want[1], want[0]}
	before := slices.Clone(batch)
	f.commit(batch...)
	if !slices.Equal(batch, before) {
		f.Fatalf("Commit changed its caller's slice from %v to %v", before, batch)
	}
	clear(batch)
	if got := f.get(orders, 0); got != nil {
		*got = position{}
	}
	if list, err := f.store().List(f.Context()); f.supported(err, "List") {
		clear(list)
	}
	f.holds(want...)
	f.lists(want...)

	earlier := f.get(orders, 0)
	f.commit(full(orders, 0, 5))
	f.get(orders, 0)
	f.same(earlier, want[0], "the result of Get after later calls")
}

func listIsSorted(f *fixture) {
	if _, err := f.store().List(f.Context()); !f.supported(err, "List") {
		f.Skip("List is unsupported")
	}
	batch := grid()
	slices.Reverse(batch)
	f.commit(batch...)
	f.lists(grid()...)
}

func deleteRemovesOne(f *fixture) {
	remove := func(topic string, partition int32) {
		f.Helper()
		if !f.supported(f.store().Delete(f.Context(), topic, partition), "Delete") {
			f.Skip("Delete is unsupported")
		}
		f.lacks(topic, partition)
	}
	remove(orders, 1)
	rest := []position{full(payments, 1, 1), full(orders, 0, 2), full(orders, 11, 3)}
	f.commit(rest...)
	f.commit(full(orders, 1, 4), full(orders1, 1, 5))
	remove(orders, 1)
	remove(orders, 1)
	remove(orders1, 1)
	f.holds(rest...)
	f.lists(rest...)
	f.reopen()
	f.lacks(orders, 1)
	f.lists(rest...)

	// Deleting a topic's last partition must leave the topic usable.
	remove(payments, 1)
	f.save(at(payments, 1, 0))
	f.holds(at(payments, 1, 0))
}

// everyCallFails tries the methods that take a context on partition 0 of orders.
func everyCallFails(ctx context.Context, f *fixture, s offsetstore.Store, want error) {
	f.Helper()
	_, err := s.Get(ctx, orders, 0)
	f.fails(err, want, "Get")
	f.fails(s.Commit(ctx, at(orders, 0, 99)), want, "Commit")
	if _, err := s.List(ctx); !errors.Is(err, errors.ErrUnsupported) {
		f.fails(err, want, "List")
	}
	if err := s.Delete(ctx, orders, 0); !errors.Is(err, errors.ErrUnsupported) {
		f.fails(err, want, "Delete")
	}
	if c, ok := s.(offsetstore.Claimer); ok {
		_, _, err := c.Claim(ctx, orders, 0)
		f.fails(err, want, "Claim")
	}
}

func cancelledContextFails(f *fixture) {
	f.commit(at(orders, 0, 1))
	ctx, cancel := context.WithCancel(f.Context())
	cancel()
	everyCallFails(ctx, f, f.store(), context.Canceled)
	f.holds(at(orders, 0, 1))
}

func closedStoreFails(f *fixture) {
	s := f.store()
	f.commit(at(orders, 0, 1))
	f.ok(s.Close(), "Close")
	f.ok(s.Close(), "a second Close")
	_, err := s.Load(orders, 0)
	f.fails(err, offsetstore.ErrClosed, "Load")
	f.fails(s.Save(orders, 0, 99), offsetstore.ErrClosed, "Save")
	everyCallFails(f.Context(), f, s, offsetstore.ErrClosed)
	if !f.noReopen {
		f.reopen()
		f.holds(at(orders, 0, 1))
	}
}

func tokenIsIgnored(f *fixture) {
	if _, ok := f.bare.(offsetstore.Claimer); ok {
		f.Skip("a Claimer checks tokens")
	}
	for _, token := range []int64{7, 3} {
		p := owned(full(orders, 0, token), token)
		f.commit(p)
		f.holds(p)
		f.lists(p)
	}
}

func concurrentCommitsAreWhole(f *fixture) {
	s, ctx := f.store(), f.Context()
	f.commit(full(orders, 0, 0), full(orders, 1, 0))
	f.together(workers, func(worker int) error {
		// Opposite orders provoke a deadlock between row or partition locks.
		a, b, own := int32(worker%2), int32(1-worker%2), int32(2+worker)
		for round := range rounds {
			n := int64(worker*1000 + round)
			if err := s.Commit(ctx, full(orders, a, n), full(orders, b, n), full(orders, own, n)); err != nil {
				return err
			}
			got, err := s.Get(ctx, orders, a)
			if err != nil {
				return err
			}
			if got == nil {
				return errors.New("a partition that was committed read as nil")
			}
			list, err := s.List(ctx)
			if err != nil && !errors.Is(err, errors.ErrUnsupported) {
				return err
			}
			if err == nil && (len(list) < 3 || list[0].Partition != 0 || list[1].Partition != 1) {
				return fmt.Errorf("a partition that was committed is missing from List: %v", list)
			}
			for _, p := range append(list, *got) {
				if p != f.kept(full(orders, p.Partition, p.Offset)) {
					return fmt.Errorf("read %s, which nobody committed", show(&p))
				}
			}
			if err := s.Delete(ctx, orders, own); err != nil && !errors.Is(err, errors.ErrUnsupported) {
				return err
			}
		}
		return nil
	})
}

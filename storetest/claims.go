package storetest

// The checks of Claimer.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/offsetstore/offsetstore"
)

func owned(p position, token int64) position {
	p.Token = token
	return p
}

// claim takes a partition of orders.
func (f *fixture) claim(partition int32) (*position, int64) {
	f.Helper()
	stored, token, err := f.claimer().Claim(f.Context(), orders, partition)
	f.ok(err, "Claim")
	if token == 0 {
		f.Fatal("Claim returned token 0, which means no token")
	}
	return stored, token
}

// fenced requires writes to a partition of orders to fail with each token.
func (f *fixture) fenced(partition int32, tokens ...int64) {
	f.Helper()
	for _, token := range tokens {
		p := owned(full(orders, partition, 999), token)
		f.failsFor(p, f.store().Commit(f.Context(), p), offsetstore.ErrFenced, "Commit")
	}
}

func claimReturnsStored(f *fixture) {
	for range 2 {
		if stored, _ := f.claim(0); stored != nil {
			f.Fatalf("Claim = %s, want nil: nothing is stored", show(stored))
		}
		f.lacks(orders, 0)
		f.lists()
	}
	want := at(orders, 0, 0)
	f.save(want)
	stored, token := f.claim(0)
	f.same(stored, want, "Claim")
	stored.Offset = 99
	f.holds(want)

	if _, ok := f.bare.(offsetstore.Store); ok {
		want = full(orders, 0, 5)
		f.commit(owned(want, token))
		stored, _ = f.claim(0)
		f.same(stored, want, "Claim")
		f.holds(want)
	}
}

func onlyLatestTokenWrites(f *fixture) {
	_, old := f.claim(0)
	f.fenced(1, old) // never claimed
	f.lacks(orders, 1)
	f.commit(owned(full(orders, 0, 9), old))

	_, latest := f.claim(0)
	_, other := f.claim(1)
	f.fenced(0, old, latest+1)
	f.holds(full(orders, 0, 9))

	// A token lasts for many writes, even those that change nothing.
	for _, offset := range []int64{10, 10, 3} {
		want := []position{full(orders, 0, offset), full(orders, 1, offset)}
		f.commit(owned(want[0], latest), owned(want[1], other))
		f.holds(want...)
		f.lists(want...)
	}

	err := f.store().Commit(f.Context(), owned(at(orders, 1, 4), other), owned(at(orders, 0, 4), old))
	f.fails(err, offsetstore.ErrFenced, "Commit of a batch with one old token")
	f.holds(full(orders, 0, 3))
}

func writeWithoutTokenEndsClaim(f *fixture) {
	_, neighbour := f.claim(1)
	var ended []int64
	for _, write := range []func(){
		func() { f.save(at(orders, 0, 1)) },
		func() { f.commit(at(orders, 0, 1)) },
	} {
		_, token := f.claim(0)
		f.fenced(0, ended...)
		write()
		ended = append(ended, token)
		f.fenced(0, ended...)
		f.holds(at(orders, 0, 1))
	}
	// The second Delete finds a claim but no position.
	for range 2 {
		_, token := f.claim(0)
		if !f.supported(f.store().Delete(f.Context(), orders, 0), "Delete") {
			break
		}
		ended = append(ended, token)
		f.fenced(0, ended...)
		f.lacks(orders, 0)
	}
	// A counter that Delete had reset would issue an ended token again.
	_, token := f.claim(0)
	f.fenced(0, ended...)
	f.commit(owned(at(orders, 0, 2), token), owned(at(orders, 1, 2), neighbour))
}

func claimsSurviveReopen(f *fixture) {
	f.needReopen()
	_, first := f.claim(0)
	_, second := f.claim(0)
	f.reopen()
	f.fenced(0, first)
	f.commit(owned(at(orders, 0, 1), second))
	f.claim(0)
	f.fenced(0, first, second)
}

func concurrentClaimsHaveOneWinner(f *fixture) {
	c := f.claimer()
	tokens := make([]int64, 2*workers)
	f.together(len(tokens), func(worker int) (err error) {
		_, tokens[worker], err = c.Claim(f.Context(), orders, 0)
		return err
	})
	slices.Sort(tokens)
	if len(slices.Compact(slices.Clone(tokens))) != len(tokens) {
		f.Fatalf("two claims got the same token: %v", tokens)
	}
	winners := 0
	for _, token := range tokens {
		if err := f.store().Commit(f.Context(), owned(at(orders, 0, 1), token)); !errors.Is(err, offsetstore.ErrFenced) {
			f.ok(err, "Commit")
			winners++
		}
	}
	if winners != 1 {
		f.Fatalf("%d of the tokens %v can write, want 1", winners, tokens)
	}
}

// noWriteLandsAfterClaim has rivals claim a counter and add one to it. If a
// token is checked apart from the write, two of them add to the same value.
func noWriteLandsAfterClaim(f *fixture) {
	c, s, ctx := f.claimer(), f.store(), f.Context()
	f.save(at(orders, 0, 0))
	var added [workers]int64
	f.together(workers, func(worker int) error {
		for range rounds {
			stored, token, err := c.Claim(ctx, orders, 0)
			if err != nil {
				return err
			}
			if stored == nil {
				return fmt.Errorf("the claim with token %d found nothing stored", token)
			}
			switch err := s.Commit(ctx, owned(at(orders, 0, stored.Offset+1), token)); {
			case err == nil:
				added[worker]++
			case !errors.Is(err, offsetstore.ErrFenced):
				return err
			}
		}
		return nil
	})
	var sum int64
	for _, n := range added {
		sum += n
	}
	f.holds(at(orders, 0, sum))
}

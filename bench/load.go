package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

// load is writers that each commit their own batch again and again. If it
// reopens, the operation is to open a store that holds the batch and read it all.
type load struct {
	name    string
	writers int
	batch   int
	reopens bool
	large   bool // seconds for each operation on a store of files
}

func loads(shrink int) []load {
	return []load{
		{name: "One save", writers: 1, batch: 1},
		{name: "64 writers", writers: 64, batch: 1},
		{name: "Commit of 256", writers: 1, batch: max(2, 256/shrink)},
		{name: "Commit of 10,000", writers: 1, batch: 10_000 / shrink, large: true},
		{name: "Open and read 100,000", writers: 1, batch: 100_000 / shrink, large: true, reopens: true},
	}
}

// runner is one contender on one load.
type runner struct {
	contender
	load  load
	dir   string
	store store // nil while closed
	want  []position
	pace  time.Duration // of one writer's operation, in the last turn

	samples []time.Duration
	spent   time.Duration
}

func (l load) measure(cfg config) (t table, err error) {
	var runners []*runner
	defer func() {
		for _, r := range runners {
			err = errors.Join(err, r.close())
		}
	}()
	for _, c := range contenders {
		if c.missing || !cfg.stores.MatchString(c.name) || l.reopens && c.writesOnly || l.large && c.files && !cfg.files {
			continue
		}
		r := &runner{contender: c, load: l, want: positions(l.writers * l.batch), pace: cfg.turn}
		runners = append(runners, r)
		if err := r.prepare(cfg.dir); err != nil {
			return t, fmt.Errorf("%s: %w", c.name, err)
		}
	}

	// Short turns in a changing order give everyone the same disk and neighbours.
	order := rand.New(rand.NewPCG(1, 2))
	for round := range cfg.rounds {
		for _, i := range order.Perm(len(runners)) {
			r := runners[i]
			if r.spent > 2*time.Duration(round+1)*cfg.turn {
				continue // its operations are much longer than a turn
			}
			if err := r.turn(max(1, int(cfg.turn/r.pace))); err != nil {
				return t, fmt.Errorf("%s: %w", r.name, err)
			}
		}
	}

	t.load = l
	for _, r := range runners {
		if err := errors.Join(r.close(), r.verify(r.dir, r.want)); err != nil {
			return t, fmt.Errorf("%s, after its run: %w", r.name, err)
		}
		n := len(r.samples)
		slices.Sort(r.samples)
		t.results = append(t.results, result{r.name, n, r.spent / time.Duration(n), r.samples[n/2], r.samples[n*99/100]})
	}
	return t, nil
}

// prepare makes a store that has every position already.
func (r *runner) prepare(parent string) (err error) {
	if r.dir, err = os.MkdirTemp(parent, ""); err != nil {
		return err
	}
	s, err := r.open(r.dir, r.load.writers)
	if err != nil {
		return err
	}
	r.store = s
	if f, ok := s.(filler); ok && (r.load.reopens || r.load.large && r.files) {
		err = f.fill(r.want)
	} else {
		err = s.commit(r.want)
	}
	if r.load.reopens {
		err = errors.Join(err, r.close())
	}
	return err
}

// turn has each writer do n operations.
func (r *runner) turn(n int) error {
	samples, errs := make([]time.Duration, n*r.load.writers), make([]error, r.load.writers)
	runtime.GC() // of the garbage that others left
	var writers sync.WaitGroup
	start := time.Now()
	for w := range r.load.writers {
		writers.Go(func() {
			batch := r.want[w*r.load.batch:][:r.load.batch]
			for i := 0; i < n && errs[w] == nil; i++ {
				samples[w*n+i], errs[w] = r.operate(batch)
			}
		})
	}
	writers.Wait()
	spent := time.Since(start)
	if r.load.writers == 1 {
		spent = 0
		for _, d := range samples {
			spent += d
		}
	}
	r.samples, r.spent, r.pace = append(r.samples, samples...), r.spent+spent, max(time.Microsecond, spent/time.Duration(n))
	return errors.Join(errs...)
}

func (r *runner) operate(batch []position) (time.Duration, error) {
	if r.load.reopens {
		return timed(func() error { return r.verify(r.dir, batch) })
	}
	for i := range batch {
		batch[i].Offset++
	}
	return timed(func() error { return r.store.commit(batch) })
}

func (r *runner) close() error {
	s := r.store
	if r.store = nil; s == nil {
		return nil
	}
	return s.Close()
}

func timed(do func() error) (time.Duration, error) {
	start := time.Now()
	err := do()
	return time.Since(start), err
}

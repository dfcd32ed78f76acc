package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore/internal/disk"
)

// A life is the journal's figures for one number of positions: times in
// nanoseconds, then sizes in bytes.
type life [len(lifeRows)]float64

const (
	firstCommit = iota
	cleanOpen
	crashOpen
	listing
	heapBytes
	diskBytes
)

var lifeRows = [...]string{"Commit all to an empty store", "`Open` after `Close`", "`Open` after a crash", "`List`", "Heap after `Open`", "Directory"}

// growth compares the journal at two sizes, by the medians of several lives.
func growth(out io.Writer, cfg config) error {
	sizes := [...]int{100_000 / cfg.shrink, 1_000_000 / cfg.shrink}
	var lives [len(sizes)][]life
	for range min(cfg.rounds, 7) {
		for i, n := range sizes {
			l, err := live(cfg.dir, positions(n))
			if err != nil {
				return err
			}
			lives[i] = append(lives[i], l)
		}
	}
	fmt.Fprintf(out, "| journal | %d positions | %d positions | Ratio |\n|---|--:|--:|--:|\n", sizes[0], sizes[1])
	for row, name := range lifeRows {
		median := func(lives []life) float64 {
			var all []float64
			for _, l := range lives {
				all = append(all, l[row])
			}
			slices.Sort(all)
			return all[len(all)/2]
		}
		show := func(v float64) string { return short(time.Duration(v)) }
		if row >= heapBytes {
			show = mebibytes
		}
		small, large := median(lives[0]), median(lives[1])
		fmt.Fprintf(out, "| %s | %s | %s | %.1f |\n", name, show(small), show(large), large/small)
	}
	fmt.Fprintln(out)
	return nil
}

func live(parent string, all []position) (l life, err error) {
	dir, crashed := filepath.Join(parent, "closed"), filepath.Join(parent, "crashed")
	defer func() { err = errors.Join(err, os.RemoveAll(dir), os.RemoveAll(crashed)) }()
	s, err := openJournal(dir, 1)
	if err != nil {
		return l, err
	}
	took, err := timed(func() error { return s.commit(all) })
	l[firstCommit] = float64(took)
	// A copy from before Close is what kill -9 leaves.
	if err := errors.Join(err, copyJournal(dir, crashed), s.Close()); err != nil {
		return l, err
	}
	if l[diskBytes], err = sizeOf(dir); err != nil {
		return l, err
	}
	for _, open := range []struct {
		row int
		dir string
	}{{crashOpen, crashed}, {cleanOpen, dir}} {
		before := heap()
		var s store
		if took, err = timed(func() (err error) { s, err = openJournal(open.dir, 1); return err }); err != nil {
			return l, err
		}
		l[open.row], l[heapBytes] = float64(took), heap()-before
		took, err = timed(func() error { return s.each(func(position) {}) })
		l[listing] = float64(took)
		if err := errors.Join(err, check(s, all), s.Close()); err != nil {
			return l, err
		}
	}
	return l, nil
}

func copyJournal(from, to string) error {
	content, err := os.ReadFile(filepath.Join(from, disk.JournalFile))
	if err := errors.Join(err, os.Mkdir(to, 0o777)); err != nil {
		return err
	}
	f, err := os.Create(filepath.Join(to, disk.JournalFile))
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	return errors.Join(err, f.Sync(), f.Close())
}

// diskUse has 100 writers save a million times between them.
func diskUse(out io.Writer, cfg config) error {
	const partitions, turns = 100, 10
	r := &runner{contender: contender{open: openJournal}, load: load{writers: partitions, batch: 1}, want: positions(partitions)}
	err := r.prepare(cfg.dir)
	var size, largest float64
	for i := 0; i < turns && err == nil; i++ {
		if err = r.turn(1_000_000 / cfg.shrink / partitions / turns); err == nil {
			size, err = sizeOf(r.dir)
			largest = max(largest, size)
		}
	}
	if err := errors.Join(err, r.close(), r.verify(r.dir, r.want)); err != nil {
		return err
	}
	fmt.Fprintf(out, "After %d commits to %d partitions the journal's directory has %s. The most at %d looks on the way was %s.\n",
		len(r.samples), partitions, mebibytes(size), turns, mebibytes(largest))
	return nil
}

func sizeOf(dir string) (size float64, err error) {
	files, err := os.ReadDir(dir)
	for _, f := range files {
		info, err := f.Info()
		if err != nil {
			return 0, err
		}
		size += float64(info.Size())
	}
	return size, err
}

func heap() float64 {
	// Twice, because pools give up their content in two steps.
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func mebibytes(n float64) string { return fmt.Sprintf("%.1f MiB", n/(1<<20)) }

package main

import (
	"fmt"
	"io"
	"slices"
	"time"
)

// result is one contender's. The mean is the time spent over the operations done,
// by all writers together. The median and p99 are what one caller waits.
type result struct {
	name              string
	operations        int
	mean, median, p99 time.Duration
}

type table struct {
	load    load
	results []result
}

// print writes Markdown. Ratios are to the journal, or without it to the first row.
func (t table) print(out io.Writer) {
	unit := t.results[max(0, slices.IndexFunc(t.results, func(r result) bool { return r.name == subject }))]
	fmt.Fprintf(out, "### %s\n\n| %-19s | Operations |     Mean |   Median |      p99 | Mean ratio | Median ratio |\n", t.load.name, "Store")
	fmt.Fprintln(out, "|---------------------|-----------:|---------:|---------:|---------:|-----------:|-------------:|")
	for _, r := range t.results {
		fmt.Fprintf(out, "| %-19s | %10d | %8s | %8s | %8s | %10.2f | %12.2f |\n", r.name, r.operations,
			short(r.mean), short(r.median), short(r.p99), float64(r.mean)/float64(unit.mean), float64(r.median)/float64(unit.median))
	}
	fmt.Fprintln(out)
}

// short gives a duration to three digits.
func short(d time.Duration) string {
	v := float64(d) / 1000
	for _, unit := range []string{"µs", "ms"} {
		if v < 999.5 {
			return fmt.Sprintf("%.3g %s", v, unit)
		}
		v /= 1000
	}
	return fmt.Sprintf("%.3g s", v)
}

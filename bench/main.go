// Command bench measures the stores against their peers at equal durability.
// From the repository's root:
//
//	go -C bench run .
//
// Each store gets 40 turns of about 20 ms on each load, in shuffled order, and fewer if one operation
// is much longer than that. Every commit is flushed before it returns, and updates positions that
// exist, 1,000 to a topic. Afterwards each store is opened again and compared with the last commits,
// and a difference fails the run. "Open and read" includes that comparison and Close, and does not
// empty the page cache. On tmpfs flushes cost nothing, so pass -dir.
//
// The peers are set up so:
//
//   - pebble commits one batch with Sync. "Logs reused" has first been through four log files, as after
//     long use. Its background work may fall into another's turn.
//   - bbolt has a bucket for each topic, full pages and NoFreelistSync. MaxBatchSize is the number of
//     writers, so a full Batch waits for no timer.
//   - SQLite is the pure-Go translation, with WAL, synchronous=FULL, exclusive locking, WITHOUT ROWID
//     and prepared upserts of up to 64 rows. Concurrent callers share a transaction.
//   - renameio writes each partition in a row, and then syncs each topic's directory once.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"time"
)

type config struct {
	dir    string
	chart  string
	loads  *regexp.Regexp
	stores *regexp.Regexp
	files  bool
	rounds int
	turn   time.Duration
	shrink int // divides the large counts
}

func main() {
	cfg := config{loads: regexp.MustCompile(""), stores: regexp.MustCompile(""), turn: 20 * time.Millisecond, shrink: 1}
	pattern := func(into **regexp.Regexp) func(string) error {
		return func(s string) (err error) {
			*into, err = regexp.Compile(s)
			return err
		}
	}
	flag.StringVar(&cfg.dir, "dir", os.TempDir(), "a `directory` on the disk to measure, which must not be tmpfs")
	flag.StringVar(&cfg.chart, "chart", "", "draw the chart into this SVG `file`")
	flag.Func("loads", "run only the loads that match this `regexp`", pattern(&cfg.loads))
	flag.Func("stores", "run only the stores that match this `regexp`", pattern(&cfg.stores))
	flag.BoolVar(&cfg.files, "files", false, "run FileStore and renameio on the largest loads too, which is slow")
	flag.IntVar(&cfg.rounds, "rounds", 40, "how many turns each store gets on each load")
	flag.Parse()
	if err := run(os.Stdout, cfg); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, cfg config) (err error) {
	if cfg.rounds < 1 {
		return fmt.Errorf("-rounds must be at least 1, not %d", cfg.rounds)
	}
	if cfg.dir, err = os.MkdirTemp(cfg.dir, "offsetstore-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(cfg.dir)) }()

	var tables []table
	for _, l := range loads(cfg.shrink) {
		if !cfg.loads.MatchString(l.name) {
			continue
		}
		t, err := l.measure(cfg)
		if err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
		if len(t.results) > 0 {
			t.print(out)
			tables = append(tables, t)
		}
	}
	ran := len(tables) > 0
	for _, extra := range []struct {
		name string
		run  func(io.Writer, config) error
	}{{"Growth", growth}, {"Disk use", diskUse}} {
		if cfg.loads.MatchString(extra.name) && cfg.stores.MatchString(subject) {
			ran = true
			fmt.Fprintf(out, "### %s\n\n", extra.name)
			if err := extra.run(out, cfg); err != nil {
				return fmt.Errorf("%s: %w", extra.name, err)
			}
		}
	}
	if !ran {
		return errors.New("-loads and -stores leave nothing to run")
	}
	if cfg.chart == "" {
		return nil
	}
	return os.WriteFile(cfg.chart, chart(tables), 0o666)
}

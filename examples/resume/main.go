// Resume treats a text file as a log: each run prints the lines that follow
// those of the run before. From the root of the repository:
//
//	go run ./examples/resume [-dir DIR] [-n LINES] [FILE]
//
// It prints the next LINES lines of FILE (10 by default, 0 for all) byte for
// byte, and says on stderr where it resumed and what it saved. FILE defaults to
// a sample beside this program. Positions are kept in DIR (.offsets by
// default), one for each file, by its absolute path with links resolved.
//
// A batch of lines is printed first and saved second. After Ctrl-C or kill -9
// the next run may repeat one batch, of at most 1000 lines, but skips nothing.
// A line counts as printed once stdout accepts it, so use -n rather than a pipe
// into head, which discards what it does not show.
//
// Lines that are appended later are picked up, each once its newline is there.
// If the lines already printed are gone or have changed, the run fails and says
// how to start over. To notice that, every run reads those lines again.
//
// The exit status is 0 on success, 1 on failure and 2 for bad arguments.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/offsetstore/offsetstore"
)

const (
	sample     = "examples/resume/sample.txt"
	batchLines = 1000
	batchBytes = 1 << 20
)

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet("resume", flag.ContinueOnError)
	flags.SetOutput(stderr)
	dir := flags.String("dir", ".offsets", "keep positions in `DIR`")
	n := flags.Uint64("n", 10, "print this many `LINES`, or all with 0")
	flags.Usage = func() {
		fmt.Fprintf(stderr, "usage: resume [-dir DIR] [-n LINES] [FILE]\nPrints the next lines of FILE (default %s).\n", sample)
		flags.PrintDefaults()
	}
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 1:
		fmt.Fprintf(stderr, "unexpected %q: give one FILE, after the flags\n", flags.Arg(1))
		flags.Usage()
		return 2
	}
	path := sample
	if flags.NArg() == 1 {
		path = flags.Arg(0)
	}
	if err := resume(context.Background(), *dir, path, *n, stdout, stderr); err != nil {
		fmt.Fprintln(stderr, "resume:", err)
		return 1
	}
	return 0
}

// resume prints up to limit lines, or all if limit is 0. Records are numbered
// from 0, so the stored offset is the number of lines printed so far.
func resume(ctx context.Context, dir, path string, limit uint64, stdout, stderr io.Writer) error {
	log, err := openLog(path)
	if err != nil {
		return err
	}
	defer log.file.Close()
	store, err := offsetstore.NewFileStore(dir)
	if err != nil {
		return err
	}
	defer store.Close()

	stored, err := store.Get(ctx, log.topic, 0)
	if err != nil {
		return err
	}
	if stored == nil {
		fmt.Fprintf(stderr, "%s: nothing saved yet, starting at line 1\n", path)
	} else {
		if err := log.skip(stored.Offset, stored.Metadata); err != nil {
			return fmt.Errorf("%s: %w; to start over, delete %s", path, err, filepath.Join(dir, log.topic, "0.offset"))
		}
		fmt.Fprintf(stderr, "%s: resumed at line %d (offset %d)\n", path, stored.Offset+1, stored.Offset)
	}

	for printed := uint64(0); limit == 0 || printed < limit; {
		want := uint64(batchLines)
		if limit != 0 {
			want = min(want, limit-printed)
		}
		var batch bytes.Buffer
		count, err := log.read(&batch, want)
		if err != nil {
			return err
		}
		if count == 0 {
			break
		}
		// Handle, then save: a crash between the two repeats lines, where the
		// other order would lose them.
		if _, err := batch.WriteTo(stdout); err != nil {
			return err
		}
		next := offsetstore.Position{Topic: log.topic, Offset: log.lines, Metadata: log.checksum()}
		if err := store.Commit(ctx, next); err != nil {
			return err
		}
		fmt.Fprintf(stderr, "%s: saved offset %d, next is line %d\n", path, next.Offset, next.Offset+1)
		printed += count
	}

	if log.unfinished {
		fmt.Fprintf(stderr, "%s: line %d waits for its newline (LF or CRLF)\n", path, log.lines+1)
	} else if log.ended {
		fmt.Fprintf(stderr, "%s: no more lines\n", path)
	}
	return nil
}

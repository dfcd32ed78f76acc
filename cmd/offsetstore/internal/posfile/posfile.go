// Package posfile reads and writes files of positions: the command's own, and
// those of other tools. docs/import-export.md describes the formats.
//
// Reading forgives what cannot change a position and refuses the rest, because
// a guess would skip or replay records.
package posfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/offsetstore/offsetstore"
)

const (
	maxBytes     = 256 << 20
	maxPositions = 1_000_000

	fromBroker  = "broker"
	fromStreams = "streams"
)

var errTooLarge = errors.New("the input is over the limit of 256 MiB; split it")

// Options settles what a file leaves open.
type Options struct {
	// Group chooses among the groups of an input that names any.
	Group string
	// From says who wrote a Kafka checkpoint file: "broker" or "streams".
	From string
	// Progress, if not nil, is told now and then how many positions are read.
	Progress func(positions int)
}

// File is what an input holds.
type File struct {
	// Format names the format for a message, such as "Kafka CSV".
	Format string
	// Positions are valid and sorted, with no partition twice.
	Positions []offsetstore.Position
	// Complete reports whether the format carries topic IDs, metadata and epochs.
	Complete bool
	// Notes say what was passed over, a line each.
	Notes []string
}

// Read reads a file, a directory of other tools' files or, for the path "-",
// stdin. It returns all of the positions or none. Its errors and notes are safe
// to print on a terminal.
func Read(path string, stdin io.Reader, opts Options) (File, error) {
	if opts.From != "" && opts.From != fromBroker && opts.From != fromStreams {
		return File{}, fmt.Errorf("--from is broker or streams, not %.40q", opts.From)
	}
	r := &reader{opts: opts, name: path, room: maxBytes, index: map[partition]int{}}
	if path == "-" {
		r.name = "standard input"
	}
	name := r.name
	err := r.readPath(path, stdin)
	if err == nil {
		r.name = name
		err = r.finish()
	}
	if err != nil {
		return File{}, &readError{r.name, err}
	}
	return r.file, nil
}

func (r *reader) readPath(path string, stdin io.Reader) error {
	if path == "-" {
		return r.readDetected(stdin)
	}
	// A pipe that is named outright is wanted, as in <(command).
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	switch base := filepath.Base(path); {
	case err != nil:
		return err
	case info.IsDir():
		return r.readDir(f)
	case isOffsetFile(base):
		return r.readOffsetFile(f, base, false)
	}
	return r.readDetected(f)
}

// readDetected goes by content alone, so that a pipe reads as its file does.
func (r *reader) readDetected(in io.Reader) error {
	text, err := r.readText(in)
	if err != nil {
		return err
	}
	if isJSON(text) {
		return r.readJSON(text)
	}
	top, err := topRows(text)
	if err != nil {
		return err
	}
	if len(top) == 0 {
		return errors.New("the input is empty")
	}
	t, err := findHeader(top)
	switch {
	case err != nil:
		return err
	case t == nil && isDigits(top[0].text):
		return r.readCheckpoint(text)
	case t == nil:
		for ; len(top) > 1 && isProse(top[0].text); top = top[1:] {
			r.note("passed over line %d as a title: %.80q", top[0].line, top[0].text)
		}
		t = kafkaTable(top[0])
	}
	return r.readTable(text, t)
}

// readError names the file at fault.
type readError struct {
	name string
	err  error
}

func (e *readError) Error() string {
	cause := e.err
	if pathErr, ok := errors.AsType[*os.PathError](cause); ok {
		cause = pathErr.Err // or the path would stand twice
	}
	return printable(cmp.Or(e.name, `""`) + ": " + cause.Error())
}

func (e *readError) Unwrap() error { return e.err }

func atLine(line int, err error) error {
	if err == nil || line == 0 {
		return err
	}
	return fmt.Errorf("line %d: %w", line, err)
}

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
	"strings"

	"github.com/offsetstore/offsetstore"
)

const (
	fromBroker  = "broker"
	fromStreams = "streams"
)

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
	// Ungrouped reports whether there is a position for which the input names no group.
	Ungrouped bool
	// Notes say what was passed over or is in doubt, a line each.
	Notes []string
}

// Read reads a file, a directory of other tools' files or, for the path "-",
// stdin. It returns all of the positions or none. Its errors and notes are safe
// to print on a terminal.
func Read(path string, stdin io.Reader, opts Options) (File, error) {
	if opts.From != "" && opts.From != fromBroker && opts.From != fromStreams {
		return File{}, fmt.Errorf("--from is broker or streams, not %.40q", opts.From)
	}
	r := &reader{opts: opts, name: path, room: maxBytes, entries: map[string]entry{}, noted: map[string]int{}}
	err := r.readPath(path, stdin)
	if err == nil {
		err = r.finish()
	}
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err // or the path would stand twice
	}
	if err != nil {
		return File{}, errors.New(printable(cmp.Or(r.name, `""`) + ": " + err.Error()))
	}
	return r.file, nil
}

func (r *reader) readPath(path string, stdin io.Reader) error {
	if path == "-" {
		r.name = "standard input"
		return r.readDetected(stdin)
	}
	// A pipe that is named outright is wanted, as in <(command).
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return r.readDir(f)
	case isOffsetFile(path):
		return r.readOffsetFile(f, false)
	}
	return r.readDetected(f)
}

// readDetected tells the format by content alone, so that a pipe reads as its file does.
func (r *reader) readDetected(in io.Reader) error {
	text, err := r.readText(in)
	switch {
	case err != nil:
		return err
	case strings.TrimLeftFunc(text, isFiller) == "":
		return errors.New("the input is empty")
	case jsonStart.MatchString(text):
		return r.readJSON(text)
	case checkpointStart.MatchString(text):
		return r.readCheckpoint(text)
	}
	return r.readTable(text)
}

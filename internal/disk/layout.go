package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/offsetfile"
	"github.com/offsetstore/offsetstore/internal/option"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Layout is a kind of store.
type Layout int

// The kinds of store that live in a directory.
const (
	Files Layout = iota
	Journal
)

// OpenStore opens, and for a writer creates and locks, a store's directory. It
// refuses one of the other kind, in which the store would see no positions and
// start every partition afresh.
func OpenStore(path string, layout Layout, set option.Set) (*Dir, error) {
	open := Create
	if set.ReadOnly {
		open = Open
	}
	d, err := open(path)
	if err != nil {
		return nil, err
	}
	if !set.ReadOnly {
		err = d.Lock(set.Exclusive || layout == Journal)
	}
	// After the lock, so that the answer stays true, and in place of its error.
	switch journal := d.hasJournal(); {
	case layout == Files && journal:
		err = fmt.Errorf("%w: the directory holds a journal; open it with journal.Open", core.ErrInvalid)
	case layout == Journal && !journal && d.hasOffsetFiles():
		err = fmt.Errorf("%w: the directory holds a FileStore; open it with NewFileStore, or copy its positions to a new directory", core.ErrInvalid)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// JournalFile is the name of a journal's file.
const JournalFile = "@journal"

const lockFile = "@lock"

func (d *Dir) hasJournal() bool {
	_, err := os.Lstat(filepath.Join(d.Path, JournalFile))
	return err == nil
}

func (d *Dir) hasOffsetFiles() bool {
	topics, _ := os.ReadDir(d.Path)
	return slices.ContainsFunc(topics, func(topic os.DirEntry) bool {
		if !topic.IsDir() || valid.Topic(topic.Name()) != nil {
			return false
		}
		files, _ := os.ReadDir(filepath.Join(d.Path, topic.Name()))
		return slices.ContainsFunc(files, func(f os.DirEntry) bool {
			_, ok := offsetfile.Partition(f.Name())
			return ok
		})
	})
}

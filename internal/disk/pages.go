package disk

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// The history is a directory with a file for each page, and so are the facts.
const (
	historyDir = "@history"
	factsDir   = "@facts"
	unfinished = "@tmp" // ends the name of a page that is being written
	blockSize  = 4096
)

func dirOfPage(name string) string {
	if strings.HasPrefix(name, core.FactsPrefix) {
		return factsDir
	}
	return historyDir
}

// ListPages returns the room that each page takes, in whole blocks. A writer also
// removes what crashed ones left.
func (d *Dir) ListPages() (map[string]int64, error) {
	pages := map[string]int64{}
	return pages, cmp.Or(d.listPages(historyDir, pages), d.listPages(factsDir, pages))
}

func (d *Dir) listPages(in string, pages map[string]int64) error {
	dir := filepath.Join(d.Path, in)
	if exists, err := isDir(dir); !exists {
		return cmp.Or(err, d.Present())
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		switch info, err := entry.Info(); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case valid.Topic(entry.Name()) == nil && dirOfPage(entry.Name()) == in:
			pages[entry.Name()] = (info.Size()/blockSize + 1) * blockSize
		case d.lock != nil && strings.HasSuffix(entry.Name(), unfinished) && time.Since(info.ModTime()) > time.Hour:
			_ = os.Remove(filepath.Join(dir, entry.Name())) // litter harms nothing
		}
	}
	return err
}

// ReadPage returns a page's content.
func (d *Dir) ReadPage(name string) ([]byte, error) {
	if err := valid.Topic(name); err != nil {
		return nil, err
	}
	data, err := ReadFile(filepath.Join(d.Path, dirOfPage(name), name), math.MaxInt32)
	return data, corruptIfNotRegular(err)
}

// WritePage replaces a page durably, or removes it if data is empty.
func (d *Dir) WritePage(name string, data []byte) error {
	dir, page := filepath.Join(d.Path, dirOfPage(name)), filepath.Join(dirOfPage(name), name)
	exists, err := isDir(dir)
	if err := cmp.Or(valid.Topic(name), d.Present(), err); err != nil {
		return err
	}
	if len(data) == 0 {
		if err := Retry(func() error { return d.root.Remove(page) }); !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(err, SyncDir(dir))
		}
		return nil
	}
	if !exists {
		if err := cmp.Or(d.root.MkdirAll(dirOfPage(name), 0o777), SyncDir(d.Path)); err != nil {
			return err
		}
	}
	file, err := d.root.Create(page + unfinished)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = d.Rename(page+unfinished, page)
	}
	if err != nil {
		_ = d.root.Remove(page + unfinished)
		return err
	}
	return SyncDir(dir)
}

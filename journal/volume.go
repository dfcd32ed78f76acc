package journal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/offsetstore/offsetstore/internal/disk"
)

const (
	fileName = disk.JournalFile
	newName  = fileName + ".new"
)

// volume is all that the journal asks of its directory, so that tests can put a
// disk that crashes in its place.
type volume interface {
	path(name string) string
	create(name string) (file, error) // replaces what is there
	open(name string, writable bool) (file, error)
	rename(from, to string) error
	remove(name string) error
	syncDir() error
	// check fails if the journal that is open for writing can no longer be found
	// under its name, or the lock is lost: a commit would then vanish.
	check(writing file) error
	close() error
}

type file interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	size() (int64, error)
	sync() error // the data, and what is needed to read it back
}

type osVolume struct {
	dir     *disk.Dir
	checked fs.FileInfo // the directory at the last full check
}

type osFile struct{ *os.File }

func (f osFile) size() (int64, error) { return f.Seek(0, io.SeekEnd) }

func (f osFile) sync() error { return disk.SyncData(f.File) }

func (v *osVolume) path(name string) string { return filepath.Join(v.dir.Path, name) }

func (v *osVolume) create(name string) (file, error) {
	if err := v.remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f, err := os.OpenFile(v.path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	return osFile{f}, err
}

func (v *osVolume) open(name string, writable bool) (file, error) {
	f, err := disk.OpenRegular(v.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		// Only true absence may pass for it.
		if gone := v.dir.Present(); gone != nil {
			return nil, errors.New(gone.Error())
		}
	}
	if err != nil || !writable {
		return osFile{f}, err
	}
	_ = f.Close()
	err = disk.Retry(func() (err error) {
		f, err = os.OpenFile(v.path(name), os.O_RDWR, 0)
		return err
	})
	return osFile{f}, err
}

func (v *osVolume) rename(from, to string) error { return v.dir.Rename(from, to) }

func (v *osVolume) remove(name string) error {
	return disk.Retry(func() error { return os.Remove(v.path(name)) })
}

func (v *osVolume) syncDir() error { return disk.SyncDir(v.dir.Path) }

func (v *osVolume) check(writing file) error {
	// Neither the lock nor the journal can go without changing the directory. Looking
	// only at that is cheaper, and asking for the journal's times would make Linux
	// update them on the next write.
	if dir, err := os.Stat(v.dir.Path); err == nil && os.SameFile(dir, v.checked) && dir.ModTime().Equal(v.checked.ModTime()) {
		return nil
	}
	started := time.Now()
	dir, err := v.dir.Held()
	if err != nil {
		return err
	}
	named, err := os.Lstat(v.path(fileName))
	if err != nil {
		return err
	}
	if open, err := writing.(osFile).Stat(); err != nil || !os.SameFile(open, named) {
		return fmt.Errorf("%s was replaced while it was open", v.path(fileName))
	}
	// Two changes within one tick of the file system's clock have the same time.
	tick := 25 * time.Millisecond
	if dir.ModTime().Nanosecond() == 0 {
		tick = 3 * time.Second // it may keep only whole seconds, or even ones
	}
	if started.Sub(dir.ModTime()) > tick {
		v.checked = dir
	}
	return nil
}

func (v *osVolume) close() error { return v.dir.Close() }

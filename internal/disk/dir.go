// Package disk holds what the stores that live in a directory share: creating
// and locking it, reading a file without surprises, and syncing directories.
// [Tree] is a FileStore's directory of topics.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/offsetstore/offsetstore/internal/core"
)

// Dir is a store's open directory.
type Dir struct {
	Path string // absolute and free of links, so that neither chdir nor a changed link moves the store

	root *os.Root // pins the directory, so that its identity cannot be reused
	lock *flock.Flock
}

// Open opens a directory that must exist, and changes nothing.
func Open(path string) (*Dir, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, &fs.PathError{Op: "open", Path: path, Err: syscall.ENOTDIR}
	}
	if path, err = resolve(path); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return &Dir{Path: path, root: root}, nil
}

// resolve follows links before it drops "..", as the kernel does.
func resolve(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.IsAbs(path) {
		return path, err
	}
	if runtime.GOOS == "windows" {
		return filepath.Abs(path)
	}
	wd, err := os.Getwd()
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(wd + "/" + path)
}

// Create opens a directory for writing, and makes it durably if it is missing.
func Create(path string) (*Dir, error) {
	if err := os.MkdirAll(path, 0o777); err != nil {
		if failed := new(fs.PathError); errors.As(err, &failed) && errors.Is(err, fs.ErrExist) {
			if target, linkErr := os.Readlink(failed.Path); linkErr == nil {
				return nil, fmt.Errorf("%s is a link to %s, which does not exist", failed.Path, target)
			}
		}
		return nil, err
	}
	d, err := Open(path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(checkWritable(d.Path), syncAncestors(d.Path)); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// syncAncestors syncs them all, whoever made them: a process that was killed
// may have left them unsynced. One that we may not open is not of our making.
func syncAncestors(path string) error {
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		if err := SyncDir(parent); err != nil && !isOffLimits(err) {
			return err
		}
	}
	return nil
}

func checkWritable(dir string) error {
	if mayWrite(dir) {
		return nil
	}
	// Permissions are too varied to predict, so only a real attempt may refuse.
	f, err := os.CreateTemp(dir, "@probe")
	if err != nil {
		return fmt.Errorf("the directory is not writable: %w", err)
	}
	return errors.Join(f.Close(), os.Remove(f.Name()))
}

// Lock takes the directory's writer lock until Close, or fails with [core.ErrLocked].
func (d *Dir) Lock(exclusive bool) error {
	path := filepath.Join(d.Path, lockFile)
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s: %w", path, notRegular(info.Mode()))
	}
	// NFS locks need a writable file. Elsewhere a readable one will do, which
	// matters when another user, such as root, made it.
	lock, err := tryLock(path, os.O_CREATE|os.O_RDWR, exclusive)
	if errors.Is(err, fs.ErrPermission) {
		lock, err = tryLock(path, os.O_CREATE|os.O_RDONLY, exclusive)
	}
	d.lock = lock
	return err
}

func tryLock(path string, flag int, exclusive bool) (*flock.Flock, error) {
	lock := flock.New(path, flock.SetFlag(flag), flock.SetPermissions(0o666))
	try := lock.TryRLock
	if exclusive {
		try = lock.TryLock
	}
	switch ok, err := try(); {
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", path, err)
	case !ok:
		return nil, fmt.Errorf("%w: another writer has it open, and one of the two must be alone; stop that one, or open read-only", core.ErrLocked)
	}
	return lock, nil
}

// Present fails if Path no longer leads to the directory that was opened: it
// was removed, renamed or unmounted, and what is missing there proves nothing.
func (d *Dir) Present() error {
	now, err := os.Stat(d.Path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%w: its directory has vanished: %w", core.ErrBroken, err)
	}
	if err != nil {
		return err
	}
	if opened, err := d.root.Stat("."); err != nil || !os.SameFile(opened, now) {
		return fmt.Errorf("%w: its directory %s was replaced or unmounted", core.ErrBroken, d.Path)
	}
	return nil
}

// Held returns the directory's current state, and fails if the lock no longer
// keeps others out because its file was removed.
func (d *Dir) Held() (fs.FileInfo, error) {
	now, err := os.Lstat(d.lock.Path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if locked, statErr := d.lock.Stat(); err != nil || statErr != nil || !os.SameFile(locked, now) {
		return nil, fmt.Errorf("%w: %s was removed, so another writer may have taken over", core.ErrBroken, d.lock.Path())
	}
	return os.Stat(d.Path)
}

// Rename replaces one file of the directory by another, also on Windows while
// readers from [OpenRegular] have it open.
func (d *Dir) Rename(from, to string) error {
	return Retry(func() error { return d.root.Rename(from, to) })
}

// Close releases the directory and its lock.
func (d *Dir) Close() error {
	var err error
	if d.lock != nil {
		err = d.lock.Unlock()
	}
	return errors.Join(err, d.root.Close())
}

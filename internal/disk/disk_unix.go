//go:build !windows

package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

const (
	// O_NONBLOCK does nothing to a directory, but without it package os spends four
	// system calls on setting and clearing it.
	dirFlags = os.O_RDONLY | unix.O_DIRECTORY | unix.O_NONBLOCK

	// These hold even if the file was swapped since the caller looked at it.
	readFlags = os.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY
)

// SyncDir makes the directory's entries durable. A file system that cannot sync
// a directory (some shared folders and network mounts) is tolerated, because
// nothing better can be done there. A sync that it tried and failed is an error.
func SyncDir(path string) error {
	dir, err := openDir(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	err = dir.Sync()
	for _, unsupported := range []error{errors.ErrUnsupported, unix.EINVAL, unix.EBADF, unix.ENOTTY} {
		if errors.Is(err, unsupported) {
			return nil
		}
	}
	return err
}

// Retry calls op. Only on Windows does another process's open file make it
// worth a second try.
func Retry(op func() error) error { return op() }

// CheckName reports a valid topic that this system cannot use as a file name.
// Unix can use them all.
func CheckName(string) error { return nil }

func isOffLimits(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS)
}

func mayWrite(dir string) bool { return unix.Access(dir, unix.W_OK|unix.X_OK) == nil }

func openDir(path string) (*os.File, error) { return os.OpenFile(path, dirFlags, 0) }

func openForReading(path string) (*os.File, error) { return os.OpenFile(path, readFlags, 0) }

// readEntry is [ReadFile] for an entry of an open directory, into buf. The entry
// already tells the file's type, and a bare descriptor costs far less than an os.File.
func readEntry(dir *os.File, entry fs.DirEntry, buf []byte) ([]byte, error) {
	if !entry.Type().IsRegular() {
		return nil, notRegular(entry.Type())
	}
	fail := func(op string, err error) error {
		return &fs.PathError{Op: op, Path: filepath.Join(dir.Name(), entry.Name()), Err: err}
	}
	fd, err := uninterrupted(func() (int, error) {
		return unix.Openat(int(dir.Fd()), entry.Name(), readFlags|unix.O_CLOEXEC, 0)
	})
	if err != nil {
		return nil, fail("open", err)
	}
	defer func() { _ = unix.Close(fd) }()

	// A short read is not the end, and half of a number is still a number.
	size := 0
	for size < len(buf) {
		n, err := uninterrupted(func() (int, error) { return unix.Read(fd, buf[size:]) })
		if err != nil {
			return nil, fail("read", err)
		}
		if n == 0 {
			break
		}
		size += n
	}
	return buf[:size], nil
}

func uninterrupted(call func() (int, error)) (int, error) {
	for {
		if n, err := call(); !errors.Is(err, unix.EINTR) {
			return n, err
		}
	}
}

// The lock is on the directory itself, which therefore stays empty. A mode that
// no directory has keeps flock from hiding EIO behind an attempt to reopen it
// for writing.
func stagingLock(dir string) *flock.Flock {
	return flock.New(dir, flock.SetFlag(dirFlags), flock.SetPermissions(fs.ModeSymlink))
}

// lockByte does not wait, and reports whether the byte was free.
func lockByte(file *os.File, at int64) (free bool, _ error) {
	err := unix.FcntlFlock(file.Fd(), setLock, &unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return false, nil
	}
	return err == nil, err
}

func unlockByte(file *os.File, at int64) error {
	return unix.FcntlFlock(file.Fd(), setLock, &unix.Flock_t{Type: unix.F_UNLCK, Start: at, Len: 1})
}

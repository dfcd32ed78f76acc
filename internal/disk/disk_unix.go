//go:build !windows

package disk

import (
	"errors"
	"io/fs"
	"os"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// SyncDir makes the directory's entries durable. A file system that cannot sync
// a directory (some shared folders and network mounts) is tolerated, because
// nothing better can be done there. A sync that it tried and failed is an error.
func SyncDir(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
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

// The flags hold even if the file was swapped since the caller looked at it.
func openForReading(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
}

// The lock is on the directory itself, which therefore stays empty. A mode that
// no directory has keeps flock from hiding EIO behind an attempt to reopen it
// for writing.
func stagingLock(dir string) *flock.Flock {
	return flock.New(dir, flock.SetFlag(os.O_RDONLY|unix.O_DIRECTORY), flock.SetPermissions(fs.ModeSymlink))
}

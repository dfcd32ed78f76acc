package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/windows"
)

// SyncDir makes the directory's entries durable. A file system that cannot
// flush a directory (some network shares) is tolerated, because nothing better
// can be done there. A flush that it tried and failed is an error.
func SyncDir(path string) error {
	dir, err := openForFlushing(path)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer dir.Close()
	err = dir.Sync()
	for _, unsupported := range []error{errors.ErrUnsupported, windows.ERROR_INVALID_FUNCTION, windows.ERROR_INVALID_PARAMETER} {
		if errors.Is(err, unsupported) {
			return nil
		}
	}
	return err
}

// A flush needs a handle that may write or append, and before Go 1.26
// os.OpenFile gives neither for a directory.
func openForFlushing(dir string) (*os.File, error) {
	name, err := extendedPath(dir)
	if err != nil {
		return nil, err
	}
	open := func(access uint32) (windows.Handle, error) {
		const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
		return windows.CreateFile(name, access, share, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	}
	handle, err := open(windows.GENERIC_WRITE)
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		// For a directory this is the right to add a subdirectory, which is all
		// that an ordinary user has in C:\.
		handle, err = open(windows.FILE_APPEND_DATA)
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(handle), dir), nil
}

// extendedPath lifts the limit of 260 characters, as package os does for its
// own calls. A topic alone may have 249.
func extendedPath(path string) (*uint16, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	switch {
	case strings.HasPrefix(path, `\\?\`), strings.HasPrefix(path, `\\.\`), strings.HasPrefix(path, `\??\`):
	case strings.HasPrefix(path, `\\`):
		path = `\\?\UNC` + path[1:]
	default:
		path = `\\?\` + path
	}
	return windows.UTF16PtrFromString(path)
}

// Retry calls op again for about two seconds while another process, often a
// virus scanner or an indexer, has the file open.
func Retry(op func() error) error {
	deadline := time.Now().Add(2 * time.Second)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := op()
		inUse := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED) ||
			errors.Is(err, windows.ERROR_DELETE_PENDING)
		if !inUse {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%w (close any program that has the file open, and check its permissions)", err)
		}
		time.Sleep(rand.N(pause))
	}
}

var deviceName = regexp.MustCompile(`(?i)^(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)`)

// CheckName reports a valid topic that this system cannot use as a file name.
func CheckName(topic string) error {
	switch {
	case deviceName.MatchString(topic):
		return fmt.Errorf("%q is the name of a device on Windows", topic)
	case strings.HasSuffix(topic, "."):
		return fmt.Errorf("%q ends in a dot, which Windows drops", topic)
	}
	return nil
}

func isOffLimits(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, windows.ERROR_SHARING_VIOLATION) ||
		errors.Is(err, windows.ERROR_WRITE_PROTECT)
}

// Windows has no cheap way to ask.
func mayWrite(string) bool { return false }

// Unlike os.Open, a Root opens files so that they can be renamed over.
func openForReading(path string) (*os.File, error) {
	return os.OpenInRoot(filepath.Dir(path), filepath.Base(path))
}

func openDir(path string) (*os.File, error) { return os.Open(path) }

// readEntry is [ReadFile] for an entry of an open directory, with buf's length as the limit.
func readEntry(dir *os.File, entry fs.DirEntry, buf []byte) ([]byte, error) {
	return ReadFile(filepath.Join(dir.Name(), entry.Name()), int64(len(buf)))
}

// Windows cannot lock a directory.
func stagingLock(dir string) *flock.Flock {
	return flock.New(filepath.Join(dir, "@lock"), flock.SetPermissions(0o666))
}

// lockByte does not wait, and reports whether the byte was free.
func lockByte(file *os.File, at int64) (free bool, _ error) {
	err := windows.LockFileEx(windows.Handle(file.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, overlappedAt(at))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

func unlockByte(file *os.File, at int64) error {
	return windows.UnlockFileEx(windows.Handle(file.Fd()), 0, 1, 0, overlappedAt(at))
}

func overlappedAt(at int64) *windows.Overlapped {
	return &windows.Overlapped{Offset: uint32(at), OffsetHigh: uint32(at >> 32)}
}

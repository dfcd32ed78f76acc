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
	// Only a handle that may write can be flushed.
	dir, err := os.OpenFile(path, os.O_WRONLY|windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	err = dir.Sync()
	for _, unsupported := range []error{errors.ErrUnsupported, windows.ERROR_INVALID_FUNCTION, windows.ERROR_INVALID_PARAMETER, windows.ERROR_INVALID_HANDLE} {
		if errors.Is(err, unsupported) {
			return nil
		}
	}
	return err
}

// Retry calls op again for about two seconds while another process, often a
// virus scanner or an indexer, has the file open.
func Retry(op func() error) error {
	deadline := time.Now().Add(2 * time.Second)
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := op()
		inUse := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED) ||
			errors.Is(err, windows.ERROR_DELETE_PENDING)
		if !inUse || time.Now().After(deadline) {
			return err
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

// Windows cannot lock a directory.
func stagingLock(dir string) *flock.Flock {
	return flock.New(filepath.Join(dir, "@lock"), flock.SetPermissions(0o666))
}

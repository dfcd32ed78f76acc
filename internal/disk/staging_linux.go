package disk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// tryHoldStaging takes [stagingLock] shared, unless a sweep has it. Every save
// comes here, and a bare descriptor needs three system calls where flock.Flock needs five.
func tryHoldStaging(dir string) (release func(), held bool, err error) {
	fd, err := uninterrupted(func() (int, error) { return unix.Open(dir, dirFlags|unix.O_CLOEXEC, 0) })
	if err != nil {
		return nil, false, err
	}
	release = func() { _ = unix.Close(fd) }
	if err = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB); err == nil {
		return release, true, nil
	}
	release()
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, false, nil
	}
	return nil, false, err
}

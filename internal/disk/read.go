package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// ErrNotRegular means that something else stands where a file should.
var ErrNotRegular = errors.New("not a regular file")

// OpenRegular opens a regular file for reading, in a way that lets others
// rename over it. It follows no link, and never waits on a pipe or a device.
func OpenRegular(path string) (*os.File, error) {
	var f *os.File
	err := Retry(func() error {
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return notRegular(info.Mode())
		}
		f, err = openForReading(path)
		return err
	})
	return f, err
}

// ReadFile reads at most limit bytes of the file that [OpenRegular] opens.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, err := OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit))
}

func notRegular(mode fs.FileMode) error {
	return fmt.Errorf("%w but %s", ErrNotRegular, Kind(mode))
}

// Kind names a type of file for a message.
func Kind(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return "a regular file"
	case mode&fs.ModeSymlink != 0:
		return "a symbolic link"
	case mode.IsDir():
		return "a directory"
	case mode&fs.ModeNamedPipe != 0:
		return "a named pipe"
	case mode&fs.ModeSocket != 0:
		return "a socket"
	case mode&fs.ModeDevice != 0:
		return "a device"
	}
	return "a special file"
}

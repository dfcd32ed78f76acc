package offsetstore

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/offsetstore/offsetstore/internal/disk"
)

// replaceFile writes data to a new file in tmpDir, flushes it and renames it over
// path. The rename is durable only once the caller has synced path's directory.
func replaceFile(path, tmpDir string, data []byte) (err error) {
	file, err := os.CreateTemp(tmpDir, "."+filepath.Base(path))
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = disk.Retry(func() error { return os.Remove(file.Name()) })
		}
	}()

	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}

	// Unlike os.Rename, a Root replaces a file that readers have open. The
	// target is never deleted first: a crash would then read as "nothing stored".
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	staged := filepath.Join(filepath.Base(tmpDir), filepath.Base(file.Name()))
	return disk.Retry(func() error { return root.Rename(staged, filepath.Base(path)) })
}

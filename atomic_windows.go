package offsetstore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/offsetstore/offsetstore/internal/disk"
)

// replaceFile writes data to a temporary file, flushes it and renames it over the
// partition's file. The rename is durable only once the caller has synced dir.
func replaceFile(ctx context.Context, dir *disk.TopicDir, partition int32, data []byte) (err error) {
	release, err := dir.HoldStaging(ctx)
	if err != nil {
		return err
	}
	defer release()

	path := dir.File(partition)
	if err := makeReplaceable(path); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir.Staging, "."+filepath.Base(path))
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

	// Unlike os.Rename, a Root on NTFS replaces a file that our readers have open.
	// The target is never deleted first: a crash would then read as "nothing stored".
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	staged := filepath.Join(filepath.Base(dir.Staging), filepath.Base(file.Name()))
	return disk.Retry(func() error { return root.Rename(staged, filepath.Base(path)) })
}

// makeReplaceable deals with the targets for which a rename says "access denied",
// as it does for a file in use, but which no wait would cure.
func makeReplaceable(path string) error {
	switch info, err := os.Lstat(path); {
	case err != nil: // absent, or else the rename will say what is wrong
	case info.IsDir():
		return &fs.PathError{Op: "replace", Path: path, Err: syscall.EISDIR}
	case info.Mode().IsRegular() && info.Mode().Perm()&0o200 == 0:
		// As on Unix, a read-only file is replaced. If this fails, so does the rename.
		_ = os.Chmod(path, 0o666)
	}
	return nil
}

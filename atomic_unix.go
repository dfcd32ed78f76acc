//go:build !windows

package offsetstore

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/google/renameio/v2"
)

// replaceFile writes data to a new file in tmpDir, fsyncs it and renames it over
// path. The rename is durable only once the caller has synced path's directory.
func replaceFile(path, tmpDir string, data []byte) error {
	// Without WithTempDir renameio would stage in $TMPDIR. Its WriteFile would
	// copy the mode of the old file.
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(tmpDir), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // a no-op after the rename

	if _, err := file.Write(data); err != nil {
		return err
	}
	if err = file.CloseAtomicallyReplace(); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("a directory stands in the file's place; move it away: %w", err)
	}
	return err
}

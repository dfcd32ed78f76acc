//go:build !windows

package offsetstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/google/renameio/v2"

	"github.com/offsetstore/offsetstore/internal/disk"
)

// replaceFile writes data to a temporary file, fsyncs it and renames it over the
// partition's file. The rename is durable only once the caller has synced dir.
func replaceFile(ctx context.Context, dir *disk.TopicDir, partition int32, data []byte) error {
	release, err := dir.HoldStaging(ctx)
	if err != nil {
		return err
	}
	defer release()

	// Without WithTempDir renameio would stage in $TMPDIR. Its WriteFile would
	// copy the mode of the old file.
	file, err := renameio.NewPendingFile(dir.File(partition), renameio.WithTempDir(dir.Staging), renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // a no-op after the rename

	if _, err := file.Write(data); err != nil {
		return err
	}
	// The fsync comes before the rename, or a power cut could leave an empty file.
	err = file.CloseAtomicallyReplace() // fsync, close, rename
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("a directory stands in the file's place; move it away: %w", err)
	}
	return err
}

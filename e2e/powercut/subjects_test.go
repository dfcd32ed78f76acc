//go:build linux

package powercut

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/journal"
)

// A subject is a store whose power is cut.
type subject struct {
	name string
	open func(dir string) (offsetstore.Store, error)

	// atomicBatches also requires that no Commit survives in part.
	atomicBatches bool

	// mustShow makes the subject a control: the test fails unless a cut
	// exposes this fault.
	mustShow faultKind
}

var subjects = []subject{
	{name: "FileStore", open: openFileStore},
	{name: "journal", open: openJournal, atomicBatches: true},
	{name: "control-no-dir-sync", open: openControl(replaceWithoutDirSync), mustShow: lost},
	{name: "control-no-file-sync", open: openControl(replaceWithoutFileSync), mustShow: unreadable},
	// FileStore does not promise whole batches, so it proves that check.
	{name: "control-split-batch", open: openFileStore, atomicBatches: true, mustShow: split},
}

func openFileStore(dir string) (offsetstore.Store, error) {
	return offsetstore.NewFileStore(dir)
}

// Each boot starts with room for 15 flushes, so compactions are among the cuts.
func openJournal(dir string) (offsetstore.Store, error) { return journal.Open(dir) }

// A control is a FileStore whose writes leave out one step.
type control struct {
	offsetstore.Store
	dir     string
	replace replaceFunc
}

type replaceFunc func(path, tmpDir string, data []byte) error

func openControl(replace replaceFunc) func(string) (offsetstore.Store, error) {
	return func(dir string) (offsetstore.Store, error) {
		s, err := openFileStore(dir)
		if err != nil {
			return nil, err
		}
		return control{s, dir, replace}, syncDir(filepath.Dir(dir))
	}
}

func (c control) Save(topic string, partition int32, offset int64) error {
	return c.Commit(context.Background(), offsetstore.Position{Topic: topic, Partition: partition, Offset: offset})
}

func (c control) Commit(_ context.Context, positions ...offsetstore.Position) error {
	for _, p := range positions {
		topicDir := filepath.Join(c.dir, p.Topic)
		tmpDir := filepath.Join(topicDir, ".tmp")
		// New topics are synced, so that the missing step is the only fault.
		if _, err := os.Stat(tmpDir); err != nil {
			if err := errors.Join(os.MkdirAll(tmpDir, 0o777), syncDir(c.dir)); err != nil {
				return err
			}
		}
		data := fmt.Appendf(nil, "%d\n", p.Offset)
		if p.Metadata != "" {
			data = fmt.Appendf(data, "metadata=%q\n", p.Metadata)
		}
		if err := c.replace(filepath.Join(topicDir, fmt.Sprintf("%d.offset", p.Partition)), tmpDir, data); err != nil {
			return err
		}
	}
	return nil
}

func replaceWithoutDirSync(path, tmpDir string, data []byte) error {
	return renameio.WriteFile(path, data, 0o666, renameio.WithTempDir(tmpDir))
}

func replaceWithoutFileSync(path, tmpDir string, data []byte) error {
	tmp := filepath.Join(tmpDir, filepath.Base(path))
	if err := os.WriteFile(tmp, data, 0o666); err != nil {
		return err
	}
	if err := os.Rename(tmp, path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

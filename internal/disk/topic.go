package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore/internal/offsetfile"
)

const stagingName = ".tmp"

// TopicDir is the directory of a topic that a store writes to.
type TopicDir struct {
	Staging string // the directory for its temporary files

	tree   *Tree
	topic  string
	path   string
	shared SharedSync

	mu     sync.Mutex
	synced time.Time // the store directory's modification time when it was last synced for this topic
	swept  bool
}

// MakeTopicDir returns the topic's directory, which durably exists, and checks that
// the store may still write. It looks afresh each time, since people remove directories.
func (t *Tree) MakeTopicDir(ctx context.Context, topic string) (*TopicDir, error) {
	if err := t.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer t.slots.Release(1)
	d := t.topicDir(topic)
	d.mu.Lock()
	defer d.mu.Unlock()

	if !d.isIntact() {
		if err := d.create(); err != nil {
			return nil, err
		}
	}
	parent, err := t.dir.Held()
	if err != nil || !os.SameFile(parent, t.opened) {
		// A directory that has gone took its lock with it, and is the cause to name.
		if err := cmp.Or(t.dir.Present(), err); err != nil {
			return nil, err
		}
	}
	// Also if the directory was there: whoever made it, or has made it anew since
	// the last save, may not have synced it.
	if !parent.ModTime().Equal(d.synced) {
		if err := SyncDir(t.dir.Path); err != nil {
			return nil, err
		}
		d.synced = parent.ModTime()
	}
	d.swept = d.swept || SweepStaging(d.Staging, offsetfile.IsTemp)
	return d, nil
}

// isIntact reports whether what an earlier save used is still in place. It changes
// nothing, so it need not ask first whether the store's directory is still ours.
func (d *TopicDir) isIntact() bool {
	if d.synced.IsZero() {
		return false
	}
	hasTopic, _ := isDir(d.path)
	hasStaging, _ := isDir(d.Staging)
	return hasTopic && hasStaging && d.tree.checkCase(d.topic) == nil
}

// create makes what is missing, or says what stands in the way.
func (d *TopicDir) create() error {
	exists, err := d.tree.findTopic(d.topic)
	if err == nil && !exists {
		d.synced = time.Time{}
		if err = mkdir(d.path); err == nil {
			_, err = d.tree.findTopic(d.topic) // another spelling may have won the race
		}
	}
	if err != nil {
		return err
	}
	if exists, err := isDir(d.Staging); exists || err != nil {
		return err
	}
	return mkdir(d.Staging)
}

func (t *Tree) topicDir(topic string) *TopicDir {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.written[topic] == nil {
		path := filepath.Join(t.dir.Path, topic)
		t.written[topic] = &TopicDir{tree: t, topic: topic, path: path, Staging: filepath.Join(path, stagingName)}
	}
	return t.written[topic]
}

func mkdir(path string) error {
	if err := os.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// File returns the path of a partition's file.
func (d *TopicDir) File(partition int32) string {
	return filepath.Join(d.path, offsetfile.Name(partition))
}

// HoldStaging waits until the caller may open files, and keeps sweeps away from its
// temporary file until release is called.
func (d *TopicDir) HoldStaging(ctx context.Context) (release func(), err error) {
	if err := d.tree.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	unlock, err := HoldStaging(ctx, d.Staging)
	if err != nil {
		d.tree.slots.Release(1)
		return nil, err
	}
	return func() {
		unlock()
		d.tree.slots.Release(1)
	}, nil
}

// Sync makes the renames that came before it durable. Concurrent callers share one
// fsync, so none of them can cancel it.
func (d *TopicDir) Sync() error {
	err := d.shared.Do(func() error {
		if err := d.tree.slots.Acquire(context.Background(), 1); err != nil {
			return err
		}
		defer d.tree.slots.Release(1)
		return SyncDir(d.path)
	})
	if err != nil {
		return fmt.Errorf("the new offset is in place but may not survive a power cut; save it again: %w", err)
	}
	return nil
}

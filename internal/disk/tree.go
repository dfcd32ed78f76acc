package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/offsetfile"
	"github.com/offsetstore/offsetstore/internal/option"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// MaxParallel is how many file operations one [Tree] runs at once. Each has at
// most three files open, so a store fits well under a limit of 256.
const MaxParallel = 32

// Tree is a FileStore's directory: a directory for each topic, and in it a file for
// each partition. Its methods take only valid topics and partitions.
type Tree struct {
	dir    *Dir
	opened fs.FileInfo // dir's identity

	// slots bounds the operations of all callers together. One that holds a slot
	// never waits for another.
	slots *semaphore.Weighted

	mu      sync.Mutex
	written map[string]*TopicDir
}

// OpenTree is [OpenStore] for a FileStore. A writer also removes what crashed
// writers left.
func OpenTree(path string, set option.Set) (*Tree, error) {
	dir, err := OpenStore(path, Files, set)
	if err != nil {
		return nil, err
	}
	opened, err := dir.root.Stat(".")
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	t := &Tree{dir: dir, opened: opened, slots: semaphore.NewWeighted(MaxParallel), written: map[string]*TopicDir{}}
	if !set.ReadOnly {
		t.sweep()
	}
	return t, nil
}

// Path returns the store's directory.
func (t *Tree) Path() string { return t.dir.Path }

// Dir returns the open directory.
func (t *Tree) Dir() *Dir { return t.dir }

// File returns the path of a partition's file.
func (t *Tree) File(topic string, partition int32) string {
	return filepath.Join(t.dir.Path, topic, offsetfile.Name(partition))
}

// Close releases the directory and its locks.
func (t *Tree) Close() error {
	t.releaseHolds()
	return t.dir.Close()
}

// readLimit is enough to tell that a file is too large.
const readLimit = offsetfile.MaxSize + 1

// Read returns the content of a partition's file. Only true absence is neither
// found nor an error. For a consumer it first locks the partition; see [Tree.Hold].
func (t *Tree) Read(ctx context.Context, topic string, partition int32) (data []byte, found bool, err error) {
	if err := t.Hold(ctx, core.Key{Topic: topic, Partition: partition}); err != nil {
		return nil, false, err
	}
	if err := t.slots.Acquire(ctx, 1); err != nil {
		return nil, false, err
	}
	defer t.slots.Release(1)

	exists, err := t.findTopic(topic)
	if err != nil {
		return nil, false, err
	}
	if exists {
		data, err = ReadFile(t.File(topic, partition), readLimit)
		if !errors.Is(err, fs.ErrNotExist) {
			return data, err == nil, corruptIfNotRegular(err)
		}
	}
	return nil, false, t.dir.Present()
}

// ReadAll gives visit the content of every offset file, which it must not keep, or
// the reason why that cannot be read. It returns what kept it from finding them all.
func (t *Tree) ReadAll(ctx context.Context, visit func(topic string, partition int32, data []byte, err error)) error {
	if err := t.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.slots.Release(1)

	topics, err := t.topicNames()
	errs := []error{err}
	buf := make([]byte, readLimit)
	for _, topic := range topics {
		dir, entries, err := listDir(filepath.Join(t.dir.Path, topic))
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		for _, entry := range entries {
			if ctx.Err() != nil {
				break
			}
			partition, ok := offsetfile.Partition(entry.Name())
			if !ok {
				continue
			}
			data, err := readEntry(dir, entry, buf)
			if !errors.Is(err, fs.ErrNotExist) {
				visit(topic, partition, data, corruptIfNotRegular(err))
			}
		}
		_ = dir.Close()
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return cmp.Or(t.dir.Present(), errors.Join(errs...))
}

// listDir is [os.ReadDir], and leaves the directory open for [readEntry].
func listDir(path string) (*os.File, []fs.DirEntry, error) {
	dir, err := openDir(path)
	if err != nil {
		return nil, nil, err
	}
	entries, err := dir.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return dir, entries, err
}

func corruptIfNotRegular(err error) error {
	if errors.Is(err, ErrNotRegular) {
		return fmt.Errorf("%w: %w; move it away and save the right offset", core.ErrCorrupt, err)
	}
	return err
}

// Remove removes a partition's file durably. An absent one is no error.
func (t *Tree) Remove(ctx context.Context, topic string, partition int32) error {
	if err := t.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.slots.Release(1)

	exists, err := t.findTopic(topic)
	if err != nil {
		return err
	}
	if _, err := t.dir.Held(); err != nil {
		return err
	}
	// Absence is synced too: whoever removed the file may not have.
	if !exists {
		return SyncDir(t.dir.Path)
	}
	path := t.File(topic, partition)
	if err := Retry(func() error { return os.Remove(path) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// findTopic reports whether the topic has a directory of its own.
func (t *Tree) findTopic(name string) (bool, error) {
	if err := CheckName(name); err != nil {
		return false, fmt.Errorf("%w: %w", core.ErrInvalid, err)
	}
	if err := t.dir.Present(); err != nil {
		return false, err
	}
	if exists, err := isDir(filepath.Join(t.dir.Path, name)); !exists {
		return false, err
	}
	err := t.checkCase(name)
	return err == nil, err
}

// checkCase refuses a topic that reaches another topic's directory because the
// file system ignores case.
func (t *Tree) checkCase(name string) error {
	other := strings.ToUpper(name)
	if other == name {
		other = strings.ToLower(name)
	}
	if _, err := os.Lstat(filepath.Join(t.dir.Path, other)); other == name || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	names, err := t.topicNames()
	if err != nil || slices.Contains(names, name) {
		return err
	}
	if i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) }); i >= 0 {
		other = names[i]
	}
	return fmt.Errorf("%w: this file system cannot tell topic %q from %q; keep them in separate stores", core.ErrInvalid, name, other)
}

func (t *Tree) topicNames() ([]string, error) {
	entries, err := os.ReadDir(t.dir.Path)
	var names []string
	for _, e := range entries {
		if e.IsDir() && valid.Topic(e.Name()) == nil && CheckName(e.Name()) == nil {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// sweep removes what crashed writers left. A topic that is busy now is swept
// by a later save.
func (t *Tree) sweep() {
	names, _ := t.topicNames()
	for _, name := range names {
		tmp := filepath.Join(t.dir.Path, name, stagingName)
		if exists, _ := isDir(tmp); exists {
			SweepStaging(tmp, offsetfile.IsTemp)
		}
	}
}

// isDir tells a directory from nothing at all, and refuses the rest. That
// includes links, through which a topic could reach outside the store.
func isDir(path string) (bool, error) {
	switch info, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !info.IsDir():
		return false, fmt.Errorf("%s is not a directory but %s; move it away", path, Kind(info.Mode()))
	}
	return true, nil
}

package offsetstore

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
	"time"

	"github.com/offsetstore/offsetstore/internal/disk"
	"github.com/offsetstore/offsetstore/internal/offsetfile"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// This file finds, creates and lists a FileStore's topic directories.

const tmpName = ".tmp"

// topicDir is what a store remembers about a topic that it writes to.
type topicDir struct {
	sync disk.SharedSync

	mu     sync.Mutex
	synced time.Time // the store directory's modification time when it was last synced for this topic
	swept  bool
}

// readyTopic is a topic's directory as one Commit uses it.
type readyTopic struct {
	tmp      string
	err      error        // why it cannot be written to
	syncOnce func() error // to be called only after all the batch's renames
}

// prepare makes the directories of a batch ready for writing.
func (s *FileStore) prepare(ctx context.Context, positions []Position) map[string]*readyTopic {
	ready := map[string]*readyTopic{}
	var names []string
	for _, p := range positions {
		if ready[p.Topic] == nil {
			ready[p.Topic] = &readyTopic{tmp: filepath.Join(s.dir.Path, p.Topic, tmpName)}
			names = append(names, p.Topic)
		}
	}
	inParallel(len(names), func(i int) {
		r, t := ready[names[i]], s.topic(names[i])
		r.err = s.slots.do(ctx, func() error { return s.makeTopic(names[i], t, r.tmp) })
		r.syncOnce = sync.OnceValue(func() error {
			// Not cancelled with ctx: other callers share the result.
			err := t.sync.Do(func() error {
				return s.slots.do(context.Background(), func() error { return disk.SyncDir(filepath.Dir(r.tmp)) })
			})
			if err != nil {
				return fmt.Errorf("the new offset is in place but may not survive a power cut; save it again: %w", err)
			}
			return nil
		})
	})
	return ready
}

func (s *FileStore) topic(name string) *topicDir {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[name] == nil {
		s.topics[name] = &topicDir{}
	}
	return s.topics[name]
}

// makeTopic looks afresh on every save, since people remove directories.
func (s *FileStore) makeTopic(name string, t *topicDir, tmp string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	exists, err := s.findTopic(name)
	if err == nil && !exists {
		t.synced = time.Time{}
		if err = mkdir(filepath.Dir(tmp)); err == nil {
			_, err = s.findTopic(name) // another spelling may have won the race
		}
	}
	if err != nil {
		return err
	}
	if exists, err = isDir(tmp); err == nil && !exists {
		err = mkdir(tmp)
	}
	if err != nil {
		return err
	}
	parent, err := s.dir.Held()
	if err != nil {
		return err
	}
	// Also if the directory was there: whoever made it, or has made it anew since
	// the last save, may not have synced it.
	if !parent.ModTime().Equal(t.synced) {
		if err := disk.SyncDir(s.dir.Path); err != nil {
			return err
		}
		t.synced = parent.ModTime()
	}
	t.swept = t.swept || disk.SweepStaging(tmp, offsetfile.IsTemp)
	return nil
}

func mkdir(path string) error {
	if err := os.Mkdir(path, 0o777); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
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
		return false, fmt.Errorf("%s is not a directory but %s; move it away", path, disk.Kind(info.Mode()))
	}
	return true, nil
}

// findTopic reports whether the topic has a directory of its own.
func (s *FileStore) findTopic(name string) (bool, error) {
	if err := disk.CheckName(name); err != nil {
		return false, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if err := s.dir.Present(); err != nil {
		return false, err
	}
	if exists, err := isDir(filepath.Join(s.dir.Path, name)); !exists {
		return false, err
	}
	err := s.checkCase(name)
	return err == nil, err
}

// checkCase refuses a topic that reaches another topic's directory because the
// file system ignores case.
func (s *FileStore) checkCase(name string) error {
	other := strings.ToUpper(name)
	if other == name {
		other = strings.ToLower(name)
	}
	if _, err := os.Lstat(filepath.Join(s.dir.Path, other)); other == name || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	names, err := s.topicNames()
	if err != nil || slices.Contains(names, name) {
		return err
	}
	if i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) }); i >= 0 {
		other = names[i]
	}
	return fmt.Errorf("%w: this file system cannot tell topic %q from %q; keep them in separate stores", ErrInvalid, name, other)
}

func (s *FileStore) topicNames() ([]string, error) {
	entries, err := os.ReadDir(s.dir.Path)
	var names []string
	for _, e := range entries {
		if e.IsDir() && valid.Topic(e.Name()) == nil && disk.CheckName(e.Name()) == nil {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// walk visits every offset file, and returns what kept it from finding them all.
func (s *FileStore) walk(ctx context.Context, visit func(topic string, partition int32)) error {
	names, err := s.topicNames()
	errs := []error{err}
	for _, topic := range names {
		entries, err := os.ReadDir(filepath.Join(s.dir.Path, topic))
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		for _, e := range entries {
			if err := ctx.Err(); err != nil {
				return err
			}
			if partition, ok := offsetfile.Partition(e.Name()); ok {
				visit(topic, partition)
			}
		}
	}
	return cmp.Or(s.dir.Present(), errors.Join(errs...))
}

// sweep removes what crashed writers left. A topic that is busy now is swept
// by a later save.
func (s *FileStore) sweep() {
	names, _ := s.topicNames()
	for _, name := range names {
		tmp := filepath.Join(s.dir.Path, name, tmpName)
		if exists, _ := isDir(tmp); exists {
			disk.SweepStaging(tmp, offsetfile.IsTemp)
		}
	}
}

package disk

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore/internal/core"
)

// consumersFile is empty. A consumer locks one byte of it for each of its partitions, so
// thousands cost one open file, and the system frees them when the process dies.
const consumersFile = "@consumers"

// consumerLocks is this process's locks in one directory. All its Trees share them, since
// on macOS and BSD such a lock is the process's, and ends when any of its handles is closed.
type consumerLocks struct {
	dir  fs.FileInfo
	file *os.File
	held map[core.Key]holder
}

type holder struct {
	hold *core.Hold
	tree *Tree
}

var lockedDirs struct {
	sync.Mutex
	all []*consumerLocks
}

// Hold keeps other consumers of the directory out of a partition, in any process, if ctx
// has a [core.Hold]. That lasts until the Hold is released or the Tree is closed.
func (t *Tree) Hold(ctx context.Context, key core.Key) error {
	h := holder{core.HoldIn(ctx), t}
	if h.hold == nil || t.dir.lock == nil {
		return nil
	}
	locks, err := h.lock(key)
	if err == nil {
		h.hold.Add(func() {
			lockedDirs.Lock()
			defer lockedDirs.Unlock()
			if locks.held[key] == h {
				locks.unlock(key)
			}
		})
	}
	return err
}

func (h holder) lock(key core.Key) (*consumerLocks, error) {
	lockedDirs.Lock()
	defer lockedDirs.Unlock()
	locks, err := h.tree.consumerLocks()
	if err != nil {
		return nil, err
	}
	defer locks.closeIfUnused()
	if other, taken := locks.held[key]; taken && other.hold != h.hold {
		return nil, core.ErrHeld
	} else if taken {
		return locks, nil
	}
	switch free, err := lockByte(locks.file, byteOf(key)); {
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", locks.file.Name(), err)
	case !free:
		return nil, core.ErrHeld
	}
	locks.held[key] = h
	return locks, nil
}

// byteOf puts a topic's partitions side by side, which the kernel keeps as one lock.
func byteOf(key core.Key) int64 {
	sum := sha256.Sum256([]byte(key.Topic))
	return int64(binary.BigEndian.Uint64(sum[:])>>2) + int64(key.Partition)
}

func (t *Tree) releaseHolds() {
	lockedDirs.Lock()
	defer lockedDirs.Unlock()
	for _, locks := range slices.Clone(lockedDirs.all) {
		for key, h := range locks.held {
			if h.tree == t {
				locks.unlock(key)
			}
		}
	}
}

// The functions below need lockedDirs' lock.

func (t *Tree) consumerLocks() (*consumerLocks, error) {
	if i := slices.IndexFunc(lockedDirs.all, func(l *consumerLocks) bool { return os.SameFile(l.dir, t.opened) }); i >= 0 {
		return lockedDirs.all[i], nil
	}
	if err := t.dir.Present(); err != nil {
		return nil, err
	}
	file, err := t.dir.root.OpenFile(consumersFile, os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", filepath.Join(t.dir.Path, consumersFile), err)
	}
	locks := &consumerLocks{t.opened, file, map[core.Key]holder{}}
	lockedDirs.all = append(lockedDirs.all, locks)
	return locks, nil
}

func (l *consumerLocks) unlock(key core.Key) {
	_ = unlockByte(l.file, byteOf(key)) // at worst it lasts until the file is closed
	delete(l.held, key)
	l.closeIfUnused()
}

func (l *consumerLocks) closeIfUnused() {
	if len(l.held) == 0 {
		_ = l.file.Close() // nothing was written
		lockedDirs.all = slices.DeleteFunc(lockedDirs.all, func(other *consumerLocks) bool { return other == l })
	}
}

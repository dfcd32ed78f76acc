package offsetstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/disk"
	"github.com/offsetstore/offsetstore/internal/offsetfile"
	"github.com/offsetstore/offsetstore/internal/option"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// FileStore is a [Store] that keeps each position as text in
// <dir>/<topic>/<partition>.offset. Goroutines and processes of one machine may
// share a directory; of two saves to one partition, the later wins.
type FileStore struct {
	dir      *disk.Dir
	readOnly bool
	slots    slots

	use    sync.RWMutex // shared by operations, so that Close waits for them
	closed bool

	mu     sync.Mutex
	topics map[string]*topicDir // those written to
}

var _ Store = (*FileStore)(nil)

// NewFileStore opens the store in dir, and creates dir if it is missing.
func NewFileStore(dir string, opts ...Option) (*FileStore, error) {
	set, err := option.Apply(dir, opts)
	s := &FileStore{readOnly: set.ReadOnly, slots: newSlots(), topics: map[string]*topicDir{}}
	if err == nil {
		s.dir, err = disk.OpenStore(dir, disk.Files, set)
	}
	if err != nil {
		return nil, fmt.Errorf("offsetstore: open %s: %w", dir, err)
	}
	if !s.readOnly {
		s.sweep()
	}
	return s, nil
}

// Load returns the next offset to read, or nil, nil when the partition has no
// file. A file that cannot be understood is [ErrCorrupt].
func (s *FileStore) Load(topic string, partition int32) (*int64, error) {
	return offsetOf(s.Get(context.Background(), topic, partition))
}

// Save stores the next offset to read, and returns once it would survive a
// power cut. After an error the file holds the old offset or the new one.
func (s *FileStore) Save(topic string, partition int32, offset int64) error {
	return s.Commit(context.Background(), Position{Topic: topic, Partition: partition, Offset: offset})
}

// Commit saves the positions in parallel. Each is all-or-nothing, and the batch
// is not: the error names the partitions that failed, and the others are stored.
func (s *FileStore) Commit(ctx context.Context, positions ...Position) error {
	s.use.RLock()
	defer s.use.RUnlock()
	fail := func(p Position, err error) error { return s.fail("save", p.Topic, p.Partition, err) }
	if err := checkBatch(positions, s.canWrite(ctx), fail); err != nil {
		return err
	}
	positions = core.LastWins(positions)
	topics := s.prepare(ctx, positions)
	for _, p := range positions {
		// Whether the file system can hold a name shows only now.
		if err := topics[p.Topic].err; errors.Is(err, ErrInvalid) {
			return fail(p, err)
		}
	}

	// Write each value under .tmp, fsync it, and rename it over the offset file.
	errs := make([]error, len(positions))
	inParallel(len(positions), func(i int) {
		p, topic := positions[i], topics[positions[i].Topic]
		if errs[i] = topic.err; errs[i] != nil {
			return
		}
		errs[i] = s.slots.do(ctx, func() error {
			release, err := disk.HoldStaging(ctx, topic.tmp)
			if err != nil {
				return err
			}
			defer release()
			value := offsetfile.Value{Offset: p.Offset, TopicID: p.TopicID, Metadata: p.Metadata}
			return replaceFile(s.path(p.Topic, p.Partition), topic.tmp, offsetfile.Encode(value))
		})
	})

	// Then fsync each directory, or a power cut could undo the renames.
	inParallel(len(positions), func(i int) {
		if errs[i] == nil {
			errs[i] = topics[positions[i].Topic].syncOnce()
		}
		if errs[i] != nil {
			errs[i] = fail(positions[i], errs[i])
		}
	})
	return core.Join(errs)
}

// Get is [FileStore.Load] with the topic ID and the metadata.
func (s *FileStore) Get(ctx context.Context, topic string, partition int32) (stored *Position, err error) {
	s.use.RLock()
	defer s.use.RUnlock()
	if err = cmp.Or(s.canRead(ctx), valid.Key(topic, partition)); err == nil {
		err = s.slots.do(ctx, func() error {
			exists, err := s.findTopic(topic)
			if exists {
				stored, err = s.read(topic, partition)
			}
			if stored == nil && err == nil {
				return s.dir.Present() // only true absence is nil
			}
			return err
		})
	}
	return stored, s.fail("load", topic, partition, err)
}

func (s *FileStore) read(topic string, partition int32) (*Position, error) {
	data, err := disk.ReadFile(s.path(topic, partition), offsetfile.MaxSize+1)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, disk.ErrNotRegular):
		return nil, fmt.Errorf("%w: %w; move it away and save the right offset", ErrCorrupt, err)
	case err != nil:
		return nil, err
	}
	p, err := ParseOffsetFile(data)
	if err != nil {
		return nil, fmt.Errorf("%w: %w; save the right offset over it, or delete it to start afresh", ErrCorrupt, err)
	}
	p.Topic, p.Partition = topic, partition
	return &p, nil
}

// ParseOffsetFile reads the content of one offset file, as a [FileStore] does. The
// topic and the partition are left empty, since only the file's path has them.
func ParseOffsetFile(data []byte) (Position, error) {
	v, err := offsetfile.Decode(data)
	return Position{Offset: v.Offset, TopicID: v.TopicID, Metadata: v.Metadata}, err
}

// List returns every readable position, and the joined errors of the others. It
// passes over whatever in the directory is not an offset file of a topic.
func (s *FileStore) List(ctx context.Context) (positions []Position, err error) {
	s.use.RLock()
	defer s.use.RUnlock()
	var errs []error
	if err = s.canRead(ctx); err == nil {
		err = s.slots.do(ctx, func() error {
			return s.walk(ctx, func(topic string, partition int32) {
				if p, err := s.read(topic, partition); err != nil {
					errs = append(errs, s.fail("list", topic, partition, err))
				} else if p != nil {
					positions = append(positions, *p)
				}
			})
		})
	}
	if err != nil {
		errs = append(errs, fmt.Errorf("offsetstore: list %s: %w", s.dir.Path, err))
	}
	core.Sort(positions)
	return positions, core.Join(errs)
}

// Delete removes the partition's file durably, also a corrupt one.
func (s *FileStore) Delete(ctx context.Context, topic string, partition int32) (err error) {
	s.use.RLock()
	defer s.use.RUnlock()
	if err = cmp.Or(s.canWrite(ctx), valid.Key(topic, partition)); err == nil {
		err = s.slots.do(ctx, func() error {
			exists, err := s.findTopic(topic)
			if err == nil {
				_, err = s.dir.Held()
			}
			if err != nil {
				return err
			}
			// Absence is synced too: whoever removed the file may not have.
			if !exists {
				return disk.SyncDir(s.dir.Path)
			}
			path := s.path(topic, partition)
			if err := disk.Retry(func() error { return os.Remove(path) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return disk.SyncDir(filepath.Dir(path))
		})
	}
	return s.fail("delete", topic, partition, err)
}

// Close waits for the operations in progress and releases the directory. No
// saved offset depends on it.
func (s *FileStore) Close() error {
	s.use.Lock()
	defer s.use.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.dir.Close()
}

func (s *FileStore) canRead(ctx context.Context) error { return usable(ctx, s.closed) }

func (s *FileStore) canWrite(ctx context.Context) error {
	if s.readOnly && !s.closed {
		return ErrReadOnly
	}
	return s.canRead(ctx)
}

func (s *FileStore) path(topic string, partition int32) string {
	return filepath.Join(s.dir.Path, topic, offsetfile.Name(partition))
}

// fail is newError with the path of the partition's file, if it can have one.
func (s *FileStore) fail(op, topic string, partition int32, err error) error {
	if err == nil || valid.Key(topic, partition) != nil {
		return newError(op, topic, partition, err)
	}
	return &Error{Op: op, Topic: topic, Partition: partition, Path: s.path(topic, partition), Err: err}
}

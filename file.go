package offsetstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/disk"
	"github.com/offsetstore/offsetstore/internal/offsetfile"
	"github.com/offsetstore/offsetstore/internal/option"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// FileStore is a [Store] that keeps each position as text in
// <dir>/<topic>/<partition>.offset. Goroutines and processes of one machine may
// share a directory; of two saves to one partition, the later wins. A partition has
// only one consumer, though: package checkpoint gives a second one [ErrLocked].
type FileStore struct {
	tree     *disk.Tree
	readOnly bool

	use    sync.RWMutex // shared by operations, so that Close waits for them
	closed bool
}

var _ Store = (*FileStore)(nil)

// NewFileStore opens the store in dir, and creates dir if it is missing.
func NewFileStore(dir string, opts ...Option) (*FileStore, error) {
	set, err := option.Apply(dir, opts)
	s := &FileStore{readOnly: set.ReadOnly}
	if err == nil {
		s.tree, err = disk.OpenTree(dir, set)
	}
	if err != nil {
		return nil, fmt.Errorf("offsetstore: open %s: %w", dir, err)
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
	p := Position{Topic: topic, Partition: partition, Offset: offset}
	return s.failSave(p, s.save(context.Background(), p))
}

func (s *FileStore) save(ctx context.Context, p Position) error {
	s.use.RLock()
	defer s.use.RUnlock()

	// Validate, before a name can reach the file system.
	if err := cmp.Or(s.canWrite(ctx), p.Validate()); err != nil {
		return err
	}
	dir, err := s.tree.MakeTopicDir(ctx, p.Topic)
	if err != nil {
		return err
	}
	// Write a temporary file, sync it, and rename it over the offset file.
	if err := replaceFile(ctx, dir, p.Partition, encode(p)); err != nil {
		return err
	}
	// Sync the directory, or a power cut could undo the rename.
	return dir.Sync()
}

// Commit saves the positions in parallel. Each is all-or-nothing, and the batch
// is not: the error names the partitions that failed, and the others are stored.
func (s *FileStore) Commit(ctx context.Context, positions ...Position) error {
	if len(positions) == 1 {
		return s.failSave(positions[0], s.save(ctx, positions[0]))
	}
	return s.saveBatch(ctx, positions)
}

// saveBatch takes the steps of save, each for the whole batch before the next, so
// that one sync of a directory covers all the renames in it.
func (s *FileStore) saveBatch(ctx context.Context, batch []Position) error {
	s.use.RLock()
	defer s.use.RUnlock()

	if err := checkBatch(batch, s.canWrite(ctx), s.failSave); err != nil {
		return err
	}
	batch = core.LastWins(batch)
	topics, topicOf := indexTopics(batch)

	dirs := make([]*disk.TopicDir, len(topics))
	dirErrs := inParallel(len(topics), func(t int) (err error) {
		dirs[t], err = s.tree.MakeTopicDir(ctx, topics[t])
		return err
	})
	for i, p := range batch {
		// Whether the file system can hold a name shows only now.
		if err := dirErrs[topicOf[i]]; errors.Is(err, ErrInvalid) {
			return s.failSave(p, err)
		}
	}

	renamedIn := make([]atomic.Bool, len(topics))
	errs := inParallel(len(batch), func(i int) error {
		p, t := batch[i], topicOf[i]
		if dirErrs[t] != nil {
			return dirErrs[t]
		}
		if err := replaceFile(ctx, dirs[t], p.Partition, encode(p)); err != nil {
			return err
		}
		renamedIn[t].Store(true)
		return nil
	})

	syncErrs := inParallel(len(topics), func(t int) error {
		if !renamedIn[t].Load() {
			return nil
		}
		return dirs[t].Sync()
	})
	for i, p := range batch {
		errs[i] = s.failSave(p, cmp.Or(errs[i], syncErrs[topicOf[i]]))
	}
	return core.Join(errs)
}

// Get is [FileStore.Load] with all that is kept beside the offset.
func (s *FileStore) Get(ctx context.Context, topic string, partition int32) (*Position, error) {
	s.use.RLock()
	defer s.use.RUnlock()
	if err := cmp.Or(s.canRead(ctx), valid.Key(topic, partition)); err != nil {
		return nil, s.fail("load", topic, partition, err)
	}
	data, found, err := s.tree.Read(ctx, topic, partition)
	if err != nil || !found {
		return nil, s.fail("load", topic, partition, err)
	}
	p, err := decode(topic, partition, data)
	if err != nil {
		return nil, s.fail("load", topic, partition, err)
	}
	return &p, nil
}

// List returns every readable position, and the joined errors of the others. It
// passes over whatever in the directory is not an offset file of a topic.
func (s *FileStore) List(ctx context.Context) (positions []Position, err error) {
	s.use.RLock()
	defer s.use.RUnlock()
	var errs []error
	visit := func(topic string, partition int32, data []byte, err error) {
		var p Position
		if err == nil {
			p, err = decode(topic, partition, data)
		}
		if err != nil {
			errs = append(errs, s.fail("list", topic, partition, err))
			return
		}
		positions = append(positions, p)
	}
	if err = s.canRead(ctx); err == nil {
		err = s.tree.ReadAll(ctx, visit)
	}
	if err != nil {
		errs = append(errs, fmt.Errorf("offsetstore: list %s: %w", s.tree.Path(), err))
	}
	core.Sort(positions)
	return positions, core.Join(errs)
}

// Delete removes the partition's file durably, also a corrupt one.
func (s *FileStore) Delete(ctx context.Context, topic string, partition int32) error {
	s.use.RLock()
	defer s.use.RUnlock()
	err := cmp.Or(s.canWrite(ctx), valid.Key(topic, partition))
	if err == nil {
		err = s.tree.Remove(ctx, topic, partition)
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
	return s.tree.Close()
}

// ParseOffsetFile reads the content of one offset file, as a [FileStore] does. The
// topic and the partition are left empty, since only the file's path has them.
func ParseOffsetFile(data []byte) (Position, error) {
	v, err := offsetfile.Decode(data)
	return Position{Offset: v.Offset, TopicID: v.TopicID, Metadata: v.Metadata, Epoch: v.Epoch, Progress: v.Progress}, err
}

func decode(topic string, partition int32, data []byte) (Position, error) {
	p, err := ParseOffsetFile(data)
	if err != nil {
		return Position{}, fmt.Errorf("%w: %w; save the right offset over it, or delete it to start afresh", ErrCorrupt, err)
	}
	p.Topic, p.Partition = topic, partition
	return p, nil
}

func encode(p Position) []byte {
	return offsetfile.Encode(offsetfile.Value{Offset: p.Offset, TopicID: p.TopicID, Metadata: p.Metadata, Epoch: p.Epoch, Progress: p.Progress})
}

func (s *FileStore) canRead(ctx context.Context) error { return usable(ctx, s.closed) }

func (s *FileStore) canWrite(ctx context.Context) error {
	if s.readOnly && !s.closed {
		return ErrReadOnly
	}
	return s.canRead(ctx)
}

// fail is newError with the path of the partition's file, if it can have one.
func (s *FileStore) fail(op, topic string, partition int32, err error) error {
	if err == nil || valid.Key(topic, partition) != nil {
		return newError(op, topic, partition, err)
	}
	return core.Wrap[Error](op, topic, partition, s.tree.File(topic, partition), err)
}

func (s *FileStore) failSave(p Position, err error) error {
	return s.fail("save", p.Topic, p.Partition, err)
}

// indexTopics returns each topic of the batch once, and for each position the
// index of its topic among them.
func indexTopics(batch []Position) (topics []string, topicOf []int) {
	index := map[string]int{}
	for _, p := range batch {
		if _, seen := index[p.Topic]; !seen {
			index[p.Topic] = len(topics)
			topics = append(topics, p.Topic)
		}
		topicOf = append(topicOf, index[p.Topic])
	}
	return topics, topicOf
}

// inParallel returns the errors of step(0) to step(n-1). One failure stops no other step.
func inParallel(n int, step func(i int) error) []error {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(disk.MaxParallel)
	for i := range n {
		group.Go(func() error {
			errs[i] = step(i)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return errs
}

package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/disk"
	"github.com/offsetstore/offsetstore/internal/option"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Store is an open journal. A writer's reads come from memory and see only what
// is durable. A read-only store's come from the file, and may also see the one
// flush that is in flight.
type Store struct {
	vol      volume
	dir      *disk.Dir // vol's, for the history
	log      *log      // nil when read-only
	follower *follower // nil when writing
	closed   atomic.Bool
	closing  sync.RWMutex // shared by the history's operations

	mu    sync.RWMutex // guards state and follower
	state state

	flushing sync.Mutex // guards log and crowded; taken before queue
	crowded  bool       // the last flush was shared
	leaders  sync.WaitGroup

	queue  sync.Mutex
	next   *group
	spare  []byte
	failed error
}

var _ offsetstore.Store = (*Store)(nil)

// Open opens the journal in dir, and creates both if they are missing. A second
// writer fails with [offsetstore.ErrLocked]; with [offsetstore.ReadOnly] it
// opens beside one. A damaged journal is [offsetstore.ErrCorrupt], and a
// directory of a FileStore is [offsetstore.ErrInvalid].
func Open(dir string, opts ...offsetstore.Option) (*Store, error) {
	set, err := option.Apply(dir, opts)
	vol := &osVolume{}
	if err == nil {
		vol.dir, err = disk.OpenStore(dir, disk.Journal, set)
	}
	var s *Store
	if err == nil {
		s, err = open(vol, set.ReadOnly, defaults)
	}
	if err != nil {
		return nil, fmt.Errorf("offsetstore: open journal %s: %w", dir, err)
	}
	s.dir = vol.dir
	return s, nil
}

// open closes vol if it fails.
func open(vol volume, readOnly bool, g geometry) (s *Store, err error) {
	s = &Store{vol: vol}
	if readOnly {
		s.follower = &follower{vol: vol}
		err = s.follower.refresh(context.Background())
	} else {
		s.log = &log{vol: vol, geometry: g}
		if s.state, err = s.log.recover(); err != nil {
			_ = s.log.release()
		}
	}
	if err != nil {
		return nil, errors.Join(explain(vol, err), vol.close())
	}
	return s, nil
}

// explain turns damage into ErrCorrupt, with the file and the way out.
func explain(vol volume, err error) error {
	switch {
	case errors.As(err, new(*damage)):
		return fmt.Errorf("%w: %s, %w; journal.Salvage recovers what is readable", offsetstore.ErrCorrupt, vol.path(fileName), err)
	case errors.Is(err, disk.ErrNotRegular):
		return fmt.Errorf("%w: %s is %w; move it away", offsetstore.ErrCorrupt, vol.path(fileName), err)
	}
	return err
}

// Load implements [offsetstore.OffsetStore]. On a writer it makes no system call.
func (s *Store) Load(topic string, partition int32) (*int64, error) {
	e, err := s.get(context.Background(), topic, partition)
	if e.extra == nil {
		return nil, err
	}
	offset := e.offset
	return &offset, nil
}

// Get implements [offsetstore.Store].
func (s *Store) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	// The journal's own lock keeps other processes out.
	if err := core.HoldInProcess(ctx, s, core.Key{Topic: topic, Partition: partition}); err != nil {
		return nil, s.fail("load", topic, partition, err)
	}
	e, err := s.get(ctx, topic, partition)
	if e.extra == nil {
		return nil, err
	}
	p := e.position(topic, partition)
	return &p, nil
}

func (s *Store) get(ctx context.Context, topic string, partition int32) (e entry, err error) {
	if err = valid.Key(topic, partition); err == nil {
		err = s.read(ctx, func(st state) { e = st[topic].get(partition) })
	}
	return e, s.fail("load", topic, partition, err)
}

// List implements [offsetstore.Store].
func (s *Store) List(ctx context.Context) (positions []offsetstore.Position, err error) {
	if err := s.read(ctx, func(st state) { positions = st.list() }); err != nil {
		return nil, fmt.Errorf("offsetstore: list %s: %w", s.vol.path(fileName), err)
	}
	return positions, nil
}

func (s *Store) read(ctx context.Context, use func(state)) error {
	if s.follower == nil {
		s.mu.RLock()
		defer s.mu.RUnlock()
	} else {
		s.mu.Lock()
		defer s.mu.Unlock()
	}
	switch {
	case s.closed.Load():
		return offsetstore.ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	case s.follower == nil:
		use(s.state)
		return nil
	}
	if err := s.follower.refresh(ctx); err != nil {
		return explain(s.vol, err)
	}
	use(s.follower.state)
	return nil
}

// Save implements [offsetstore.OffsetStore].
func (s *Store) Save(topic string, partition int32, offset int64) error {
	return s.Commit(context.Background(), offsetstore.Position{Topic: topic, Partition: partition, Offset: offset})
}

// Commit stores all the positions or none, and returns once they are durable.
// After a failed write or flush, every later write fails with
// [offsetstore.ErrBroken] until the journal is opened again, which also settles
// whether the failed one counted.
func (s *Store) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	fail := func(p offsetstore.Position, err error) error { return s.fail("save", p.Topic, p.Partition, err) }
	err := valid.Batch(positions, fail)
	if err != nil {
		return err
	}
	if len(positions) == 0 {
		s.queue.Lock()
		err = s.canWrite(ctx)
		s.queue.Unlock()
	} else {
		err = s.write(ctx, func(e *encoder) {
			for i := range positions {
				p := &positions[i]
				epoch := int32(noEpoch)
				if core.EpochAt(p.Offset, p.Epoch).Offset > 0 {
					epoch = p.Epoch.Number
				}
				e.put(p.Topic, p.Partition, p.Offset, epoch, extra{p.TopicID, p.Metadata, core.ProgressAt(p.Offset, p.Progress).Data})
			}
		})
	}
	switch {
	case err == nil:
		return nil
	case len(positions) == 1:
		return fail(positions[0], err)
	}
	return fmt.Errorf("offsetstore: save %d positions (%s): %w", len(positions), s.vol.path(fileName), err)
}

// Delete implements [offsetstore.Store].
func (s *Store) Delete(ctx context.Context, topic string, partition int32) (err error) {
	if err = valid.Key(topic, partition); err == nil {
		err = s.write(ctx, func(e *encoder) { e.delete(topic, partition) })
	}
	return s.fail("delete", topic, partition, err)
}

// Close waits for the commits in progress and releases the directory. No commit
// depends on it, but it spares the next Open from rewriting the file.
func (s *Store) Close() error {
	s.closing.Lock()
	defer s.closing.Unlock()
	s.queue.Lock()
	again := s.closed.Swap(true)
	s.queue.Unlock()
	if again {
		return nil
	}
	s.leaders.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = nil
	var err error
	if s.log != nil {
		if s.failed == nil && s.vol.check(s.log.file) == nil {
			err = s.log.markClosed()
		}
		err = errors.Join(err, s.log.release())
	}
	if err = errors.Join(err, s.vol.close()); err != nil {
		return fmt.Errorf("offsetstore: close %s: %w", s.vol.path(fileName), err)
	}
	return nil
}

func (s *Store) fail(op, topic string, partition int32, err error) error {
	if err == nil {
		return nil
	}
	return core.Wrap[offsetstore.Error](op, topic, partition, s.vol.path(fileName), err)
}

package checkpoint

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/facts"
)

// How long a decision waits for pages that fail while the positions work. It then goes
// on as in a store that has none.
const (
	readPatience  = 10 * time.Second
	writePatience = 5 * time.Second
	oneTry        = time.Second // where nothing depends on them yet
)

// memory is a Checkpointer's access to the store's facts. In a store without pages it
// holds those of this Checkpointer alone.
type memory struct {
	*facts.Book
	c     *Checkpointer
	pages offsetstore.HistoryStore // nil if the store is none

	life   context.Context // outlasts the Checkpointer's, for the last write
	cancel context.CancelFunc

	reads, writes core.Shared[struct{}]
	noted         core.Shared[map[core.Key]bool]
	wasRead       atomic.Bool

	added, closing, closed chan struct{}
	warnOnce               sync.Once
}

func startMemory(c *Checkpointer) *memory {
	m := &memory{c: c, added: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	m.life, m.cancel = context.WithCancel(context.Background())
	m.pages, _ = c.store.(offsetstore.HistoryStore)
	m.Book = facts.NewBook(m.pages, m.warn)
	m.reads.Call = m.bounded(m.Read)
	m.writes.Call = m.bounded(m.Write)
	m.noted.Call = m.readNotes
	go m.writeBehind()
	return m
}

func (m *memory) bounded(call func(context.Context) error) func() (struct{}, error) {
	return func() (struct{}, error) {
		ctx, cancel := context.WithTimeout(m.life, storeTimeout)
		defer cancel()
		return struct{}{}, call(ctx)
	}
}

func (m *memory) warn(err error) {
	m.warnOnce.Do(func() {
		m.c.cfg.Logger.Warn("offsetstore: the store's facts cannot be kept, so only its positions tell where a partition starts", "error", err)
	})
}

// try reports whether a call of the pages has worked. It is an error only if the whole
// store is down, which must be waited out and not taken for a store without facts.
func (m *memory) try(ctx context.Context, patience time.Duration, call func(context.Context) error) (worked bool, _ error) {
	if m.pages == nil {
		return false, nil
	}
	var pause Backoff
	for deadline, isLast := time.Now().Add(patience), patience <= oneTry; ; isLast = time.Now().After(deadline) {
		if isLast && patience > oneTry {
			if _, err := m.c.get(ctx, core.Key{Topic: "offsetstore-probe"}); err != nil {
				return false, err
			}
		}
		attempt, cancel := context.WithTimeout(ctx, max(time.Until(deadline), oneTry))
		err := call(attempt)
		cancel()
		switch {
		case err == nil:
			return true, nil
		case ctx.Err() != nil:
			return false, StoreError{noAnswer(ctx)}
		case isLast || isRefusal(err):
			if patience > oneTry {
				m.warn(err)
			}
			return false, nil
		}
		pause.Sleep(ctx)
	}
}

func isRefusal(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) || IsPermanent(err)
}

// refresh takes in what other consumers have written.
func (m *memory) refresh(ctx context.Context, patience time.Duration) (worked bool, _ error) {
	return m.try(ctx, patience, m.read)
}

func (m *memory) read(ctx context.Context) error {
	_, err := m.reads.Do(ctx)
	m.wasRead.CompareAndSwap(false, err == nil)
	return err
}

// write reads first if that has not worked yet, lest each start store the same again.
func (m *memory) write(ctx context.Context) (err error) {
	if !m.wasRead.Load() {
		err = m.read(ctx)
	}
	if err == nil {
		_, err = m.writes.Do(ctx)
	}
	return err
}

// mark does not wait. A mark that a crash takes is made again at the next assignment.
func (m *memory) mark(k core.Key, mirror string) {
	if m.Mark(facts.Mark{Topic: k.Topic, Partition: k.Partition, Mirror: mirror}) {
		signal(m.added)
	}
}

func (m *memory) has(k core.Key, mirror string) bool {
	return m.Has(facts.Mark{Topic: k.Topic, Partition: k.Partition, Mirror: mirror})
}

// writeBehind stores what is added, and tries again after a failure.
func (m *memory) writeBehind() {
	defer close(m.closed)
	var retry <-chan time.Time
	pause := Backoff{Longest: noteEvery}
	for last := m.pages == nil; !last; {
		added := m.added
		if retry != nil {
			added = nil
		}
		select {
		case <-added:
			select { // the partitions of one rebalance share a page
			case <-time.After(noteRest):
			case <-m.closing:
			}
		case <-retry:
		case <-m.closing:
			if last = true; retry == nil && len(m.added) == 0 {
				return
			}
		}
		if retry = nil; m.write(m.life) == nil {
			pause = Backoff{Longest: noteEvery}
		} else {
			retry = time.After(pause.Next())
		}
	}
}

func (m *memory) close() {
	defer m.cancel()
	close(m.closing)
	select {
	case <-m.closed:
	case <-time.After(lastNotes):
	}
}

// hasHeld reports whether the store has ever held a position that wanted picks. It takes
// the history into account, which a release without facts has kept too.
func (m *memory) hasHeld(ctx context.Context, marked func() bool, wanted func(core.Key) bool) (bool, error) {
	if marked() {
		return true, nil
	}
	worked, err := m.refresh(ctx, readPatience)
	if marked() || !worked {
		return marked(), err
	}
	var noted map[core.Key]bool
	_, err = m.try(ctx, readPatience, func(ctx context.Context) (err error) {
		noted, err = m.noted.Do(ctx)
		return err
	})
	for k := range noted {
		if wanted(k) {
			return true, nil
		}
	}
	return false, err
}

// readNotes returns the partitions that a consumer has had, or an operator has deleted.
func (m *memory) readNotes() (map[core.Key]bool, error) {
	noted := map[core.Key]bool{}
	_, err := m.bounded(func(ctx context.Context) error {
		return history.Read(ctx, m.pages, func(n history.Note) {
			if n.ByConsumer() || n.Why == "delete" {
				noted[core.Key{Topic: n.Topic, Partition: n.Partition}] = true
			}
		})
	})()
	return noted, err
}

// get reads a position without claiming it. One that is damaged counts as stored.
func (c *Checkpointer) get(ctx context.Context, k core.Key) (isStored bool, _ error) {
	stored, err := ask(ctx, func(ctx context.Context) (*offsetstore.Position, error) {
		return c.store.Get(ctx, k.Topic, k.Partition)
	})
	if err != nil && !errors.Is(err, offsetstore.ErrCorrupt) {
		return false, StoreError{err}
	}
	return stored != nil || err != nil, nil
}

// storedPartitions returns, for each topic with a position, 1 + its highest partition that
// has one. Of a store that cannot list them all, it looks at the given topics alone.
func (c *Checkpointer) storedPartitions(ctx context.Context, topics map[string]Topic) (map[string]int32, error) {
	positions, err := ask(ctx, c.store.List)
	counts := map[string]int32{}
	for _, p := range positions {
		counts[p.Topic] = max(counts[p.Topic], p.Partition+1)
	}
	switch {
	case err == nil:
		return counts, nil
	case !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, offsetstore.ErrCorrupt) && !errors.Is(err, fs.ErrPermission):
		return nil, StoreError{err}
	}
	for name, topic := range topics {
		for n := topic.Partitions; n > counts[name]; n-- {
			isStored, err := c.get(ctx, core.Key{Topic: name, Partition: n - 1})
			if err != nil {
				return nil, err
			}
			if isStored {
				counts[name] = n
			}
		}
	}
	return counts, nil
}

// ask calls the store on a goroutine of its own, since it may hang and ignore ctx.
func ask[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	result, err := (&core.Shared[T]{Call: func() (T, error) { return call(ctx) }}).Do(ctx)
	if err != nil && ctx.Err() != nil {
		err = noAnswer(ctx)
	}
	return result, err
}

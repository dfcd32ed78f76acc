//go:build synctests

package simulation

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

var errStore = errors.New("the store is down")

// store is a database that all members share. It tells the history of each write as it lands.
type store struct {
	history       *oracle.History
	keepsProgress bool
	seeks         sync.Map // has each seekRequest that may be written

	mu        sync.Mutex
	positions map[partition]offsetstore.Position
	tokens    map[partition]int64
	pages     map[string][]byte
	fault     fault
}

type partition struct {
	topic  string
	number int32
}

func newStore(history *oracle.History) *store {
	return &store{history: history, positions: map[partition]offsetstore.Position{}, tokens: map[partition]int64{}, pages: map[string][]byte{}}
}

// betweenFaults lets every retry through, so that two short outages do not make a long one.
const betweenFaults = 5 * time.Second

func (s *store) fail(f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.fault.until) > betweenFaults {
		s.fault = f
		s.history.Remark("store", f.String())
	}
}

func (s *store) failedSince(t time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault.until.After(t)
}

func (s *store) position(log oracle.Log) (_ offsetstore.Position, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, found := s.positions[partition{log.Topic, log.Partition}]
	return p, found
}

func (s *store) hasPositions() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.positions) > 0
}

// set is an operator's write.
func (s *store) set(log oracle.Log, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tokens[partition{log.Topic, log.Partition}]++
	s.put(oracle.Moved, "operator", offsetstore.Position{Topic: log.Topic, Partition: log.Partition, TopicID: log.TopicID, Offset: offset})
}

func (s *store) put(kind oracle.Kind, by string, p offsetstore.Position) {
	if p.Token = 0; !s.keepsProgress {
		p.Progress = offsetstore.Progress{}
	}
	s.positions[partition{p.Topic, p.Partition}] = p
	log := oracle.Log{Topic: p.Topic, TopicID: p.TopicID, Partition: p.Partition}
	if _, isSeek := s.seeks.Load(seekRequest{by, log, p.Offset}); isSeek {
		kind = oracle.Moved
	}
	s.history.Add(oracle.Event{Kind: kind, Member: by, Log: log, Offset: p.Offset})
	finished, _ := checkpoint.FinishedAhead(p) // damage would end the next member
	for _, r := range finished {
		s.history.Add(oracle.Event{Kind: oracle.StoredAhead, Member: by, Log: log, Offset: r.First, Next: r.Next})
	}
}

// connection is one member's way to the store. It has every method, and [connection.as]
// hides those that the plan's store lacks.
type connection struct {
	offsetstore.Store // nil: a consumer calls only the methods below
	shared            *store
	member            string
	dead              *atomic.Bool
	claimed           sync.Map // the *offsetstore.Position that each partition had at its last claim
}

func (c *connection) as(p plan) offsetstore.Store {
	switch {
	case p.Fences && p.HasPages:
		return c
	case p.Fences:
		return c.withoutPages()
	case p.HasPages:
		return &struct {
			offsetstore.Store
			offsetstore.HistoryStore
		}{c, c}
	}
	return &struct{ offsetstore.Store }{c}
}

type transactor interface {
	offsetstore.Transactor[*transaction]
	offsetstore.Claimer
}

func (c *connection) withoutPages() transactor { return &struct{ transactor }{c} }

// call runs do under the store's lock, unless a fault or the member's death comes between.
// A call that hangs ignores its context, and takes effect afterwards.
func (c *connection) call(name string, do func(*store) error) error {
	s := c.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	how, until := s.fault.meets(name), s.fault.until
	if how == hangs {
		s.mu.Unlock()
		time.Sleep(time.Until(until))
		s.mu.Lock()
	}
	if how == refuses || c.dead.Load() {
		return errStore
	}
	if err := do(s); how != losesReply {
		return err
	}
	return errStore
}

func (c *connection) Get(_ context.Context, topic string, number int32) (stored *offsetstore.Position, err error) {
	if err := c.call("Get", func(s *store) error { stored = s.get(partition{topic, number}); return nil }); err != nil {
		return nil, err
	}
	return stored, nil
}

func (s *store) get(key partition) *offsetstore.Position {
	if p, found := s.positions[key]; found {
		return &p
	}
	return nil
}

func (c *connection) List(context.Context) (all []offsetstore.Position, err error) {
	if err := c.call("List", func(s *store) error { all = slices.Collect(maps.Values(s.positions)); return nil }); err != nil {
		return nil, err
	}
	return all, nil
}

func (c *connection) Claim(_ context.Context, topic string, number int32) (stored *offsetstore.Position, token int64, err error) {
	key := partition{topic, number}
	err = c.call("Claim", func(s *store) error {
		s.tokens[key]++
		stored, token = s.get(key), s.tokens[key]
		c.claimed.Store(key, stored)
		s.history.Add(oracle.Event{Kind: oracle.Remark, Member: c.member + " claims", Log: oracle.Log{Topic: topic, Partition: number}, Offset: token})
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	return stored, token, nil
}

func (s *store) fence(positions ...offsetstore.Position) error {
	var errs []error
	for _, p := range positions {
		if p.Token != 0 && p.Token != s.tokens[partition{p.Topic, p.Partition}] {
			errs = append(errs, &offsetstore.Error{Op: "save", Topic: p.Topic, Partition: p.Partition, Err: offsetstore.ErrFenced})
		}
	}
	return errors.Join(errs...)
}

func (c *connection) Commit(_ context.Context, positions ...offsetstore.Position) error {
	return c.call("Commit", func(s *store) error {
		if err := s.fence(positions...); err != nil {
			return err
		}
		for _, p := range positions {
			s.put(oracle.Stored, c.member, p)
		}
		return nil
	})
}

// transaction has the effects that commit with the positions.
type transaction struct{ effects []oracle.Event }

func (c *connection) TransactAll(_ context.Context, moves []offsetstore.Move, fn func(*transaction) error) error {
	var tx transaction
	if err := fn(&tx); err != nil {
		return err
	}
	return c.call("Commit", func(s *store) error {
		for _, m := range moves {
			if err := s.fence(m.To); err != nil {
				return err
			}
			if s.positions[partition{m.To.Topic, m.To.Partition}].Offset != m.From {
				return offsetstore.ErrFenced
			}
		}
		s.history.Add(tx.effects...)
		for _, m := range moves {
			s.put(oracle.Stored, c.member, m.To)
		}
		return nil
	})
}

func (c *connection) ListHistory(context.Context) (map[string]int64, error) {
	sizes := map[string]int64{}
	err := c.call("ListHistory", func(s *store) error {
		for page, data := range s.pages {
			sizes[page] = int64(len(data))
		}
		return nil
	})
	return sizes, err
}

func (c *connection) ReadHistory(_ context.Context, page string) (data []byte, err error) {
	err = c.call("ReadHistory", func(s *store) error {
		if data = s.pages[page]; data == nil {
			return fs.ErrNotExist
		}
		return nil
	})
	return data, err
}

func (c *connection) WriteHistory(_ context.Context, page string, data []byte) error {
	return c.call("WriteHistory", func(s *store) error {
		if s.pages[page] = data; len(data) == 0 {
			delete(s.pages, page)
		}
		return nil
	})
}

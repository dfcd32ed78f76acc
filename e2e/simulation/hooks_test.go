//go:build synctests

package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

// state is what a member keeps in memory for each partition, from OnAssigned until OnRevoked.
type state struct {
	mu       sync.Mutex
	held     map[partition]bool
	buffered map[partition][]oracle.Event // they take effect at BeforeCommit
}

func (m *member) addHooks(cfg *checkpoint.Config) {
	m.state.held, m.state.buffered = map[partition]bool{}, map[partition][]oracle.Event{}
	cfg.OnAssigned = func(_ context.Context, start offsetstore.Position) error { m.hold(start, true, true); return nil }
	cfg.OnRevoked = func(_ context.Context, last offsetstore.Position, lost bool) error {
		m.hold(last, false, lost)
		return nil
	}
	if m.w.Buffered {
		cfg.BeforeCommit = m.flush
	}
}

func (m *member) hold(p offsetstore.Position, held, drop bool) {
	time.Sleep(rand.N(m.w.Slowest))
	s, key := &m.state, partition{p.Topic, p.Partition}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[key] == held {
		m.add(oracle.Event{Kind: oracle.Stale, Member: m.name, Text: fmt.Sprint("the same hook came twice for ", key)})
	}
	if s.held[key] = held; drop {
		delete(s.buffered, key)
	}
}

func (m *member) flush(_ context.Context, positions []offsetstore.Position) error {
	if time.Sleep(rand.N(m.w.Slowest / 10)); rand.N(10) == 0 {
		return errSink
	}
	s := &m.state
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range positions {
		m.add(s.buffered[partition{p.Topic, p.Partition}]...)
		delete(s.buffered, partition{p.Topic, p.Partition})
	}
	return nil
}

// checkHeld finds a handler that runs outside its partition's hooks. A Member's loop may.
func (m *member) checkHeld(events []oracle.Event) {
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	for _, e := range events {
		if m.w.Hooks && m.w.Mode != ownLoop && !m.state.held[partition{e.Log.Topic, e.Log.Partition}] {
			m.add(oracle.Event{Kind: oracle.Stale, Member: m.name, Text: e.String()})
		}
	}
}

// takeEffect is for records that are about to be acked.
func (m *member) takeEffect(events []oracle.Event) {
	if !m.w.Buffered {
		m.add(events...)
		return
	}
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	for _, e := range events {
		key := partition{e.Log.Topic, e.Log.Partition}
		m.state.buffered[key] = append(m.state.buffered[key], e)
	}
}

// checkDismissed follows a member's return.
func (m *member) checkDismissed() {
	m.state.mu.Lock()
	defer m.state.mu.Unlock()
	for key, held := range m.state.held {
		if held {
			m.add(oracle.Event{Kind: oracle.Stale, Member: m.name, Text: fmt.Sprint("no OnRevoked came for ", key)})
		}
	}
}

func (w *world) drawMember() *member {
	s := pick(w.rng, w.slots...)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (w *world) pause() {
	partitions, lasts := []int32{0, 1}[:w.rng.IntN(3)], w.drawDuration(longestFault)
	if m := w.drawMember(); m != nil {
		w.history.Remark(m.name, fmt.Sprint("pauses ", partitions, " for ", lasts))
		m.control.Pause(firstTopic, partitions...)
		w.cluster.later(lasts, func() { m.control.Resume(firstTopic, partitions...) })
	}
}

// seek waits for its answer, so the topics stay as they are meanwhile.
func (w *world) seek() {
	logs := w.cluster.logs()
	if len(logs) == 0 {
		return
	}
	log := pick(w.rng, logs...)
	to, m := w.rng.Int64N(w.cluster.stableEnd(log)+1), w.drawMember()
	if w.Semantics == oracle.AtMostOnce { // the history could not tell records that it passes from lost ones
		to = 0
	}
	if p, found := w.store.position(log); m == nil || w.Mode == ownLoop || !found || p.TopicID != log.TopicID {
		return
	}
	w.moved[log] = true
	m.hasSought.Store(true)
	request := seekRequest{m.name, log, to}
	w.store.seeks.Store(request, true)
	ctx, cancel := context.WithTimeout(w.Context(), longestFault)
	defer cancel()
	err := m.control.Seek(ctx, log.Topic, log.Partition, to)
	if w.history.Remark(m.name, fmt.Sprint("seeks ", log, " to ", to, ": ", err)); err == nil {
		w.store.seeks.Delete(request) // one that has failed may yet land
	}
}

// seekRequest is how the store tells a member's write that is a seek.
type seekRequest struct {
	member string
	log    oracle.Log
	offset int64
}

// observeCommit copies to the store what a member's request has changed of the group's offsets
// in Kafka, where those are the positions.
func (w *world) observeCommit(by string) {
	time.Sleep(time.Nanosecond) // the coordinator takes no time
	group := w.cluster.GroupInfo(w.Group)
	if group == nil {
		return
	}
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	for topic, commits := range group.Commits {
		for number, commit := range commits {
			p, _ := checkpoint.Untag(offsetstore.Position{Topic: topic, Partition: number, Offset: commit.Offset, Metadata: commit.Metadata})
			if p.TopicID != "" && p != w.store.positions[partition{topic, number}] {
				w.store.put(oracle.Stored, by, p)
			}
		}
	}
}

//go:build synctests

package simulation

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

// slot is a machine on which a supervisor keeps one member running.
type slot struct {
	w    *world
	name string

	mu      sync.Mutex
	current *member       // nil between two
	rest    time.Duration // before the next one starts
	fault   fault         // of its network
	closed  bool
	tasks   sync.WaitGroup
}

func (w *world) newSlot(i int) *slot {
	s := &slot{w: w, name: string(rune('a' + i))}
	s.tasks.Go(s.supervise)
	return s
}

func (s *slot) supervise() {
	for life := 1; ; life++ {
		m := s.w.newMember(s, fmt.Sprint(s.name, life))
		s.mu.Lock()
		closed := s.closed
		s.current, s.rest = m, time.Second
		s.mu.Unlock()
		if closed {
			m.cancel()
			return
		}
		s.w.history.Remark(m.name, "starts")
		s.tasks.Go(m.run)
		<-m.gone.Done()
		s.mu.Lock()
		rest := s.rest
		s.current = nil
		s.mu.Unlock()
		time.Sleep(rest)
	}
}

// end does something to the running member, whose successor starts after a rest.
func (s *slot) end(rest time.Duration, how func(*member)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rest = rest; s.current != nil {
		how(s.current)
	}
}

func (s *slot) stop(rest time.Duration) {
	s.end(rest, func(m *member) {
		s.w.history.Remark(m.name, "is told to stop")
		m.cancel()
	})
}

// kill cuts a member off from everything at once. Its goroutines then end unobserved.
func (s *slot) kill(rest time.Duration) {
	s.end(rest, func(m *member) {
		m.dead.Store(true)
		s.w.history.Add(oracle.Event{Kind: oracle.Killed, Member: m.name})
		m.cancel()
		m.leave()
	})
}

func (s *slot) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.stop(0)
	s.tasks.Wait()
}

func (s *slot) health() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return errors.New("no member is running")
	}
	return errors.Join(s.current.monitor.Healthy(2*time.Second), s.current.monitor.Ready())
}

func (s *slot) failRequests(f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
	s.w.history.Remark(s.name+"'s network", f.String())
}

const latency = 4 * time.Millisecond

var errNetwork = &net.OpError{Op: "write", Net: "tcp", Err: errors.New("connection reset")}

func (m *member) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if m.dead.Load() {
		return nil, errNetwork
	}
	conn, err := m.w.cluster.network.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return wire{conn, m}, nil
}

// wire is a member's connection to a broker. franz-go writes each request in one call.
type wire struct {
	net.Conn
	m *member
}

func (w wire) Write(request []byte) (int, error) {
	time.Sleep(rand.N(latency)) // without it, a client that asks in a loop would stop the clock
	w.m.w.requests.Add(1)
	w.m.slot.mu.Lock()
	f := w.m.slot.fault
	w.m.slot.mu.Unlock()
	key := kmsg.Key(binary.BigEndian.Uint16(request[4:]))
	how := f.meets(key.Name())
	if how == hangs {
		time.Sleep(time.Until(f.until))
	}
	if how == refuses || w.m.dead.Load() {
		return 0, errors.Join(errNetwork, w.Close())
	}
	if key == kmsg.OffsetCommit && w.m.w.InKafka {
		defer w.m.w.observeCommit(w.m.name)
	}
	if how == losesReply {
		defer w.Close()
	}
	return w.Conn.Write(request)
}

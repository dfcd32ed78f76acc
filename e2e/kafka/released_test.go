//go:build unix

package kafka

import (
	"bufio"
	"bytes"
	"database/sql"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/e2e/internal/released"
	"github.com/offsetstore/offsetstore/sqlstore"
)

const (
	mixedPartitions = 4
	mixedBacklog    = 50 // records kept waiting in each partition
)

// A rolling deployment puts both versions in one group. Kafka makes the first
// member the leader, and keeps it for as long as it stays.
func TestGroupWithAReleasedMemberLosesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a program twice")
	}
	kafkatest.Apache(t) // skips before anything is built
	before := build(t, "released", filepath.Join(released.Extract(t), "e2e", "kafka"), "./testdata/member", "GOWORK=off")
	current := build(t, "current", ".", "./testdata/member")

	for _, c := range []struct{ client, balancer string }{
		{"franz-go", "cooperative-sticky"},
		{"kafka-go", "range"},
		{"sarama", "range"},
		{"sarama", "sticky"},
		{"sarama", "cooperative-sticky"},
	} {
		for _, programs := range [][2]string{{before, current}, {current, before}} {
			t.Run(fmt.Sprintf("%s %s led by the %s member", c.client, c.balancer, filepath.Base(programs[0])), func(t *testing.T) {
				t.Parallel()
				g := newMixedGroup(t, c.client, c.balancer)
				leader := g.join(programs[0])
				g.leave(g.join(programs[1]))
				follower := g.join(programs[1])
				g.leave(leader)
				g.catchUp()
				g.leave(follower)
				g.checkNothingIsLost()
			})
		}
	}
}

func build(t *testing.T, name, dir, pkg string, env ...string) (program string) {
	program = filepath.Join(t.TempDir(), name)
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, pkg)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// mixedGroup is a group of processes that share a SQLite store.
type mixedGroup struct {
	*testing.T
	broker                 *kafkatest.Broker
	store                  *sqlstore.Store
	topic, group, balancer string
	args                   []string
	members                map[*mixedMember]bool
	end                    int64 // of each partition

	mu    sync.Mutex
	times [mixedPartitions]map[int64]int // how often each offset was handled
}

type mixedMember struct {
	name    string
	stdin   io.Closer
	handled atomic.Int64
	done    chan struct{}
	err     error
}

func newMixedGroup(t *testing.T, client, balancer string) *mixedGroup {
	g := &mixedGroup{T: t, broker: kafkatest.Apache(t), balancer: balancer, members: map[*mixedMember]bool{}}
	g.topic, g.group = g.broker.Name("orders"), g.broker.Name("billing")
	g.broker.Create(g.topic, mixedPartitions)
	for p := range g.times {
		g.times[p] = map[int64]int{}
	}

	dsn := "file:" + filepath.Join(t.TempDir(), "offsets.db") + "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)"
	db, err := sql.Open("sqlite", dsn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	g.store, err = sqlstore.Open(t.Context(), db, g.group)
	require.NoError(t, err)
	g.args = []string{"-client", client, "-balancer", balancer, "-broker", g.broker.Addr, "-topic", g.topic, "-group", g.group, "-dsn", dsn}
	return g
}

// join adds a member, and returns once all are at work.
func (g *mixedGroup) join(program string) *mixedMember {
	g.Helper()
	m := &mixedMember{name: filepath.Base(program), done: make(chan struct{})}
	cmd := exec.CommandContext(g.Context(), program, g.args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	var err error
	m.stdin, err = cmd.StdinPipe()
	require.NoError(g, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(g, err)
	require.NoError(g, cmd.Start())
	go func() {
		defer close(m.done)
		g.count(m, bufio.NewReader(stdout))
		m.err = cmd.Wait()
	}()
	g.Cleanup(func() {
		<-m.done
		if g.Failed() {
			g.Logf("the log of the %s member:\n%s", m.name, &stderr)
		}
	})
	g.members[m] = true
	g.settle()
	return m
}

func (g *mixedGroup) count(m *mixedMember, reports io.Reader) {
	for {
		var partition, offset int64
		if _, err := fmt.Fscanln(reports, &partition, &offset); err != nil {
			return
		}
		g.mu.Lock()
		g.times[partition][offset]++
		g.mu.Unlock()
		m.handled.Add(1)
	}
}

// leave stops a member cleanly, and returns once any others are at work.
func (g *mixedGroup) leave(m *mixedMember) {
	g.Helper()
	delete(g.members, m)
	require.NoError(g, m.stdin.Close())
	g.until("the "+m.name+" member has left", m.ended)
	require.NoError(g, m.err, "the %s member", m.name)
	if len(g.members) > 0 {
		g.settle()
	}
}

func (m *mixedMember) ended() bool {
	select {
	case <-m.done:
		return true
	default:
		return false
	}
}

// settle waits until the members share the partitions and each handles records.
func (g *mixedGroup) settle() {
	g.Helper()
	g.until("the group is settled", func() bool {
		g.keepBacklog()
		_, settled := g.broker.Settled(g.group, len(g.members), mixedPartitions)
		return settled
	})
	require.Equal(g, g.balancer, g.broker.Group(g.group).Protocol)
	for m := range g.members {
		before := m.handled.Load()
		g.until("the "+m.name+" member is at work", func() bool {
			g.keepBacklog()
			return m.handled.Load() > before+mixedBacklog
		})
	}
}

// keepBacklog adds records when a partition is about to run out, so that each
// changes hands amid work.
func (g *mixedGroup) keepBacklog() {
	var furthest int
	g.mu.Lock()
	for _, times := range g.times {
		furthest = max(furthest, len(times))
	}
	g.mu.Unlock()
	if g.end-int64(furthest) < mixedBacklog {
		g.broker.Spread(g.topic, mixedPartitions, 2*mixedBacklog*mixedPartitions)
		g.end += 2 * mixedBacklog
	}
}

func (g *mixedGroup) catchUp() {
	g.Helper()
	g.until("every partition is stored at its end", func() bool {
		positions, err := g.store.List(g.Context())
		require.NoError(g, err)
		var stored int64
		for _, p := range positions {
			stored += p.Offset
		}
		return stored == g.end*mixedPartitions
	})
}

// checkNothingIsLost is for after the last member has left.
func (g *mixedGroup) checkNothingIsLost() {
	var repeated int
	for p, times := range g.times {
		var lost []int64
		for offset := range g.end {
			if times[offset] == 0 {
				lost = append(lost, offset)
			}
			repeated += max(0, times[offset]-1)
		}
		assert.Empty(g, lost, "offsets lost from partition %d", p)
	}
	g.Logf("%d of %d records were repeated", repeated, g.end*mixedPartitions)
}

// until watches the members while it waits.
func (g *mixedGroup) until(what string, holds func() bool) {
	g.Helper()
	deadline := time.Now().Add(patience)
	for tick := time.Tick(100 * time.Millisecond); !holds(); <-tick {
		for m := range g.members {
			if m.ended() {
				g.Fatalf("waiting until %s, the %s member ended: %v", what, m.name, m.err)
			}
		}
		if time.Now().After(deadline) {
			g.Fatalf("gave up waiting until %s, with %+v", what, g.broker.Group(g.group))
		}
	}
}

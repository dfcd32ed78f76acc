//go:build unix

package own

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

const partitions = 4

func TestTheExamples(t *testing.T) {
	kafkatest.Apache(t) // these skip before anything is built
	pgtest.DSN(t)
	bin := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "go", "-C", "../../examples/kafka", "build", "-buildvcs=false", "-o", bin, "./own/...").CombinedOutput()
	require.NoError(t, err, "%s", out)

	for _, name := range []string{"franz", "sarama", "kafkago"} {
		program := filepath.Join(bin, name)
		t.Run(name+" takes turns with Consume@apache", func(t *testing.T) { takeTurns(newScene(t, program)) })
		if name != "kafkago" {
			t.Run(name+" loses nothing in a rebalance and a kill@apache", func(t *testing.T) { rebalanceAndKill(newScene(t, program)) })
		}
	}
}

func takeTurns(s *scene) {
	s.produce(10)
	s.consumeToTheEnd()

	s.produce(10)
	p := s.start()
	s.until("all are handled", func() bool { return s.missing() == 0 })
	p.stop()

	s.produce(10)
	s.consumeToTheEnd()
	assert.Zero(s, s.missing())
	assert.EqualValues(s, 10*partitions, p.handled.Load())
	assert.Equal(s, 30*partitions, s.total, "some were repeated")
}

func rebalanceAndKill(s *scene) {
	// Each wait brings more records, so that everything happens amid them.
	busyUntil := func(what string, holds func() bool) {
		s.until(what, func() bool {
			s.produce(25)
			return holds()
		})
	}
	first := s.start()
	busyUntil("the first member runs", func() bool { return first.handled.Load() > 200 })
	second := s.start()
	busyUntil("the second has its share", func() bool { return second.handled.Load() > 200 })
	s.produce(2000)
	require.NoError(s, first.cmd.Process.Kill())
	<-first.done
	busyUntil("the second has it all", func() bool {
		_, settled := s.broker.Settled(s.group, 1, partitions)
		return settled
	})
	s.until("all are handled", func() bool { return s.missing() == 0 })
	s.until("all are stored", func() bool {
		positions, err := s.store.List(s.Context())
		require.NoError(s, err)
		var sum int64
		for _, p := range positions {
			sum += p.Offset
		}
		return sum == int64(s.end*partitions)
	})
	second.stop()
}

type scene struct {
	*testing.T
	broker                     *kafkatest.Broker
	store                      *sqlstore.Store
	program, dsn, topic, group string
	end                        int // of each partition

	mu    sync.Mutex
	seen  map[[2]int64]bool
	total int
}

func newScene(t *testing.T, program string) *scene {
	t.Parallel()
	s := &scene{T: t, broker: kafkatest.Apache(t), program: program, dsn: pgtest.DSN(t), seen: map[[2]int64]bool{}}
	s.topic, s.group = s.broker.Name("orders"), s.broker.Name("billing")
	s.broker.Create(s.topic, partitions)
	db, err := sql.Open("pgx", s.dsn)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	s.store, err = sqlstore.Open(t.Context(), db, s.group)
	require.NoError(t, err)
	return s
}

// produce appends n records to each partition.
func (s *scene) produce(n int) {
	s.broker.Spread(s.topic, partitions, n*partitions)
	s.end += n
}

func (s *scene) note(partition, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[[2]int64{partition, offset}] = true
	s.total++
}

func (s *scene) missing() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end*partitions - len(s.seen)
}

func (s *scene) until(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		require.True(s, time.Now().Before(deadline), "gave up waiting until %s; %d records are missing", what, s.missing())
	}
}

func (s *scene) consumeToTheEnd() {
	cfg := franzstore.Config{Topics: []string{s.topic}, Group: s.group, StopAtEnd: true, Client: []kgo.Opt{kgo.SeedBrokers(s.broker.Addr)}}
	require.NoError(s, franzstore.Consume(s.Context(), s.store, cfg, func(_ context.Context, r *kgo.Record) error {
		s.note(int64(r.Partition), r.Offset)
		return nil
	}))
}

type process struct {
	*scene
	cmd     *exec.Cmd
	handled atomic.Int64
	done    chan struct{}
	err     error
}

func (s *scene) start() *process {
	p := &process{scene: s, done: make(chan struct{})}
	p.cmd = exec.CommandContext(s.Context(), s.program, "-brokers", s.broker.Addr, "-topic", s.topic, "-group", s.group, "-store", s.dsn)
	var stderr bytes.Buffer
	p.cmd.Stderr = &stderr
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(s, err)
	require.NoError(s, p.cmd.Start())
	go func() {
		defer close(p.done)
		for lines := bufio.NewScanner(stdout); lines.Scan(); p.handled.Add(1) {
			var partition, offset int64
			_, err := fmt.Sscanf(lines.Text(), "partition %d offset %d:", &partition, &offset)
			assert.NoError(s, err)
			s.note(partition, offset)
		}
		p.err = p.cmd.Wait()
	}()
	s.Cleanup(func() {
		<-p.done
		if s.Failed() {
			s.Logf("a member ended with %v:\n%s", p.err, &stderr)
		}
	})
	return p
}

func (p *process) stop() {
	require.NoError(p, p.cmd.Process.Signal(os.Interrupt))
	<-p.done
	require.NoError(p, p.err)
}

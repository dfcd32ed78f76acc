//go:build unix

package kafka

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"io"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/sqlstore"
)

const (
	chaosPartitions = 12
	chaosRecords    = 100_000
	wave            = 800 * chaosPartitions // the records that arrive for each event
)

// TestGroupSurvivesChaos runs alone, so that only its own events end a session.
func TestGroupSurvivesChaos(t *testing.T) {
	testChaos(t, kafkatest.Start)
	t.Run("without the guards it does not", func(t *testing.T) {
		c := newChaos(t, kafkatest.Start, memberSettings{ExactlyOnce: true, Unguarded: true})
		var repeated int
		c.play(func() bool {
			_, repeated = c.countResults()
			return repeated > 0
		})
		t.Logf("%d records were repeated", repeated)
		assert.Positive(t, repeated, "the events never made a stale member write")
	})
}

func TestGroupSurvivesChaosOnApacheKafka(t *testing.T) { testChaos(t, kafkatest.Apache) }

func testChaos(t *testing.T, start func(testing.TB) *kafkatest.Broker) {
	t.Run("at least once loses nothing", func(t *testing.T) {
		c := newChaos(t, start, memberSettings{})
		c.play(func() bool { return false })
		var lost, repeated int
		for p, end := range c.ends {
			for offset := range end {
				times := int(c.reported[p][offset].Load())
				lost, repeated = lost+max(0, 1-times), repeated+max(0, times-1)
			}
		}
		t.Logf("%d records were repeated", repeated)
		assert.Zero(t, lost)
		assert.False(t, c.wentBack, "a position went back")
	})
	t.Run("exactly once leaves each record once", func(t *testing.T) {
		c := newChaos(t, start, memberSettings{ExactlyOnce: true})
		c.play(func() bool { return false })
		distinct, repeated := c.countResults()
		assert.Equal(t, chaosRecords, distinct)
		assert.Zero(t, repeated)
		assert.False(t, c.wentBack, "a position went back")
	})
}

// chaos is a group of three processes, which take turns among the clients.
type chaos struct {
	*testing.T
	settings memberSettings
	broker   *kafkatest.Broker
	postgres *pgtest.Server
	db       *sql.DB
	store    *sqlstore.Store
	members  [3]*process // nil while one is away

	produced  int
	ends      [chaosPartitions]int64
	positions [chaosPartitions]int64 // as last seen
	wentBack  bool
	reported  [chaosPartitions][chaosRecords/chaosPartitions + 1]atomic.Int32
}

type process struct {
	cmd     *exec.Cmd
	stdin   io.Closer
	stderr  logBuffer
	reports atomic.Int64
	done    chan struct{}
	err     error
}

func newChaos(t *testing.T, start func(testing.TB) *kafkatest.Broker, settings memberSettings) *chaos {
	t.Parallel()
	c := &chaos{T: t, settings: settings, broker: start(t), postgres: pgtest.Start(t)}
	c.settings.Topic, c.settings.Group = c.broker.Name("orders"), c.broker.Name("billing")
	c.settings.Broker, c.settings.DSN = c.broker.Addr, c.postgres.DSN
	c.broker.Create(c.settings.Topic, chaosPartitions)
	var err error
	c.db, err = openPostgres(c.postgres.DSN, false)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.db.Close() })
	c.db.SetMaxOpenConns(1)
	c.store, err = sqlstore.Open(t.Context(), c.db, c.settings.Group)
	require.NoError(t, err)
	_, err = c.db.Exec(createResults)
	require.NoError(t, err)
	return c
}

// play goes through the events, each amid fresh records. It ends early if enough
// says so after a freeze.
func (c *chaos) play(enough func() bool) {
	c.join(0)
	c.join(1)
	c.settle(2)
	c.catchAtWork(1)
	c.join(2)
	c.settle(3)

	c.catchAtWork(0)
	c.leave(0)
	c.join(0)
	c.settle(3)

	c.catchAtWork(1)
	c.kill(1)
	c.settle(2)
	c.join(1)
	c.settle(3)

	c.catchAtWork(2)
	c.postgres.Restart()
	c.catchUp()

	for i := range c.members {
		if c.freeze(i); enough() {
			return
		}
	}
	require.Equal(c, chaosRecords, c.produced)
	for i := range c.members {
		c.leave(i)
	}
	c.catchUp()
}

// freeze stops a member until the others have taken over and finished its work,
// and wakes it up to more records. kfake keeps it from learning that it is out, and
// from joining again, until those are done too: so it does all the harm that it
// can, and no rebalance repairs that.
func (c *chaos) freeze(i int) {
	c.settle(3)
	c.catchAtWork(i)
	require.NoError(c, c.members[i].cmd.Process.Signal(syscall.SIGSTOP))
	c.settle(2)
	c.catchUp()

	release := func() {}
	if c.broker.IsFake() {
		generation, joins := c.settle(2), c.broker.RefuseJoins()
		release = c.broker.HoldStaleHeartbeats(c.settings.Group)
		defer func() {
			require.Equal(c, generation, c.settle(2), "there was another rebalance")
			joins.Remove()
		}()
	}
	require.NoError(c, c.members[i].cmd.Process.Signal(syscall.SIGCONT))
	if last := i == len(c.members)-1; last {
		c.produce(wave / 2)
		c.catchUp()
		release() // the rest arrives while it finds out
		c.produce(chaosRecords - c.produced)
		c.catchUp()
	} else {
		c.produce(wave)
		c.catchUp()
		release()
	}
}

func (c *chaos) join(i int) {
	settings := c.settings
	settings.Client = clients[i%len(clients)].name
	arg, err := json.Marshal(settings)
	require.NoError(c, err)
	p := &process{cmd: testenv.Child(c, "member", string(arg)), done: make(chan struct{})}
	p.cmd.Stderr = &p.stderr
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(c, err)
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(c, err)
	require.NoError(c, p.cmd.Start())
	go func() {
		defer close(p.done)
		reports, report := bufio.NewReader(stdout), make([]byte, 3)
		for {
			if _, err := io.ReadFull(reports, report); err != nil {
				break
			}
			c.reported[report[0]][int(report[1])<<8|int(report[2])].Add(1)
			p.reports.Add(1)
		}
		p.err = p.cmd.Wait()
	}()
	c.Cleanup(func() {
		<-p.done
		assert.NotContains(c, p.stderr.String(), "DATA RACE")
		if c.Failed() {
			c.Logf("the log of member %d, on %s:\n%s", i, settings.Client, &p.stderr)
		}
	})
	c.members[i] = p
}

func (c *chaos) leave(i int) {
	require.NoError(c, c.members[i].stdin.Close())
	require.NoError(c, c.awaitExit(i))
}

func (c *chaos) kill(i int) {
	require.NoError(c, c.members[i].cmd.Process.Kill())
	require.Error(c, c.awaitExit(i))
}

func (c *chaos) awaitExit(i int) error {
	p := c.members[i]
	c.members[i] = nil
	c.until("the member has ended", p.ended)
	return p.err
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (c *chaos) produce(n int) {
	c.broker.Spread(c.settings.Topic, chaosPartitions, n)
	for i := range n {
		c.ends[i%chaosPartitions]++
	}
	c.produced += n
}

// catchAtWork adds records, and returns as a member is handling them.
func (c *chaos) catchAtWork(i int) {
	p := c.members[i]
	before := p.reports.Load()
	c.produce(wave)
	c.until("the member is at work", func() bool { return p.reports.Load() > before })
}

// settle waits until the group has so many members, and returns its generation.
func (c *chaos) settle(members int) (generation int32) {
	c.Helper()
	c.until("the group is settled", func() (settled bool) {
		generation, settled = c.broker.Settled(c.settings.Group, members, chaosPartitions)
		return settled
	})
	return generation
}

func (c *chaos) catchUp() {
	c.Helper()
	c.until("every partition is at its end", func() bool { return c.positions == c.ends })
}

// until watches the processes and the positions while it waits.
func (c *chaos) until(what string, holds func() bool) {
	c.Helper()
	deadline := time.Now().Add(patience)
	for tick := time.Tick(25 * time.Millisecond); ; <-tick {
		positions, _ := c.store.List(c.Context()) // fails on a connection from before the restart
		for _, p := range positions {
			c.wentBack = c.wentBack || p.Offset < c.positions[p.Partition]
			c.positions[p.Partition] = p.Offset
		}
		if holds() {
			return
		}
		if i := slices.IndexFunc(c.members[:], func(p *process) bool { return p != nil && p.ended() }); i >= 0 {
			c.Fatalf("waiting until %s, member %d ended: %v", what, i, c.members[i].err)
		}
		if time.Now().After(deadline) {
			c.Fatalf("gave up waiting until %s; at %v of %v, with %+v", what, c.positions, c.ends, c.broker.Group(c.settings.Group))
		}
	}
}

func (c *chaos) countResults() (distinct, repeated int) {
	require.NoError(c, c.db.QueryRow(`SELECT count(*), coalesce(sum(n - 1), 0)::int FROM
		(SELECT count(*) AS n FROM results GROUP BY part, record) AS times`).Scan(&distinct, &repeated))
	return distinct, repeated
}

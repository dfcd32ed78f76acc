//go:build unix

package kafka

import (
	"database/sql"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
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
	testenv.Long(t)
	testChaos(t, kafkatest.Start)
	t.Run("without the guards it does not", func(t *testing.T) {
		c := newChaos(t, kafkatest.Start, memberSettings{ExactlyOnce: true, Unguarded: true})
		c.play(func() bool { return errors.Is(c.history.Check(oracle.ExactlyOnce), oracle.ErrRepeated) })
		assert.ErrorIs(t, c.history.Check(oracle.ExactlyOnce), oracle.ErrRepeated, "the events never made a stale member write")
	})
}

func TestGroupSurvivesChaosOnApacheKafka(t *testing.T) { testChaos(t, kafkatest.Apache) }

func testChaos(t *testing.T, start func(testing.TB) *kafkatest.Broker) {
	for _, semantics := range []oracle.Semantics{oracle.AtLeastOnce, oracle.ExactlyOnce} {
		t.Run(string(semantics), func(t *testing.T) {
			c := newChaos(t, start, memberSettings{ExactlyOnce: semantics == oracle.ExactlyOnce})
			c.play(func() bool { return false })
			for p, end := range c.ends {
				c.history.Add(c.event(oracle.Ends, int32(p), end))
			}
			if err := c.history.Check(semantics); err != nil {
				t.Errorf("%v\n%v", err, &c.history)
			}
		})
	}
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
	reports   *os.File               // to which all members append
	unread    []byte                 // the beginning of a report
	history   oracle.History
}

type process struct {
	cmd     *exec.Cmd
	stdin   io.Closer
	stderr  logBuffer
	reports int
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
	_, err = c.db.Exec(createResults + `; ALTER TABLE results ADD COLUMN seq bigserial`)
	require.NoError(t, err)
	c.reports, err = os.Create(filepath.Join(t.TempDir(), "reports"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.reports.Close() })
	for p := range int32(chaosPartitions) {
		c.history.Add(c.event(oracle.Stored, p, 0)) // which the first look may miss
	}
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
	settings.Client, settings.Number = clients[i%len(clients)].name, byte(i)
	arg, err := json.Marshal(settings)
	require.NoError(c, err)
	p := &process{cmd: testenv.Child(c, "member", string(arg)), done: make(chan struct{})}
	p.cmd.Stderr = &p.stderr
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(c, err)
	reports, err := os.OpenFile(c.reports.Name(), os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(c, err)
	defer reports.Close()
	p.cmd.Stdout = reports
	require.NoError(c, p.cmd.Start())
	go func() {
		defer close(p.done)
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
		p := int32(i % chaosPartitions)
		c.history.Add(c.event(oracle.Produced, p, c.ends[p])) // with one worker, a partition is one key
		c.ends[p]++
	}
	c.produced += n
}

// catchAtWork adds records, and returns as a member is handling them.
func (c *chaos) catchAtWork(i int) {
	p := c.members[i]
	before := p.reports
	c.produce(wave)
	c.until("the member is at work", func() bool { return p.reports > before })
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
		c.observe()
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

func (c *chaos) event(kind oracle.Kind, partition int32, offset int64) oracle.Event {
	return oracle.Event{Kind: kind, Log: oracle.Log{Topic: c.settings.Topic, Partition: partition}, Offset: offset}
}

// observe adds to the history. It reads the positions first, so that all they cover is seen too.
func (c *chaos) observe() {
	positions, err := c.store.List(c.Context())
	c.readReports()
	if err != nil || c.settings.ExactlyOnce && c.takeResults() != nil {
		return // on a connection from before the restart
	}
	for _, p := range positions {
		if p.Offset != c.positions[p.Partition] {
			c.positions[p.Partition] = p.Offset
			c.history.Add(c.event(oracle.Stored, p.Partition, p.Offset))
		}
	}
}

func (c *chaos) readReports() {
	more, err := io.ReadAll(c.reports)
	require.NoError(c, err)
	for c.unread = append(c.unread, more...); len(c.unread) >= memberReport; c.unread = c.unread[memberReport:] {
		member, partition, offset := c.unread[0], int32(c.unread[1]), int64(binary.BigEndian.Uint16(c.unread[2:]))
		if p := c.members[member]; p != nil {
			p.reports++
		}
		if !c.settings.ExactlyOnce {
			c.history.Add(c.event(oracle.Handled, partition, offset))
		}
	}
}

// takeResults moves the rows that have committed to the history.
func (c *chaos) takeResults() error {
	rows, err := c.db.QueryContext(c.Context(), `WITH taken AS (DELETE FROM results RETURNING *) SELECT part, record FROM taken ORDER BY seq`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var partition int32
		var offset int64
		require.NoError(c, rows.Scan(&partition, &offset))
		c.history.Add(c.event(oracle.Handled, partition, offset))
	}
	return rows.Err()
}

//go:build unix && !race

package install

import (
	"bufio"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

const patience = time.Minute // only a failing test waits this long

func TestTheReadmesConsumerResumesAcrossAKill(t *testing.T) {
	const partitions, end, kills = 3, 30_000, 2
	broker, app := kafkatest.Apache(t), buildConsumer(t)
	topic := broker.Name("orders")
	broker.Create(topic, partitions)
	broker.Spread(topic, partitions, partitions*end)

	store, err := offsetstore.NewFileStore(filepath.Join(app, "offsets"))
	require.NoError(t, err)
	defer store.Close()
	stored := func() (offsets [partitions]int64, total int64) {
		positions, err := store.List(t.Context())
		require.NoError(t, err)
		for _, p := range positions {
			offsets[p.Partition] = p.Offset
			total += p.Offset
		}
		return offsets, total
	}

	for run := range kills + 1 {
		next, before := stored()
		c := startConsumer(t, app, broker.Addr, topic)
		var handled []record
		if run < kills {
			// Unread output blocks the handler, so this commit falls amid fetched records.
			deadline := time.Now().Add(patience)
			for tick, now := time.Tick(20*time.Millisecond), before; now == before; <-tick {
				require.True(t, time.Now().Before(deadline), "nothing was committed")
				_, now = stored()
			}
			handled = c.take(2000) // lets it get ahead of the commit
			handled = append(handled, c.kill()...)
		} else {
			require.Less(t, before, int64(partitions*end), "the kills came after the last record")
			handled = c.take(partitions*end - int(before))
			c.interrupt()
		}

		for _, r := range handled {
			require.Equal(t, next[r.partition], r.offset, "run %d must read partition %d from its stored position on", run, r.partition)
			next[r.partition]++
		}
		after, _ := stored()
		for p := range after {
			require.LessOrEqual(t, after[p], next[p], "run %d stored a position past an unhandled record of partition %d", run, p)
		}
	}
	offsets, _ := stored()
	assert.Equal(t, [partitions]int64{end, end, end}, offsets)
}

func TestTheReadmesConsumerRefusesASecondCopyAndDeliversNoAbortedRecord(t *testing.T) {
	broker, app := kafkatest.Apache(t), buildConsumer(t)
	topic := broker.Name("orders")
	broker.Create(topic, 1)
	broker.Begin("aborted", kafkatest.Records(topic, 0, 2)...)(kgo.TryAbort)
	broker.Begin("committed", kafkatest.Records(topic, 0, 2)...)(kgo.TryCommit)
	first := startConsumer(t, app, broker.Addr, topic)
	assert.Equal(t, []record{{0, 3}, {0, 4}}, first.take(2))

	assert.Contains(t, user(nil).fail(t, app, "./app", "-broker", broker.Addr, "-topic", topic), "another consumer has this partition")
	broker.Fill(topic, 0, 1)
	assert.Equal(t, []record{{0, 6}}, first.take(1))
	first.interrupt()
}

// buildConsumer returns a directory with the program, as "app".
func buildConsumer(t *testing.T) string {
	dir := t.TempDir()
	user(nil).run(t, ".", "go", "build", "-o", filepath.Join(dir, "app"), "./testdata/consumer")
	return dir
}

type record struct{ partition, offset int64 }

// consumer is a running testdata/consumer.
type consumer struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Reader
}

// startConsumer runs the program that was built as "app" in dir.
func startConsumer(t *testing.T, dir, broker, topic string) consumer {
	cmd := user(nil).command(t, dir, "./app", "-broker", broker, "-topic", topic)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	watchdog := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = cmd.Wait() // the test's context has killed it, if it still ran
		if t.Failed() {
			t.Logf("the consumer's log:\n%s", &stderr)
		}
	})
	return consumer{t, cmd, bufio.NewReader(stdout)}
}

// take returns the next n handled records, or fewer if the process ends.
func (c consumer) take(n int) (records []record) {
	for range n {
		var r record
		if _, err := fmt.Fscanln(c.stdout, &r.partition, &r.offset); err != nil {
			break
		}
		records = append(records, r)
	}
	return records
}

// kill returns the records that were handled and not yet taken.
func (c consumer) kill() []record {
	require.NoError(c.t, c.cmd.Process.Kill())
	rest := c.take(math.MaxInt)
	require.EqualError(c.t, c.cmd.Wait(), "signal: killed")
	return rest
}

// interrupt stops a consumer that has nothing left to handle.
func (c consumer) interrupt() {
	require.NoError(c.t, c.cmd.Process.Signal(os.Interrupt))
	assert.Empty(c.t, c.take(math.MaxInt))
	require.NoError(c.t, c.cmd.Wait())
}

package kafka

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

const (
	partitions   = 8
	perPartition = 100_000 / partitions

	// A report is padded so that the pipe holds few, and a consumer cannot run
	// far past the point at which the test wants to stop it.
	reportSize = 128
)

// consumerProcess reports each record on stdout as the last act of its handler,
// which with a BatchSize is that of ConsumeBatch. It stops cleanly when stdin ends.
func consumerProcess(args []string) error {
	c := clientNamed(args[0])
	store, err := offsetstore.NewFileStore(args[2])
	if err != nil {
		return err
	}
	defer store.Close()
	cfg := config{Broker: args[1], Topics: []string{args[5]}}
	if cfg.Workers, err = strconv.Atoi(args[3]); err != nil {
		return err
	}
	if cfg.BatchSize, err = strconv.Atoi(args[6]); err != nil {
		return err
	}
	cfg.Checkpoint.AtMostOnce = args[4] == "true"
	cfg.Checkpoint.Interval = 2 * time.Millisecond

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	handle := func(_ context.Context, r record) error {
		if r.Offset%199 == 0 {
			time.Sleep(time.Millisecond) // lets other workers overtake this record
		}
		var report [reportSize]byte
		report[0] = byte(r.Partition)
		binary.BigEndian.PutUint64(report[1:], uint64(r.Offset))
		_, err := os.Stdout.Write(report[:])
		return err
	}
	if cfg.BatchSize == 0 {
		return c.consume(ctx, store, cfg, handle)
	}
	return c.consumeBatch(ctx, store, cfg, func(ctx context.Context, batch []record) error {
		for _, r := range batch {
			if err := handle(ctx, r); err != nil {
				return err
			}
		}
		return nil
	})
}

// ledger counts how often each record was handled, over all processes.
type ledger struct {
	*scene
	dir     string
	stops   int
	end     int64 // of each partition
	times   [partitions][perPartition]int
	repeats int
}

func newLedger(s *scene) *ledger {
	l := &ledger{scene: s, dir: s.useFileStore(), stops: 20, end: perPartition}
	// The loop that saves is shared, so one client's full run stands for all.
	if s.client.name != clients[0].name {
		l.stops, l.end = l.stops/5, l.end/5
	}
	s.seed(partitions, int(l.end))
	return l
}

func (l *ledger) positions() (offsets [partitions]int64) {
	for p := range offsets {
		offsets[p] = max(0, l.stored(int32(p)))
	}
	return offsets
}

// unhandled counts a partition's records in a range that no process handled.
func (l *ledger) unhandled(partition int, from, to int64) (n int) {
	for _, times := range l.times[partition][from:to] {
		if times == 0 {
			n++
		}
	}
	return n
}

// process runs a consumer until it has handled so many new records, and then
// kills it or asks it to stop. It returns the positions before and after.
func (l *ledger) process(fresh int, kill bool) (before, after [partitions]int64) {
	before = l.positions()
	cmd := testenv.Child(l, "consumer", l.client.name, l.cfg.Broker, l.dir,
		strconv.Itoa(l.cfg.Workers), strconv.FormatBool(l.cfg.Checkpoint.AtMostOnce), l.topic, strconv.Itoa(l.cfg.BatchSize))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	require.NoError(l, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(l, err)
	require.NoError(l, cmd.Start())
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()

	reports, report := bufio.NewReader(stdout), make([]byte, reportSize)
	for {
		if _, err := io.ReadFull(reports, report); err != nil {
			break
		}
		p, offset := report[0], int64(binary.BigEndian.Uint64(report[1:]))
		if offset < before[p] {
			l.Fatalf("partition %d: record %d came after %d was stored", p, offset, before[p])
		}
		if l.times[p][offset]++; l.times[p][offset] > 1 {
			l.repeats++
			continue
		}
		if fresh--; fresh == 0 && kill {
			require.NoError(l, cmd.Process.Kill())
		} else if fresh == 0 {
			require.NoError(l, stdin.Close())
		}
	}
	err = cmd.Wait()
	require.LessOrEqual(l, fresh, 0, "the consumer ended early: %v: %s", err, &stderr)
	require.Equal(l, kill, err != nil, "%v: %s", err, &stderr)
	require.NotContains(l, stderr.String(), "DATA RACE")

	after = l.positions()
	for p := range after {
		require.GreaterOrEqual(l, after[p], before[p], "partition %d went back", p)
	}
	return before, after
}

// interrupt stops consumers in turn, and lets one more finish the log. Each
// that is stopped may pass over mayLose records of a partition.
func (l *ledger) interrupt(kill bool, mayLose int) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range l.stops {
		before, after := l.process(1000+rng.IntN(2500), kill)
		for p := range after {
			require.LessOrEqual(l, l.unhandled(p, before[p], after[p]), mayLose,
				"records lost from partition %d between %d and %d", p, before[p], after[p])
		}
	}

	var left int
	var committed int64
	for p, offset := range l.positions() {
		left += l.unhandled(p, offset, l.end)
		committed += offset
	}
	require.Positive(l, committed, "no commit came before a stop, so nothing was tested")
	before, _ := l.process(left, false)
	var lost int
	for p := range before {
		assert.Zero(l, l.unhandled(p, before[p], l.end))
		lost += l.unhandled(p, 0, l.end)
	}
	l.Logf("%d committed before the last run, %d repeated, %d lost", committed, l.repeats, lost)
}

func TestKillsLoseNothingAndRepeatOnlyPastTheLastCommit(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.cfg.Workers = 8
		newLedger(s).interrupt(true, 0)
	})
}

func TestKillsUnderAtMostOnceRepeatNothingAndLoseAtMostABatch(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.cfg.Workers, s.cfg.Checkpoint.AtMostOnce = 8, true
		l := newLedger(s)
		l.interrupt(true, batch)
		assert.Zero(s, l.repeats)
	})
}

func TestKillsLoseNoBatch(t *testing.T) {
	testenv.Long(t)
	eachBroker(t, func(s *scene) {
		s.cfg.Workers, s.cfg.BatchSize = 2, 500
		newLedger(s).interrupt(true, 0)
	})
}

func TestKillsUnderAtMostOnceRepeatNoBatch(t *testing.T) {
	testenv.Long(t)
	eachBroker(t, func(s *scene) {
		s.cfg.Workers, s.cfg.BatchSize, s.cfg.Checkpoint.AtMostOnce = 2, 500, true
		l := newLedger(s)
		l.interrupt(true, s.cfg.BatchSize)
		assert.Zero(s, l.repeats)
	})
}

func TestCleanStopsOfOneWorkerRepeatAndLoseNothing(t *testing.T) {
	testenv.Long(t)
	eachClient(t, func(s *scene) {
		l := newLedger(s)
		l.interrupt(false, 0)
		assert.Zero(s, l.repeats)
	})
}

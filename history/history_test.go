package history_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

var ctx = context.Background()

const day = 24 * time.Hour

// memory is a HistoryStore. before, if set, comes before each read and write, and can fail it.
type memory struct {
	pages  map[string][]byte
	before func() error
}

func newMemory() *memory {
	return &memory{pages: map[string][]byte{}, before: func() error { return nil }}
}

func (m *memory) ListHistory(context.Context) (map[string]int64, error) {
	sizes := map[string]int64{}
	for name, data := range m.pages {
		sizes[name] = int64(len(data)/4096+1) * 4096
	}
	return sizes, nil
}

func (m *memory) ReadHistory(_ context.Context, page string) ([]byte, error) {
	if err := m.before(); err != nil {
		return nil, err
	}
	if m.pages[page] == nil {
		return nil, fs.ErrNotExist
	}
	return m.pages[page], nil
}

func (m *memory) WriteHistory(_ context.Context, page string, data []byte) error {
	if err := m.before(); err != nil {
		return err
	}
	if m.pages[page] = data; len(data) == 0 {
		delete(m.pages, page)
	}
	return nil
}

// thinFor cuts the thinning short after so many reads and writes, as a kill would.
func (m *memory) thinFor(steps int) {
	m.before = func() error {
		if steps--; steps < 0 {
			return errors.ErrUnsupported
		}
		return nil
	}
	_ = history.Thin(ctx, m)
	m.before = func() error { return nil }
}

func sizeOf(t *testing.T, store offsetstore.HistoryStore) (total int64) {
	sizes, err := store.ListHistory(ctx)
	require.NoError(t, err)
	for _, size := range sizes {
		total += size
	}
	return total
}

func running(partition int32, offset int64) history.Note {
	return history.Note{Position: offsetstore.Position{Topic: "orders", Partition: partition, Offset: offset}, At: time.Now().UTC(), Why: history.Running}
}

func add(t *testing.T, store offsetstore.HistoryStore, notes ...history.Note) {
	require.NoError(t, history.Append(ctx, store, notes...))
	require.NoError(t, history.Thin(ctx, store))
}

// notesOf returns one partition's notes in order, with those that are Lost for partition 0.
func notesOf(t *testing.T, store offsetstore.HistoryStore, partition int32) (notes []history.Note) {
	require.NoError(t, history.Read(ctx, store, func(n history.Note) {
		if n.Partition == partition {
			notes = append(notes, n)
		}
	}))
	slices.SortFunc(notes, history.Note.Compare)
	return slices.Compact(notes)
}

// golden has every field, and is what testdata/v1 holds.
func golden() []history.Note {
	at := time.Date(2026, 3, 1, 10, 0, 0, 123456789, time.UTC)
	full := offsetstore.Position{
		Topic: "orders", Offset: 42, TopicID: "Xr3-0_kPQ1uVb7TzLm9aEw", Metadata: " a,\"b\"\r\n\\ é",
		Epoch: offsetstore.Epoch{Number: 0, Offset: 42},
	}
	return []history.Note{
		{Position: offsetstore.Position{Topic: "orders"}, Absent: true, At: at, Why: "before set"},
		{Position: full, At: at.Add(time.Second), Clock: at, Why: history.Started},
		{Position: full, At: at.Add(time.Second), Until: at.Add(time.Hour), Why: history.Stopped},
		{At: at.Add(2 * time.Hour), Until: at.Add(3 * time.Hour), Why: history.Lost},
	}
}

func TestEveryFieldComesBack(t *testing.T) {
	store := newMemory()
	require.NoError(t, history.Append(ctx, store, golden()...))
	assert.Equal(t, golden(), notesOf(t, store, 0))
	require.ErrorIs(t, history.Append(ctx, store, running(0, -1)), offsetstore.ErrInvalid)
}

func TestFormat1IsRead(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir+"/@history", os.DirFS("testdata/v1")))
	store, err := offsetstore.NewFileStore(dir, offsetstore.ReadOnly())
	require.NoError(t, err)
	defer store.Close()
	assert.Equal(t, golden(), notesOf(t, store, 0))
}

// walk notes a consumer that now and then moves back, for 100 days.
func walk(t *testing.T, store *memory, rng *rand.Rand) (truth []history.Note) {
	var offset int64
	for end := time.Now().Add(100 * day); time.Now().Before(end); {
		time.Sleep(time.Duration(1 + rng.Int64N(int64([]time.Duration{time.Minute, 10 * time.Minute, 9 * time.Hour}[rng.IntN(3)]))))
		if offset += rng.Int64N(100); rng.IntN(10) == 0 {
			offset = rng.Int64N(offset + 1)
		}
		truth = append(truth, running(0, offset))
		require.NoError(t, history.Append(ctx, store, truth[len(truth)-1]))
		store.thinFor(rng.IntN(30))
		if len(truth)%20 == 0 {
			requireNeverAhead(t, truth, notesOf(t, store, 0))
		}
	}
	return truth
}

func requireNeverAhead(t *testing.T, truth, kept []history.Note) {
	require.Equal(t, truth[len(truth)-1], kept[len(kept)-1])
	var answer history.Note
	for _, then := range truth {
		if len(kept) > 0 && kept[0] == then {
			answer, kept = then, kept[1:]
		}
		if answer.Offset > then.Offset {
			require.Failf(t, "a rewind would skip records", "at %v the history says %d, and it was %d", then.At, answer.Offset, then.Offset)
		}
	}
	require.Empty(t, kept, "these were never stored")
}

func TestThinningNeverPutsTheHistoryAheadOfTheConsumer(t *testing.T) {
	for seed := range uint64(3) {
		synctest.Test(t, func(t *testing.T) {
			store := newMemory()
			truth := walk(t, store, rand.New(rand.NewPCG(seed, 1)))
			require.NoError(t, history.Thin(ctx, store))
			kept := notesOf(t, store, 0)
			requireNeverAhead(t, truth, kept)
			assert.Less(t, len(kept), len(truth)*3/4)
			assert.Greater(t, kept[0].At, truth[0].At)
			for i, n := range truth[1:] {
				if age := time.Since(n.At); age < 6*time.Hour || age < 88*day && n.Offset < truth[i].Offset {
					assert.Contains(t, kept, n)
				}
			}
		})
	}
}

func TestForgettingThatIsCutShortKeepsTheMoveBack(t *testing.T) {
	for steps := range 10 {
		synctest.Test(t, func(t *testing.T) {
			store, truth := newMemory(), []history.Note{}
			for _, offset := range []int64{500, 100, 200} {
				truth = append(truth, running(0, offset))
				add(t, store, truth[len(truth)-1])
				time.Sleep(time.Duration(offset/500) * 10 * day) // the last two share a page
				time.Sleep(time.Second)
			}
			time.Sleep(10 * day)
			require.NoError(t, history.Thin(ctx, store))
			time.Sleep(100 * day)
			store.thinFor(steps)
			requireNeverAhead(t, truth, notesOf(t, store, 0))
		})
	}
}

func TestThinningKeepsTheSignThatAConsumerFollowedAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newMemory()
		for offset, why := range []string{"set", history.Started, history.Running, history.Stopped, "before set"} {
			time.Sleep(time.Second)
			n := running(0, int64(offset))
			n.Why = why
			add(t, store, n)
		}
		time.Sleep(day)
		add(t, store, running(1, 0))
		notes := notesOf(t, store, 0)
		require.Len(t, notes, 3)
		assert.Equal(t, history.Started, notes[1].Why)
	})
}

func TestAPartitionThatStandsStillKeepsItsNote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, idle := newMemory(), running(1, 7)
		add(t, store, idle)
		for offset := range int64(400) {
			time.Sleep(day)
			add(t, store, running(0, offset))
		}
		assert.Equal(t, []history.Note{idle}, notesOf(t, store, 1))
		assert.Less(t, len(store.pages), 95)
	})
}

var everyNote = flag.Bool("every-note", false, "let the month's test write all its notes, which takes minutes")

func TestAMonthOfAThousandPartitionsStaysUnder32MiB(t *testing.T) {
	testenv.Long(t)
	synctest.Test(t, func(t *testing.T) {
		store, rng := newMemory(), rand.New(rand.NewPCG(1, 2))
		notes := make([]history.Note, 1000)
		var peak int64
		for end := time.Now().Add(31 * day); time.Now().Before(end); {
			// What will be thinned to two notes an hour, or a day, need not have more.
			step := 50 * time.Second
			if left := time.Until(end); !*everyNote && left > 8*day {
				step = 12 * time.Hour
			} else if !*everyNote && left > 7*time.Hour {
				step = 30 * time.Minute
			}
			time.Sleep(step)
			for p, before := range notes {
				n := running(int32(p), before.Offset+rng.Int64N(int64(step/time.Millisecond)))
				n.At = n.At.Add(-time.Duration(rng.Int64N(int64(time.Second))))
				n.Topic, n.TopicID, n.Epoch = "billing.orders.v2", "Xr3-0_kPQ1uVb7TzLm9aEw", offsetstore.Epoch{Number: 7, Offset: n.Offset}
				notes[p] = n
			}
			add(t, store, notes...)
			peak = max(peak, sizeOf(t, store))
		}
		t.Logf("at most %.1f MiB", float64(peak)/(1<<20))
		assert.Less(t, peak, int64(32<<20))

		kept := notesOf(t, store, 999)
		assert.Greater(t, time.Since(kept[0].At), 30*day)
		for i, n := range kept[1:] {
			switch age, gap := time.Since(kept[i].At), n.At.Sub(kept[i].At); {
			case age < 6*time.Hour:
				assert.LessOrEqual(t, gap, time.Minute)
			case age < 7*day:
				assert.LessOrEqual(t, gap, time.Hour)
			}
		}
	})
}

func TestLargeMetadataCostsDetailAndNotRoom(t *testing.T) {
	testenv.Long(t)
	synctest.Test(t, func(t *testing.T) {
		store, rng := newMemory(), rand.New(rand.NewPCG(1, 2))
		notes := make([]history.Note, 200)
		for round := range int64(100) {
			time.Sleep(15 * time.Minute)
			for p := range notes {
				var metadata strings.Builder
				for metadata.Len() < 4000 {
					fmt.Fprintf(&metadata, "%x", rng.Uint64())
				}
				notes[p] = running(int32(p), round)
				notes[p].Metadata = metadata.String()
			}
			add(t, store, notes...)
			require.LessOrEqual(t, sizeOf(t, store), int64(24<<20))
		}
		kept := notesOf(t, store, 0)
		assert.Equal(t, notes[0], kept[len(kept)-1])
	})
}

func TestADamagedPageIsALossAndNeverAnotherPosition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, first := newMemory(), running(0, 1234567)
		add(t, store, first)
		name := slices.Collect(maps.Keys(store.pages))[0]
		whole := store.pages[name]
		lost := history.Note{Why: history.Lost, At: first.At, Until: first.At}
		time.Sleep(time.Minute)
		second := running(0, 9)
		add(t, store, second)
		for i := range whole {
			store.pages[name] = slices.Clone(whole)
			store.pages[name][i] ^= 4
			require.Contains(t, [][]history.Note{{lost, second}, {first, second}}, notesOf(t, store, 0)) // gzip's header has spare bytes
			store.pages[name] = whole[:i]
			require.Equal(t, []history.Note{lost, second}, notesOf(t, store, 0))
		}
		time.Sleep(10 * day)
		require.NoError(t, history.Thin(ctx, store))
		assert.Len(t, store.pages, 1)
		assert.Equal(t, []history.Note{lost, second}, notesOf(t, store, 0))
	})
}

func TestAClockThatStepsBackKeepsTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, beforeStep := newMemory(), running(0, 500)
		beforeStep.At = beforeStep.At.Add(time.Hour)
		add(t, store, beforeStep)
		for _, offset := range []int64{600, 100, 150} {
			time.Sleep(25 * time.Minute)
			add(t, store, running(0, offset), running(0, offset+1))
		}
		var offsets []int64
		for _, n := range notesOf(t, store, 0) {
			offsets = append(offsets, n.Offset)
		}
		assert.Equal(t, []int64{500, 600, 601, 100, 101, 150, 151}, offsets)
	})
}

func TestAReaderMissesNothingThatIsMergedMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, want := newMemory(), []history.Note{}
		for _, offset := range []int64{5, 9} {
			time.Sleep(time.Minute)
			want = append(want, running(0, offset))
			add(t, store, want[len(want)-1])
		}
		time.Sleep(day)
		store.before = func() error {
			store.before = func() error { return nil }
			return history.Thin(ctx, store)
		}
		assert.Equal(t, want, notesOf(t, store, 0))
	})
}

package journal_test

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/journal"
	"github.com/offsetstore/offsetstore/storetest"
)

type position = offsetstore.Position

// children are the programs that tests run as processes of their own.
var children = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	testenv.RunChild(children)
	m.Run()
}

func mustOpen(t testing.TB, dir string, opts ...offsetstore.Option) *journal.Store {
	t.Helper()
	store, err := journal.Open(dir, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

// round is a batch in which four partitions have one offset. It fills two blocks,
// so that it can tear and soon uses up a file.
func round(offset int64) []position {
	batch := make([]position, 4)
	for i := range batch {
		batch[i] = position{Topic: "orders", Partition: int32(i), Offset: offset, Metadata: strings.Repeat(fmt.Sprintf("%9d %d", offset, i), 100)}
	}
	return batch
}

// storedRound fails unless the store holds exactly one whole round.
func storedRound(t testing.TB, store *journal.Store) int64 {
	t.Helper()
	got, err := store.List(t.Context())
	require.NoError(t, err)
	require.NotEmpty(t, got)
	require.Equal(t, round(got[0].Offset), got)
	return got[0].Offset
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(dir string) (offsetstore.OffsetStore, error) { return journal.Open(dir) })
}

func TestOneWriterAtATime(t *testing.T) {
	dir := t.TempDir()
	first := mustOpen(t, dir)
	_, err := journal.Open(dir)
	require.ErrorIs(t, err, offsetstore.ErrLocked)
	_, err = journal.Salvage(dir)
	require.ErrorIs(t, err, offsetstore.ErrLocked)
	require.NoError(t, first.Close())
	mustOpen(t, dir)
}

func TestReadOnlyCreatesNothingAndWritesNothing(t *testing.T) {
	dir := t.TempDir()
	_, err := journal.Open(filepath.Join(dir, "typo"), offsetstore.ReadOnly())
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = journal.Salvage(filepath.Join(dir, "typo"))
	assert.ErrorIs(t, err, fs.ErrNotExist)

	reader := mustOpen(t, dir, offsetstore.ReadOnly())
	assert.ErrorIs(t, reader.Save("orders", 0, 1), offsetstore.ErrReadOnly)
	assert.ErrorIs(t, reader.Delete(t.Context(), "orders", 0), offsetstore.ErrReadOnly)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)

	require.NoError(t, mustOpen(t, dir).Commit(t.Context(), round(7)...))
	assert.EqualValues(t, 7, storedRound(t, reader))
}

func TestEachKindOfStoreRefusesTheOthersDirectory(t *testing.T) {
	journalDir, filesDir := t.TempDir(), t.TempDir()
	files, err := offsetstore.NewFileStore(filesDir)
	require.NoError(t, err)
	require.NoError(t, files.Save("orders", 0, 1))
	writer := mustOpen(t, journalDir)

	for range 2 { // beside their writers, and then without
		for _, opts := range [][]offsetstore.Option{nil, {offsetstore.ReadOnly()}} {
			_, err = journal.Open(filesDir, opts...)
			assert.ErrorContains(t, err, "holds a FileStore")
			_, err = offsetstore.NewFileStore(journalDir, opts...)
			assert.ErrorContains(t, err, "holds a journal")
		}
		require.NoError(t, cmp.Or(files.Close(), writer.Close()))
	}
	assert.NoFileExists(t, filepath.Join(filesDir, "@journal"))
}

func TestAReaderKeepsUpWithALiveWriterAcrossCompactions(t *testing.T) {
	dir := t.TempDir()
	writer := mustOpen(t, dir)
	require.NoError(t, writer.Commit(t.Context(), round(0)...))
	reader := mustOpen(t, dir, offsetstore.ReadOnly())

	var acked atomic.Int64
	var wg sync.WaitGroup
	defer wg.Wait()
	writing, done := context.WithCancel(t.Context())
	wg.Go(func() {
		defer done()
		for offset := int64(1); offset <= 700 && assert.NoError(t, writer.Commit(writing, round(offset)...)); offset++ {
			acked.Store(offset)
		}
	})
	for last := int64(0); writing.Err() == nil; {
		fresh, err := journal.Open(dir, offsetstore.ReadOnly())
		require.NoError(t, err)
		for _, r := range []*journal.Store{fresh, reader} {
			least := max(last, acked.Load())
			last = storedRound(t, r)
			require.GreaterOrEqual(t, last, least)
			require.LessOrEqual(t, last, acked.Load()+1)
		}
		require.NoError(t, fresh.Close())
	}
}

func TestDiskUseFollowsPositionsNotCommits(t *testing.T) {
	dir := t.TempDir()
	store := mustOpen(t, dir)
	batch := make([]position, 100)
	for commit := range 60 { // 24 MB in all
		for i := range batch {
			batch[i] = position{Topic: "orders", Partition: int32(i), Metadata: strings.Repeat(fmt.Sprintf("%5d%5d", commit, i), 400)}
		}
		require.NoError(t, store.Commit(t.Context(), batch...))
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, entries, 2)
	info, err := entries[0].Info()
	require.NoError(t, err)
	assert.Equal(t, "@journal", info.Name())
	assert.Less(t, info.Size(), int64(7<<20))
}

func TestJournalBehavesLikeAMap(t *testing.T) {
	keys := rapid.Custom(func(t *rapid.T) position {
		return position{
			Topic:     rapid.SampledFrom([]string{"a", "B", "a.1"}).Draw(t, "topic"),
			Partition: rapid.OneOf(rapid.Int32Range(0, 70), rapid.Just[int32](math.MaxInt32)).Draw(t, "partition"),
		}
	})
	text := rapid.SampledFrom([]string{"", "", "x", "é\n"})
	ctx, base := t.Context(), t.TempDir()
	testenv.SeedRapid(t, 30)
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		require.NoError(t, err)
		store, err := journal.Open(dir)
		require.NoError(t, err)
		reader, err := journal.Open(dir, offsetstore.ReadOnly())
		require.NoError(t, err)
		defer func() { require.NoError(t, cmp.Or(store.Close(), reader.Close())) }()
		model := map[position]position{}

		t.Repeat(map[string]func(*rapid.T){
			"commit": func(t *rapid.T) {
				batch := rapid.SliceOfN(keys, 0, 30).Draw(t, "keys")
				for i, key := range batch {
					p := &batch[i]
					p.Offset, p.TopicID, p.Metadata = rapid.Int64Min(0).Draw(t, "offset"), text.Draw(t, "id"), text.Draw(t, "metadata")
					model[key] = *p
				}
				require.NoError(t, store.Commit(ctx, batch...))
			},
			"delete": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				require.NoError(t, store.Delete(ctx, key.Topic, key.Partition))
				delete(model, key)
			},
			"reopen": func(t *rapid.T) {
				require.NoError(t, store.Close())
				store, err = journal.Open(dir)
				require.NoError(t, err)
			},
			"": func(t *rapid.T) {
				want := slices.SortedFunc(maps.Values(model), func(a, b position) int {
					return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
				})
				for _, s := range []*journal.Store{store, reader} {
					got, err := s.List(ctx)
					require.NoError(t, err)
					require.Equal(t, want, got)
				}
				for _, p := range want {
					got, err := store.Get(ctx, p.Topic, p.Partition)
					require.NoError(t, err)
					require.Equal(t, p, *got)
				}
			},
		})
	})
}

func TestSalvageDoubtsAllOfAFileThatLostItsHeaderAndItsEnd(t *testing.T) {
	dir := t.TempDir()
	store := mustOpen(t, dir)
	for offset := range int64(5) {
		require.NoError(t, store.Save("orders", 0, offset))
	}
	require.NoError(t, store.Close())
	path := filepath.Join(dir, "@journal")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[3]++
	require.NoError(t, os.WriteFile(path, data[:5*4096], 0o666))

	report, err := journal.Salvage(dir)
	require.NoError(t, err)
	assert.Empty(t, report.Current)
	assert.Equal(t, []position{{Topic: "orders", Offset: 1}}, report.Doubtful)
	kept, err := os.ReadFile(report.Kept)
	require.NoError(t, err)
	assert.Equal(t, data[:5*4096], kept)
}

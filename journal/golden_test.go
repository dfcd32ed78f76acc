package journal

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/disk"
	"github.com/offsetstore/offsetstore/internal/option"
)

const goldenDir = "testdata/golden-v1"

var goldenPositions = []offsetstore.Position{
	{Topic: "audit", Partition: math.MaxInt32, Offset: math.MaxInt64, TopicID: "Xr3-0_kPQ1uVb7TzLm9aEw", Metadata: "é\n"},
	{Topic: "orders", Partition: 0, Offset: 0},
	{Topic: "orders", Partition: 200, Offset: 42, TopicID: "id"},
}

func TestTheGoldenFileOpensWhole(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(goldenDir)))
	for _, opts := range [][]offsetstore.Option{{offsetstore.ReadOnly()}, nil} {
		store, err := Open(dir, opts...)
		require.NoError(t, err)
		got, err := store.List(t.Context())
		require.NoError(t, err)
		assert.Equal(t, goldenPositions, got)
		require.NoError(t, store.Close())
	}
}

// The file has a snapshot, each kind of entry, Close's frame and unused space.
func TestTheGoldenFileIsWhatWeWrite(t *testing.T) {
	dir, err := disk.OpenStore(t.TempDir(), disk.Journal, option.Set{})
	require.NoError(t, err)
	small := defaults
	small.firstLog, small.fullLog = 2*blockSize, 5*blockSize
	small.generation = func() uint64 { return 0x0123456789abcdef }
	store, err := open(&osVolume{dir: dir}, false, small)
	require.NoError(t, err)
	require.NoError(t, store.Commit(t.Context(), goldenPositions[0], offsetstore.Position{Topic: "orders", Partition: 1, Offset: 9}))
	require.NoError(t, store.Commit(t.Context(), goldenPositions[1:]...))
	require.NoError(t, store.Delete(t.Context(), "orders", 1))
	require.NoError(t, store.Close())

	got, err := os.ReadFile(filepath.Join(dir.Path, fileName))
	require.NoError(t, err)
	want, err := os.ReadFile(filepath.Join(goldenDir, fileName))
	require.NoError(t, err)
	assert.True(t, string(want) == string(got), "the format has changed")
}

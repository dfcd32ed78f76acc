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

const goldenV1, goldenV2 = "testdata/golden-v1", "testdata/golden-v2"

var goldenPositions = model{
	{Topic: "audit", Partition: math.MaxInt32, Offset: math.MaxInt64, TopicID: "Xr3-0_kPQ1uVb7TzLm9aEw", Metadata: "é\n"},
	{Topic: "orders", Partition: 0, Offset: 0},
	{Topic: "orders", Partition: 200, Offset: 42, TopicID: "id"},
}

var goldenEpochs = model{
	{Topic: "payments", Partition: 0, Offset: 7, Epoch: offsetstore.Epoch{Number: 0, Offset: 7}},
	{Topic: "payments", Partition: 1, Offset: 8, Epoch: offsetstore.Epoch{Number: math.MaxInt32, Offset: 8}},
	{Topic: "payments", Partition: 2, Offset: 9},
}

func readGolden(t *testing.T, dir string) []byte {
	file, err := os.ReadFile(filepath.Join(dir, fileName))
	require.NoError(t, err)
	return file
}

func TestTheGoldenFilesOpenWholeAndUnchanged(t *testing.T) {
	for golden, want := range map[string]model{goldenV1: goldenPositions, goldenV2: goldenPositions.with(goldenEpochs...)} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(golden)))
		for _, opts := range [][]offsetstore.Option{{offsetstore.ReadOnly()}, nil} {
			require.NoError(t, requireHolds(t, func() (*Store, error) { return Open(dir, opts...) }, want).Close())
		}
		assert.True(t, string(readGolden(t, golden)) == string(readGolden(t, dir)), golden)
	}
}

// The file has a lap in each region, a snapshot, each kind of entry, Close's frame and
// unused space.
func TestTheGoldenFileIsWhatWeWrite(t *testing.T) {
	dir, err := disk.OpenStore(t.TempDir(), disk.Journal, option.Set{})
	require.NoError(t, err)
	small := defaults
	small.firstLog, small.fullLog = 5*blockSize, 5*blockSize
	small.random = func() uint64 { return 0x0123456789abcdef }
	store, err := open(&osVolume{dir: dir}, false, small)
	require.NoError(t, err)
	for offset := range int64(3) {
		require.NoError(t, store.Save("orders", 1, offset))
	}
	require.NoError(t, store.Commit(t.Context(), goldenPositions...))
	require.NoError(t, store.Commit(t.Context(), goldenEpochs...))
	require.NoError(t, store.Delete(t.Context(), "orders", 1))
	require.EqualValues(t, 1, store.log.lap.number())
	require.NoError(t, store.Close())
	assert.True(t, string(readGolden(t, goldenV2)) == string(readGolden(t, dir.Path)), "the format has changed")
}

// Progress is a field that holds for what follows, so its neighbours must not get it.
func TestTheGoldenProgressIsWhatWeWriteAndRead(t *testing.T) {
	const golden = "\x00\x01a" + "\x03\x02\x04AAAA\x04\x07" + "\x01\x02id\x00\x05\x08" + "\x03\x02\x00\x06\x09"
	var e encoder
	e.put("a", 0, 7, noEpoch, extra{progress: "AAAA"})
	e.put("a", 1, 8, noEpoch, extra{topicID: "id", progress: "AAAA"})
	e.put("a", 2, 9, noEpoch, extra{topicID: "id"})
	assert.Equal(t, golden, string(e.frame))

	read := state{}
	require.True(t, read.apply([]byte(golden), version))
	assert.Equal(t, []offsetstore.Position{
		{Topic: "a", Offset: 7, Progress: offsetstore.Progress{Offset: 7, Data: "AAAA"}},
		{Topic: "a", Partition: 1, Offset: 8, TopicID: "id", Progress: offsetstore.Progress{Offset: 8, Data: "AAAA"}},
		{Topic: "a", Partition: 2, Offset: 9, TopicID: "id"},
	}, read.list())
}

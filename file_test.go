package offsetstore_test

import (
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

// children are the programs that tests run as processes of their own.
var children = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	testenv.RunChild(children)
	m.Run()
}

func open(t testing.TB, dir string, opts ...offsetstore.Option) *offsetstore.FileStore {
	t.Helper()
	store, err := offsetstore.NewFileStore(dir, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func load(t testing.TB, store offsetstore.OffsetStore, topic string, partition int32) int64 {
	t.Helper()
	offset, err := store.Load(topic, partition)
	require.NoError(t, err)
	require.NotNil(t, offset)
	return *offset
}

func writeFile(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, filepath.FromSlash(name))
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

// files returns the content of the files under dir by name, without lock files.
func files(t testing.TB, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() || d.Name() == "@lock" {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = string(data)
		return err
	}))
	return found
}

// tempDir is t.TempDir as the store spells it in errors: without links.
func tempDir(t testing.TB) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	return dir
}

func TestASavedOffsetIsLoadedAfterARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "there", "yet")
	store := open(t, dir)
	require.NoError(t, store.Save("orders", 3, 42))
	require.NoError(t, store.Close())

	assert.Equal(t, map[string]string{"orders/3.offset": "42\n"}, files(t, dir))
	assert.EqualValues(t, 42, load(t, open(t, dir), "orders", 3))
}

func TestAnAbsentFileIsNil(t *testing.T) {
	store := open(t, t.TempDir())
	require.NoError(t, store.Save("orders", 0, 1))
	for _, topic := range []string{"orders", "never-saved"} {
		offset, err := store.Load(topic, 1)
		require.NoError(t, err)
		assert.Nil(t, offset)
	}
}

func TestTheGoldenDirectoryIsReadAndWrittenUnchanged(t *testing.T) {
	const golden = "testdata/golden-v1"
	want := []offsetstore.Position{
		{Topic: "audit.log_v2-EU", Partition: math.MaxInt32, Offset: 7, TopicID: "id", Metadata: "line one\nsay \"<é>\" \\ \x01"},
		{Topic: "orders", Partition: 0, Offset: 42},
		{Topic: "orders", Partition: 2, Offset: 0},
		{Topic: "orders", Partition: 10, Offset: math.MaxInt64, TopicID: "Xr3-0_kPQ1uVb7TzLm9aEw"},
	}
	got, err := open(t, golden, offsetstore.ReadOnly()).List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, want, got)

	dir := t.TempDir()
	require.NoError(t, open(t, dir).Commit(t.Context(), want...))
	assert.Equal(t, files(t, golden), files(t, dir))
}

func TestNoTopicReachesOutsideTheDirectory(t *testing.T) {
	outer := t.TempDir()
	writeFile(t, outer, "0.offset", "5\n")
	store := open(t, filepath.Join(outer, "store"))
	for _, topic := range []string{"", ".", "..", "../x", "a/../..", `..\x`, "/abs", outer, "C:", "a/b", "a\x00", "a b", "@lock", "é", "．．", strings.Repeat("a", 250)} {
		_, err := store.Load(topic, 0)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, "%q", topic)
		assert.ErrorIs(t, store.Save(topic, 0, 1), offsetstore.ErrInvalid, "%q", topic)
		assert.ErrorIs(t, store.Delete(t.Context(), topic, 0), offsetstore.ErrInvalid, "%q", topic)
	}
	assert.Equal(t, map[string]string{"0.offset": "5\n"}, files(t, outer))
}

func TestWhatIsNotOursIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	want := map[string]string{}
	for _, name := range []string{
		"README", ".DS_Store", "0.offset", "lost+found/1.offset", "System Volume Information/x", "backup/orders/0.offset",
		"orders/notes.txt", "orders/0.offset.bak", "orders/01.offset", "orders/-1.offset", "orders/.tmp/notes.txt", "orders/.tmp/deep/.0.offset1",
	} {
		writeFile(t, dir, name, "theirs")
		want[name] = "theirs"
	}
	writeFile(t, dir, "orders/.tmp/.0.offset8812", "left by a crash")

	store := open(t, dir)
	assert.Equal(t, want, files(t, dir), "only the crash's leftover is swept")
	require.NoError(t, store.Save("orders", 0, 9))
	got, err := store.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders", Offset: 9}}, got)

	_, err = store.Load("README", 0)
	assert.ErrorContains(t, err, "not a directory")
	assert.ErrorContains(t, store.Save("README", 0, 1), "not a directory")
	require.NoError(t, store.Delete(t.Context(), "orders", 0))
	assert.Equal(t, want, files(t, dir))
}

func TestABadDirectoryFailsAtOpen(t *testing.T) {
	file := writeFile(t, t.TempDir(), "file", "x")
	for _, opts := range [][]offsetstore.Option{nil, {offsetstore.ReadOnly()}} {
		_, err := offsetstore.NewFileStore(file, opts...)
		assert.ErrorContains(t, err, file)
		assert.ErrorIs(t, err, syscall.ENOTDIR)
		_, err = offsetstore.NewFileStore("", opts...)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid)
	}
	_, err := offsetstore.NewFileStore(t.TempDir(), offsetstore.ReadOnly(), offsetstore.Exclusive())
	assert.ErrorIs(t, err, offsetstore.ErrInvalid)
}

func TestReadOnlyCreatesAndLocksNothing(t *testing.T) {
	dir := t.TempDir()
	_, err := offsetstore.NewFileStore(filepath.Join(dir, "typo"), offsetstore.ReadOnly())
	assert.ErrorIs(t, err, fs.ErrNotExist)

	reader := open(t, dir, offsetstore.ReadOnly())
	assert.ErrorIs(t, reader.Save("orders", 0, 1), offsetstore.ErrReadOnly)
	assert.ErrorIs(t, reader.Delete(t.Context(), "orders", 0), offsetstore.ErrReadOnly)
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Empty(t, entries)

	require.NoError(t, open(t, dir, offsetstore.Exclusive()).Save("orders", 0, 2))
	assert.EqualValues(t, 2, load(t, reader, "orders", 0))
}

func TestExclusiveAndOtherWritersKeepEachOtherOut(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, dir), open(t, dir)
	for _, writer := range []*offsetstore.FileStore{first, second} {
		_, err := offsetstore.NewFileStore(dir, offsetstore.Exclusive())
		require.ErrorIs(t, err, offsetstore.ErrLocked)
		require.NoError(t, writer.Close())
	}
	alone := open(t, dir, offsetstore.Exclusive())
	_, err := offsetstore.NewFileStore(dir)
	require.ErrorIs(t, err, offsetstore.ErrLocked)
	require.NoError(t, alone.Close())
	open(t, dir)
}

func TestARemovedTopicDirectoryIsMadeAgain(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	for i, gone := range []string{"orders", "orders/.tmp"} {
		require.NoError(t, store.Save("orders", 0, 9))
		require.NoError(t, os.RemoveAll(filepath.Join(dir, gone)))
		require.NoError(t, store.Save("orders", 0, int64(i)))
		assert.EqualValues(t, i, load(t, store, "orders", 0))
	}
}

func TestChangingDirectoryDoesNotMoveTheStore(t *testing.T) {
	home, elsewhere := t.TempDir(), t.TempDir()
	t.Chdir(home)
	store := open(t, "offsets")
	t.Chdir(elsewhere)
	require.NoError(t, store.Save("orders", 0, 1))
	assert.Equal(t, map[string]string{"offsets/orders/0.offset": "1\n"}, files(t, home))
}

func TestOneFailingPartitionDoesNotStopABatch(t *testing.T) {
	dir := tempDir(t)
	writeFile(t, dir, "blocked", "a file where the topic's directory belongs")
	store := open(t, dir)
	err := store.Commit(t.Context(), offsetstore.Position{Topic: "blocked", Partition: 4, Offset: 1}, offsetstore.Position{Topic: "orders", Offset: 2})

	var failure *offsetstore.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, offsetstore.Error{Op: "save", Topic: "blocked", Partition: 4, Path: filepath.Join(dir, "blocked", "4.offset"), Err: failure.Err}, *failure)
	assert.EqualValues(t, 2, load(t, store, "orders", 0))
}

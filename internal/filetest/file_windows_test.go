package filetest_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

// windowsStore is a FileStore in which partition 0 of "orders" is at 1.
type windowsStore struct {
	*offsetstore.FileStore
	dir  string
	file string // that partition's
}

func newWindowsStore(t *testing.T, dir string) windowsStore {
	t.Helper()
	s, err := offsetstore.NewFileStore(dir)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	require.NoError(t, s.Save("orders", 0, 1))
	return windowsStore{FileStore: s, dir: dir, file: filepath.Join(dir, "orders", "0.offset")}
}

func (s windowsStore) holdsOnly(t *testing.T, offset int64) {
	t.Helper()
	all, err := s.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders", Offset: offset}}, all)
	litter, err := filepath.Glob(filepath.Join(s.dir, "orders", ".tmp", "*.offset*"))
	require.NoError(t, err)
	assert.Empty(t, litter)
}

func (s windowsStore) refuses(t *testing.T, topic, why string) {
	t.Helper()
	offset, loadErr := s.Load(topic, 0)
	assert.Nil(t, offset, topic)
	for op, err := range map[string]error{"load": loadErr, "save": s.Save(topic, 0, 2), "delete": s.Delete(t.Context(), topic, 0)} {
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, "%s %s", op, topic)
		assert.ErrorContains(t, err, why, "%s %s", op, topic)
	}
	err := s.Commit(t.Context(), offsetstore.Position{Topic: "orders", Offset: 2}, offsetstore.Position{Topic: topic, Offset: 3})
	assert.ErrorIs(t, err, offsetstore.ErrInvalid, "commit %s", topic)
	s.holdsOnly(t, 1)
}

func TestWindowsRefusesNamesItCannotHold(t *testing.T) {
	s := newWindowsStore(t, t.TempDir())
	for _, topic := range []string{"CON", "con", "Prn", "aux", "NUL", "nul.x", "aux.a.b", "COM1", "com9.log", "LPT1", "lpt9"} {
		s.refuses(t, topic, "device")
	}
	for _, topic := range []string{"a.", "orders.", "orders..", "..."} {
		s.refuses(t, topic, "ends in a dot")
	}
}

func TestWindowsKeepsNamesThatOnlyResembleReservedOnes(t *testing.T) {
	s := newWindowsStore(t, t.TempDir())
	for i, topic := range []string{"console", "null", "com", "com10", "x.nul", ".con", "aux-1", "con_"} {
		require.NoError(t, s.Save(topic, 0, int64(i)))
		got, err := s.Get(t.Context(), topic, 0)
		require.NoError(t, err)
		assert.Equal(t, &offsetstore.Position{Topic: topic, Offset: int64(i)}, got)
	}
}

func TestWindowsRefusesAnotherSpellingOfAStoredTopic(t *testing.T) {
	s := newWindowsStore(t, t.TempDir())
	for _, topic := range []string{"Orders", "ORDERS", "orderS"} {
		s.refuses(t, topic, `from "orders"`)
	}
}

func TestWindowsRefusesTwoNewSpellingsInOneBatch(t *testing.T) {
	s := newWindowsStore(t, t.TempDir())
	for _, topic := range strings.Split("abcdefghijklmnopqrst", "") { // the two race for the directory
		err := s.Commit(t.Context(),
			offsetstore.Position{Topic: topic, Offset: 2},
			offsetstore.Position{Topic: strings.ToUpper(topic), Offset: 3})
		require.ErrorIs(t, err, offsetstore.ErrInvalid)
	}
	s.holdsOnly(t, 1)
}

func TestWindowsWaitsForAReaderThatLetsGo(t *testing.T) {
	// The bubble's clock moves only while the store waits.
	synctest.Test(t, func(t *testing.T) {
		s := newWindowsStore(t, t.TempDir())
		whileOpen := func(op func() error) {
			reader, err := os.Open(s.file)
			require.NoError(t, err)
			start := time.Now()
			time.AfterFunc(time.Second, func() { assert.NoError(t, reader.Close()) })
			require.NoError(t, op())
			assert.GreaterOrEqual(t, time.Since(start), time.Second, "the reader was not in the way")
		}

		whileOpen(func() error { return s.Save("orders", 0, 2) })
		s.holdsOnly(t, 2)
		whileOpen(func() error { return s.Delete(t.Context(), "orders", 0) })
		assert.NoFileExists(t, s.file)
	})
}

func TestWindowsKeepsTheOldOffsetWhileAReaderStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newWindowsStore(t, t.TempDir())
		reader, err := os.Open(s.file)
		require.NoError(t, err)
		defer reader.Close()

		start := time.Now()
		for _, err := range []error{s.Save("orders", 0, 2), s.Delete(t.Context(), "orders", 0)} {
			assert.ErrorContains(t, err, "0.offset")
			assert.ErrorContains(t, err, "has the file open")
		}
		assert.InDelta(t, 4, time.Since(start).Seconds(), 0.1, "each waits two seconds")
		s.holdsOnly(t, 1)
		text, err := io.ReadAll(reader)
		require.NoError(t, err)
		assert.Equal(t, "1\n", string(text))

		require.NoError(t, reader.Close())
		require.NoError(t, s.Save("orders", 0, 3))
		s.holdsOnly(t, 3)
	})
}

func TestWindowsReplacesAReadOnlyFile(t *testing.T) {
	s := newWindowsStore(t, t.TempDir())
	require.NoError(t, os.Chmod(s.file, 0o444))
	require.NoError(t, s.Save("orders", 0, 2))
	s.holdsOnly(t, 2)
	info, err := os.Stat(s.file)
	require.NoError(t, err)
	assert.EqualValues(t, 0o666, info.Mode().Perm())
}

func TestWindowsDoesNotWaitForADirectoryInAFilesPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newWindowsStore(t, t.TempDir())
		require.NoError(t, os.Mkdir(filepath.Join(s.dir, "orders", "1.offset"), 0o777))
		start := time.Now()
		assert.ErrorIs(t, s.Save("orders", 1, 2), syscall.EISDIR)
		assert.Zero(t, time.Since(start))
	})
}

func TestWindowsTakesLongPaths(t *testing.T) {
	long := strings.Repeat("d", 200)
	for _, prefix := range []string{"", `\\?\`} {
		s := newWindowsStore(t, prefix+filepath.Join(t.TempDir(), long, long))
		want := offsetstore.Position{Topic: strings.Repeat("t", 249), Offset: 2}
		require.NoError(t, s.Commit(t.Context(), want))
		got, err := s.Get(t.Context(), want.Topic, 0)
		require.NoError(t, err)
		assert.Equal(t, &want, got)
		require.NoError(t, s.Delete(t.Context(), want.Topic, 0))
		s.holdsOnly(t, 1)
	}
}

// Package filetest holds the tests of FileStore that need strace, child processes
// or one operating system, its model check and its benchmarks. It exports the
// helpers that they share with the root package's tests.
package filetest

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

// Open returns a store that is closed when the test ends.
func Open(t testing.TB, dir string, opts ...offsetstore.Option) *offsetstore.FileStore {
	t.Helper()
	store, err := offsetstore.NewFileStore(dir, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

// Load returns an offset that must be stored.
func Load(t testing.TB, store offsetstore.OffsetStore, topic string, partition int32) int64 {
	t.Helper()
	offset, err := store.Load(topic, partition)
	require.NoError(t, err)
	require.NotNil(t, offset)
	return *offset
}

// WriteFile makes the file name under dir, with its directories, and returns its path.
func WriteFile(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, filepath.FromSlash(name))
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

// Files returns the content of the files under dir by name, without lock files.
func Files(t testing.TB, dir string) map[string]string {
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

// TempDir is t.TempDir as the store spells it in errors: without links.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	return dir
}

package filetest_test

import (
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

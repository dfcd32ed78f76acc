package facts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/facts"
	"github.com/offsetstore/offsetstore/internal/filetest"
)

func read(t *testing.T, store offsetstore.HistoryStore) *facts.Book {
	book := facts.NewBook(store, func(err error) { t.Error(err) })
	require.NoError(t, book.Read(t.Context()))
	return book
}

var firstStart = facts.Start{
	Topics:   map[string]facts.Topic{"orders": {ID: "id", Partitions: 2}, "awaited": {}, "orders-unsure": {Partitions: -1}},
	Patterns: []*regexp.Regexp{regexp.MustCompile("^orders")},
}

func TestFormat1IsRead(t *testing.T) {
	book := read(t, filetest.Open(t, "testdata/v1", offsetstore.ReadOnly()))
	assert.Equal(t, "billing", book.Group())
	assert.True(t, book.Has(facts.Mark{Topic: "orders", Partition: 1}))
	assert.True(t, book.Has(facts.Mark{Topic: "orders", Mirror: "dashboard"}))
	assert.False(t, book.Has(facts.Mark{Topic: "orders"}))
	assert.Equal(t, facts.Starts{firstStart}, book.Starts())
}

func TestWhatIsNewToAStart(t *testing.T) {
	for _, c := range []struct {
		topic     string
		partition int32
		id        string
		want      bool
	}{
		{"orders", 1, "id", false}, {"orders", 1, "", false}, {"orders", 2, "id", true}, {"orders", 0, "another", true},
		{"awaited", 0, "id", true}, {"orders-eu", 0, "id", true}, {"orders-unsure", 0, "id", false}, {"payments", 0, "id", false},
	} {
		assert.Equal(t, c.want, facts.Starts{firstStart}.IsNew(core.Key{Topic: c.topic, Partition: c.partition}, c.id), "%+v", c)
	}
}

func TestRivalsThatMergePagesLoseNoFact(t *testing.T) {
	const writers, each = 3, 60
	store := filetest.Open(t, t.TempDir())
	require.NoError(t, read(t, store).ClaimFor(t.Context(), "billing"))
	var writing sync.WaitGroup
	for writer := range writers {
		book := read(t, store)
		book.AddStart(facts.Start{Topics: map[string]facts.Topic{fmt.Sprint(writer): {}}})
		writing.Go(func() {
			for partition := range int32(each) {
				book.Mark(facts.Mark{Topic: fmt.Sprint(writer), Partition: partition})
				assert.NoError(t, book.Read(t.Context()))
				assert.NoError(t, book.Write(t.Context()))
			}
		})
	}
	writing.Wait()

	book := read(t, store)
	assert.Equal(t, "billing", book.Group())
	assert.Len(t, book.Starts(), writers)
	for writer := range writers {
		for partition := range int32(each) {
			require.True(t, book.Has(facts.Mark{Topic: fmt.Sprint(writer), Partition: partition}))
		}
	}
	pages, err := store.ListHistory(t.Context())
	require.NoError(t, err)
	assert.Less(t, len(pages), 40)
}

func TestADamagedPageIsNamedAndPassedOver(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "@facts", "facts1-0-0"), []byte("junk"), 0o666))
	var told error
	book := facts.NewBook(filetest.Open(t, dir), func(err error) { told = err })
	require.NoError(t, book.Read(t.Context()))
	assert.ErrorContains(t, told, "facts1-0-0")
	assert.Equal(t, "billing", book.Group())
}

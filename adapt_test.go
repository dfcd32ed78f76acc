package offsetstore_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

// wrapper has every method of Store, and changes only Load and Save.
type wrapper struct {
	*offsetstore.MemoryStore
	saved []int64
}

var errRefused = errors.New("refused")

func (w *wrapper) Load(string, int32) (*int64, error) {
	sentinel := int64(-1)
	return &sentinel, nil
}

func (w *wrapper) Save(_ string, partition int32, offset int64) error {
	if partition == 1 {
		return errRefused
	}
	w.saved = append(w.saved, offset)
	return nil
}

func TestAdaptNeverBypassesAWrapper(t *testing.T) {
	w := &wrapper{MemoryStore: offsetstore.NewMemoryStore()}
	store := offsetstore.Adapt(w)
	err := store.Commit(t.Context(),
		offsetstore.Position{Topic: "t", Partition: 0, Offset: 9},
		offsetstore.Position{Topic: "t", Partition: 1, Offset: 6},
		offsetstore.Position{Topic: "t", Partition: 2, Offset: 7},
		offsetstore.Position{Topic: "t", Partition: 0, Offset: 5})
	assert.Equal(t, []int64{5, 7}, w.saved)
	require.ErrorIs(t, err, errRefused)
	assert.EqualError(t, err, `offsetstore: save "t" partition 1: refused`)

	_, err = store.Get(t.Context(), "t", 0)
	assert.ErrorIs(t, err, offsetstore.ErrCorrupt, "a negative offset is no position")
	_, err = store.List(t.Context())
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorIs(t, store.Delete(t.Context(), "t", 0), errors.ErrUnsupported)

	require.NoError(t, store.Close())
	assert.ErrorIs(t, w.Commit(t.Context()), offsetstore.ErrClosed)
}

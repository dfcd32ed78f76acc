package filetest_test

import (
	"cmp"
	"maps"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func TestFileStoreBehavesLikeAMap(t *testing.T) {
	type position = offsetstore.Position
	keys := rapid.Custom(func(t *rapid.T) position {
		return position{
			Topic:     rapid.SampledFrom([]string{"a", "a.1", "a-1", ".tmp", "0.offset"}).Draw(t, "topic"),
			Partition: rapid.SampledFrom([]int32{0, 2, 10, math.MaxInt32}).Draw(t, "partition"),
		}
	})
	text := rapid.StringMatching(`[^\x00]{0,8}`)
	positions := rapid.Custom(func(t *rapid.T) position {
		p := keys.Draw(t, "key")
		p.Offset, p.TopicID, p.Metadata = rapid.Int64Min(0).Draw(t, "offset"), text.Draw(t, "id"), text.Draw(t, "metadata")
		if p.Offset > 0 && rapid.Bool().Draw(t, "has an epoch") {
			p.Epoch = offsetstore.Epoch{Number: rapid.Int32Min(0).Draw(t, "epoch"), Offset: p.Offset}
		}
		return p
	})
	keyOf := func(p position) position { return position{Topic: p.Topic, Partition: p.Partition} }

	ctx, base := t.Context(), t.TempDir()
	testenv.SeedRapid(t, 25)
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		require.NoError(t, err)
		store, err := offsetstore.NewFileStore(dir)
		require.NoError(t, err)
		defer func() { require.NoError(t, store.Close()) }()
		model := map[position]position{}

		t.Repeat(map[string]func(*rapid.T){
			"save": func(t *rapid.T) {
				p := positions.Draw(t, "position")
				require.NoError(t, store.Save(p.Topic, p.Partition, p.Offset))
				model[keyOf(p)] = position{Topic: p.Topic, Partition: p.Partition, Offset: p.Offset}
			},
			"commit": func(t *rapid.T) {
				batch := rapid.SliceOfN(positions, 0, 6).Draw(t, "batch")
				require.NoError(t, store.Commit(ctx, batch...))
				for _, p := range batch {
					model[keyOf(p)] = p
				}
			},
			"commit an invalid batch": func(t *rapid.T) {
				err := store.Commit(ctx, positions.Draw(t, "position"), position{Topic: "a", Offset: -1})
				require.ErrorIs(t, err, offsetstore.ErrInvalid)
			},
			"delete": func(t *rapid.T) {
				k := keys.Draw(t, "key")
				require.NoError(t, store.Delete(ctx, k.Topic, k.Partition))
				delete(model, k)
			},
			"get": func(t *rapid.T) {
				k := keys.Draw(t, "key")
				got, err := store.Get(ctx, k.Topic, k.Partition)
				require.NoError(t, err)
				if want, ok := model[k]; ok {
					require.Equal(t, &want, got)
				} else {
					require.Nil(t, got)
				}
			},
			"reopen": func(t *rapid.T) {
				require.NoError(t, store.Close())
				store, err = offsetstore.NewFileStore(dir)
				require.NoError(t, err)
			},
			"": func(t *rapid.T) {
				got, err := store.List(ctx)
				require.NoError(t, err)
				require.Equal(t, slices.SortedFunc(maps.Values(model), func(a, b position) int {
					return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
				}), got)
			},
		})
	})
}

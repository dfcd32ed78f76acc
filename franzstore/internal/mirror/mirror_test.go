package mirror

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

func TestAPartitionThatWasGivenUpIsNotSentUntilItIsOursAgain(t *testing.T) {
	var sent []offsetstore.Position
	m := New(func(_ context.Context, due []offsetstore.Position) error { sent = append(sent, due...); return nil }, nil)
	at := func(offset int64) offsetstore.Position { return offsetstore.Position{Topic: "orders", Offset: offset} }

	m.Start(at(1))
	m.GiveUp([]source.Key{{Topic: "orders"}})
	m.Update(at(2))
	m.Flush()
	require.Empty(t, sent)

	m.Start(at(8))
	m.Update(at(9))
	m.Flush()
	require.Equal(t, []offsetstore.Position{at(9)}, sent)
}

func TestNothingIsKeptOfAPartitionThatIsGone(t *testing.T) {
	m := New(nil, nil)
	m.Start(offsetstore.Position{Topic: "ours"})
	m.GiveUp([]source.Key{{Topic: "theirs"}})
	m.Forget(func(source.Key) bool { return true })
	require.Empty(t, m.entries)
	require.Empty(t, m.givenUp)
}

package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Kafka itself would take such a commit from a member that has joined again.
func TestAClaimThatWasReleasedOrReplacedCannotCommit(t *testing.T) {
	src, err := NewSource([]kgo.Opt{NoDialer})
	require.NoError(t, err)
	defer src.Close()
	offsets, key := src.Offsets("billing"), source.Key{Topic: "orders"}
	commit := func(token int64) error {
		return offsets.commit(t.Context(), []offsetstore.Position{{Topic: key.Topic, Token: token}}, defaultMetadata)
	}
	old, latest := offsets.issue(key), offsets.issue(key)
	assert.ErrorIs(t, commit(old), offsetstore.ErrFenced)
	assert.ErrorIs(t, commit(latest), errNotJoined)
	offsets.release([]source.Key{key})
	assert.ErrorIs(t, commit(latest), offsetstore.ErrFenced)
}

package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

// notInlined makes an option whose function has another address than an inlined copy's.
var notInlined = kgo.KeepControlRecords

func TestOverriddenOptionsAreKnownWhereverTheyWereMade(t *testing.T) {
	assert.Equal(t, []string{"kgo.KeepControlRecords", "kgo.WithContext"}, WithoutEffect([]kgo.Opt{kgo.WithContext(t.Context()), notInlined()}))
	assert.Empty(t, WithoutEffect(append([]kgo.Opt{kgo.Rack("a"), kgo.DisableFetchSessions(), kgo.WithHooks(), nil}, defaults...)))
}

package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOptionsWithoutEffectAreNamed(t *testing.T) {
	assert.Equal(t, []string{"kgo.ConsumeResetOffset", "kgo.KeepControlRecords"},
		WithoutEffect([]kgo.Opt{kgo.KeepControlRecords(), kgo.ConsumeTopics("a"), kgo.ConsumerGroup("g"), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart())}))
	assert.Empty(t, WithoutEffect(append([]kgo.Opt{kgo.Rack("a"), kgo.DisableFetchSessions(), kgo.WithHooks()}, defaults...)))
}

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
)

func TestEveryOrderIsHandledOnceAcrossTheInterruption(t *testing.T) {
	cluster, err := kfake.NewCluster()
	require.NoError(t, err)
	defer cluster.Close()
	for _, brokers := range []string{"", strings.Join(cluster.ListenAddrs(), ",")} {
		var out strings.Builder
		require.NoError(t, run(t.Context(), brokers, &out))
		first, second, _ := strings.Cut(out.String(), "A new consumer")
		assert.Equal(t, 5, strings.Count(first, "handled partition"))
		assert.Contains(t, second, "12 of 12 orders handled, 0 repeated.")
	}
}

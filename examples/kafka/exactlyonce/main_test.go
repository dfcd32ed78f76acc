package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFailedBatchLeavesEachOrderOnce(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), "", &out))
	assert.Contains(t, out.String(), "The first consumer failed")
	assert.Contains(t, out.String(), "1000 rows, for 1000 of 1000 orders")
}

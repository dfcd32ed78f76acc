//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachOrderIsInExactlyOneFile(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), "", &out))
	assert.Contains(t, out.String(), "has 300 orders")
	assert.Contains(t, out.String(), "1000 lines, for 1000 of 1000 orders")
}

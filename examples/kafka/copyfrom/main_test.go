package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/testdb"
)

func TestASecondRunAddsNoRow(t *testing.T) {
	testdb.UseNewSchema(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), "", &out))
	assert.Equal(t, strings.Repeat("1000 rows for 1000 orders\n", 2), out.String())
}

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
)

func TestEveryOrderIsHandledOnceAcrossTheRestart(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.ShowRestart(t.Context(), "", &out, consume))
	for i := range 10 {
		assert.Equal(t, 1, strings.Count(out.String(), fmt.Sprintf(": order-%d\n", i+1)), out.String())
	}
}

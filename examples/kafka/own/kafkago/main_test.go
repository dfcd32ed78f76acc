package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
)

// lockedWriter takes the lines of several partitions at once, as a terminal does.
type lockedWriter struct {
	sync.Mutex
	to io.Writer
}

func (w *lockedWriter) Write(line []byte) (int, error) {
	w.Lock()
	defer w.Unlock()
	return w.to.Write(line)
}

func TestEveryOrderIsPrintedOnceAcrossTheRestart(t *testing.T) {
	var out strings.Builder
	require.NoError(t, demo.ShowRestart(t.Context(), "", &lockedWriter{to: &out}, consume))
	for i := range 10 {
		assert.Equal(t, 1, strings.Count(out.String(), fmt.Sprintf("partition %d offset %d: order-%d\n", i%2, i/2, i+1)), out.String())
	}
	assert.Equal(t, 10, strings.Count(out.String(), "partition"))
}

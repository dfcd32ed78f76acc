package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
)

// output takes the lines of all partitions at once.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func TestEachOrderIsPrintedOnceAcrossARestart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out output
	require.NoError(t, demo.ShowRestart(ctx, "", &out, consume))
	printed := out.text.String()
	for order := 1; order <= 10; order++ {
		assert.Equal(t, 1, strings.Count(printed, fmt.Sprintf(": order-%d\n", order)), "order %d in:\n%s", order, printed)
	}
}

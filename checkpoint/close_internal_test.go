package checkpoint

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

func TestCloseReportsAFenceThatComesAsItBegins(t *testing.T) {
	c, err := New(offsetstore.NewMemoryStore(), Config{})
	require.NoError(t, err)
	p, err := c.Assign(t.Context(), "orders", 0, nil)
	require.NoError(t, err)

	p.mu.Lock() // as the write that was fenced holds it
	closed := make(chan error)
	go func() { closed <- c.Close(t.Context()) }()
	for err == nil {
		runtime.Gosched()
		_, err = c.changedPartitions()
	}
	p.failWith(abandoned, offsetstore.ErrFenced)
	p.mu.Unlock()
	require.ErrorIs(t, <-closed, offsetstore.ErrFenced)
}

package disk

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASharedSyncCoversEveryCallersChange(t *testing.T) {
	var s SharedSync
	var changes, synced, syncs atomic.Int64
	failure := errors.New("shared by all")
	var wg sync.WaitGroup
	for range 32 {
		wg.Go(func() {
			for range 100 {
				mine := changes.Add(1)
				err := s.Do(func() error {
					covered := changes.Load()
					syncs.Add(1)
					runtime.Gosched()
					synced.Store(covered)
					return failure
				})
				assert.Same(t, failure, err)
				assert.GreaterOrEqual(t, synced.Load(), mine)
			}
		})
	}
	wg.Wait()
	assert.Less(t, syncs.Load(), changes.Load())
}

package storetest_test

import (
	"testing"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/storetest"
)

func ExampleRun() {
	// In a _test.go file this is func TestMyStore(t *testing.T).
	_ = func(t *testing.T) {
		storetest.Run(t, func(dir string) (offsetstore.OffsetStore, error) {
			return offsetstore.NewFileStore(dir)
		})
	}
}

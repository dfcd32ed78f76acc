package journal_test

import (
	"testing"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/journal"
	"github.com/offsetstore/offsetstore/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(dir string) (offsetstore.OffsetStore, error) { return journal.Open(dir) })
}

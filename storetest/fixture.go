package storetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/offsetstore/offsetstore"
)

// The topics that every store must accept, in byte order. A database that
// sorts by locale puts Payments last, and a key made by plain concatenation
// confuses partition 1 of orders1 with partition 11 of orders.
const (
	payments = "Payments"
	orders   = "orders"
	orders1  = "orders1"
)

const (
	partitions = 16
	workers    = 4
	rounds     = 15
)

type position = offsetstore.Position

func at(topic string, partition int32, offset int64) position {
	return position{Topic: topic, Partition: partition, Offset: offset}
}

// fixture is one check's storage and the store that is open on it. Its methods
// stop the test on failure, so other goroutines call the store directly.
type fixture struct {
	*testing.T
	config
	opener func(dir string) (offsetstore.OffsetStore, error)
	dir    string
	bare   offsetstore.OffsetStore
}

func newFixture(t *testing.T, open func(string) (offsetstore.OffsetStore, error), cfg config) *fixture {
	f := &fixture{T: t, config: cfg, opener: open}
	f.dir = filepath.Join(t.TempDir(), "s"+strings.ToLower(rand.Text()))
	f.ok(os.Mkdir(f.dir, 0o777), "making the directory")
	t.Cleanup(f.close)
	f.open()
	return f
}

func (f *fixture) open() {
	f.Helper()
	s, err := f.opener(f.dir)
	f.ok(err, "open")
	if s == nil {
		f.Fatal("open returned neither a store nor an error")
	}
	f.bare = s
}

func (f *fixture) close() {
	c, ok := f.bare.(io.Closer)
	f.bare = nil
	if ok {
		f.ok(c.Close(), "Close")
	}
}

// reopen replaces the store, unless it would forget everything.
func (f *fixture) reopen() {
	f.Helper()
	if !f.noReopen {
		f.close()
		f.open()
	}
}

func (f *fixture) needReopen() {
	if f.noReopen {
		f.Skip("NoReopen is set")
	}
}

// store skips the check if there is no Store.
func (f *fixture) store() offsetstore.Store {
	s, ok := f.bare.(offsetstore.Store)
	if !ok {
		f.Skipf("%T is not an offsetstore.Store", f.bare)
	}
	return s
}

// claimer skips the check if there is no Claimer.
func (f *fixture) claimer() offsetstore.Claimer {
	c, ok := f.bare.(offsetstore.Claimer)
	if !ok {
		f.Skipf("%T is not an offsetstore.Claimer", f.bare)
	}
	return c
}

func (f *fixture) ok(err error, what string) {
	f.Helper()
	if err != nil {
		f.Fatalf("%s: %v", what, err)
	}
}

func (f *fixture) fails(err, want error, what string) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("%s: got error %v, want one that wraps %q", what, err, want)
	}
}

// failsFor also requires the error to say which partition failed.
func (f *fixture) failsFor(p position, err, want error, what string) {
	f.Helper()
	f.fails(err, want, what+" of "+show(&p))
	var e *offsetstore.Error
	if !errors.As(err, &e) || e.Op == "" || e.Topic != p.Topic || e.Partition != p.Partition {
		f.Fatalf("%s of %s: got error %v, want an *offsetstore.Error that names the operation and that partition", what, show(&p), err)
	}
}

// supported is false for ErrUnsupported, and stops the test for other errors.
func (f *fixture) supported(err error, what string) bool {
	f.Helper()
	if errors.Is(err, errors.ErrUnsupported) {
		return false
	}
	f.ok(err, what)
	return true
}

func (f *fixture) save(ps ...position) {
	f.Helper()
	for _, p := range ps {
		f.ok(f.bare.Save(p.Topic, p.Partition, p.Offset), "Save of "+show(&p))
	}
}

func (f *fixture) commit(ps ...position) {
	f.Helper()
	f.ok(f.store().Commit(f.Context(), ps...), "Commit")
}

func (f *fixture) load(topic string, partition int32) *int64 {
	f.Helper()
	got, err := f.bare.Load(topic, partition)
	f.ok(err, fmt.Sprintf("Load(%q, %d)", topic, partition))
	return got
}

func (f *fixture) get(topic string, partition int32) *position {
	f.Helper()
	got, err := f.store().Get(f.Context(), topic, partition)
	f.ok(err, fmt.Sprintf("Get(%q, %d)", topic, partition))
	return got
}

// kept is what a read must return after p was written.
func (c config) kept(p position) position {
	p.Token = 0
	if c.noTopicID {
		p.TopicID = ""
	}
	if c.noMetadata {
		p.Metadata = ""
	}
	return p
}

func (f *fixture) same(got *position, written position, what string) {
	f.Helper()
	if want := f.kept(written); got == nil || *got != want {
		f.Fatalf("%s:\n got %s\nwant %s", what, show(got), show(&want))
	}
}

// holds reads each position back through Load and, if there is one, Get.
func (f *fixture) holds(ps ...position) {
	f.Helper()
	for _, p := range ps {
		switch got := f.load(p.Topic, p.Partition); {
		case got == nil:
			f.Fatalf("Load(%q, %d) = nil, want %d", p.Topic, p.Partition, p.Offset)
		case *got != p.Offset:
			f.Fatalf("Load(%q, %d) = %d, want %d", p.Topic, p.Partition, *got, p.Offset)
		}
		if _, ok := f.bare.(offsetstore.Store); ok {
			f.same(f.get(p.Topic, p.Partition), p, "Get")
		}
	}
}

func (f *fixture) lacks(topic string, partition int32) {
	f.Helper()
	if got := f.load(topic, partition); got != nil {
		f.Fatalf("Load(%q, %d) = %d, want nil: nothing is stored", topic, partition, *got)
	}
	if _, ok := f.bare.(offsetstore.Store); ok {
		if got := f.get(topic, partition); got != nil {
			f.Fatalf("Get(%q, %d) = %s, want nil: nothing is stored", topic, partition, show(got))
		}
	}
}

// lists requires List, where there is one, to return exactly want.
func (f *fixture) lists(want ...position) {
	f.Helper()
	s, ok := f.bare.(offsetstore.Store)
	if !ok {
		return
	}
	got, err := s.List(f.Context())
	if !f.supported(err, "List") {
		return
	}
	if len(got) != len(want) {
		f.Fatalf("List returned %d positions, want %d: %.40v", len(got), len(want), got)
	}
	for i := range want {
		f.same(&got[i], want[i], fmt.Sprintf("List (by topic in byte order, then partition), element %d", i))
	}
}

// together runs n calls at once, and stops the test if any fails.
func (f *fixture) together(n int, work func(worker int) error) {
	f.Helper()
	errs := make([]error, n)
	start := make(chan struct{})
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			<-start
			errs[i] = work(i)
		})
	}
	close(start)
	wg.Wait()
	f.ok(errors.Join(errs...), "in concurrent use")
}

func show(p *position) string {
	if p == nil {
		return "nil"
	}
	return fmt.Sprintf("{%.40q partition %d offset %d, topic ID %.40q (%d bytes), metadata %.40q (%d bytes), token %d, epoch %+v, progress %.40q@%d (%d bytes)}",
		p.Topic, p.Partition, p.Offset, p.TopicID, len(p.TopicID), p.Metadata, len(p.Metadata), p.Token, p.Epoch, p.Progress.Data, p.Progress.Offset, len(p.Progress.Data))
}

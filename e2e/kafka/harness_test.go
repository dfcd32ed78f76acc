package kafka

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/sqlstore"
)

const (
	patience = 45 * time.Second // only a failing test waits this long
	forever  = time.Hour        // as a wait
	never    = -1               // as an Interval
	absent   = -1               // as a stored offset
)

var (
	errHandler = errors.New("the handler gave up")
	errDisk    = errors.New("the disk is full")
)

func TestMain(m *testing.M) {
	testenv.RunChild(map[string]func([]string) error{"consumer": consumerProcess, "member": memberProcess})
	// These tests mostly wait, so the default of one per core is too few. The
	// command line is parsed later and still wins.
	if err := flag.Set("test.parallel", "24"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(lingering{m}, metricsTicker)
}

// lingering gives the connections behind the clients' Bounds the 5 s that they take to close.
type lingering struct{ *testing.M }

func (m lingering) Run() int {
	code := m.M.Run()
	for end := time.Now().Add(7 * time.Second); code == 0 && time.Now().Before(end) && goleak.Find(metricsTicker) != nil; {
	}
	return code
}

// scene is one test's client, broker, store and settings.
type scene struct {
	*testing.T
	client       client
	broker       *kafkatest.Broker
	topic, group string
	store        *faultyStore
	cfg          config
	log          *logBuffer

	db  *sql.DB         // after useSQLite
	sql *sqlstore.Store // on db, without the faults

	withPages bool // consumers get sql itself, and so a history and facts
	inKafka   bool // they get GroupOffsets
}

func newScene(t *testing.T, c client, broker *kafkatest.Broker) *scene {
	s := &scene{T: t, client: c, broker: broker, store: &faultyStore{Store: offsetstore.NewMemoryStore()}, log: &logBuffer{}}
	s.topic, s.group = broker.Name("orders"), broker.Name("billing")
	s.cfg = config{Broker: broker.Addr, Topics: []string{s.topic}}
	s.cfg.Checkpoint.Interval = 20 * time.Millisecond
	s.cfg.Checkpoint.Logger = slog.New(slog.NewTextHandler(s.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the consumer's log:\n%s", s.log)
		}
	})
	return s
}

// eachClient runs test for every client, on kfake and on Apache Kafka, in parallel
// with other tests.
func eachClient(t *testing.T, test func(*scene)) {
	t.Parallel()
	eachClientApart(t, test)
}

// eachClientApart is eachClient for a test that needs the processor, which the
// others would starve.
func eachClientApart(t *testing.T, test func(*scene)) {
	runClients(t, "", kafkatest.Start, test)
	runClients(t, "@apache", kafkatest.Apache, test)
}

// eachClientOnFake is for tests that inject faults into the broker.
func eachClientOnFake(t *testing.T, test func(*scene)) { eachClientOn(t, kafkatest.Start, test) }

func eachClientOn(t *testing.T, start func(testing.TB) *kafkatest.Broker, test func(*scene)) {
	t.Parallel()
	runClients(t, "", start, test)
}

func runClients(t *testing.T, suffix string, start func(testing.TB) *kafkatest.Broker, test func(*scene)) {
	for _, c := range clients {
		t.Run(c.name+suffix, func(t *testing.T) {
			t.Parallel()
			test(newScene(t, c, start(t)))
		})
	}
}

// eachBroker runs test with one client, on kfake and on Apache Kafka. It is for what
// the engine does alike behind every adapter.
func eachBroker(t *testing.T, test func(*scene)) {
	t.Parallel()
	for suffix, start := range map[string]func(testing.TB) *kafkatest.Broker{"": kafkatest.Start, "@apache": kafkatest.Apache} {
		t.Run(clients[0].name+suffix, func(t *testing.T) {
			t.Parallel()
			test(newScene(t, clients[0], start(t)))
		})
	}
}

// eachClientAlone is for tests that count goroutines, or leave a port closed
// that another test's broker could take.
func eachClientAlone(t *testing.T, test func(*scene)) {
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) { test(newScene(t, c, kafkatest.StartOnDisk(t))) })
	}
}

// eachCase is eachClient for every row of a table.
func eachCase[C any](t *testing.T, cases map[string]C, test func(*scene, C)) {
	runCases(t, eachClient, cases, test)
}

func eachCaseOnFake[C any](t *testing.T, cases map[string]C, test func(*scene, C)) {
	runCases(t, eachClientOnFake, cases, test)
}

func runCases[C any](t *testing.T, each func(*testing.T, func(*scene)), cases map[string]C, test func(*scene, C)) {
	t.Parallel()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { each(t, func(s *scene) { test(s, c) }) })
	}
}

var workerCounts = map[string]int{"one worker": 1, "eight workers": 8}

// seed creates the topic with n records in each partition.
func (s *scene) seed(partitions int32, n int) {
	s.broker.Create(s.topic, partitions)
	for p := range partitions {
		s.broker.Fill(s.topic, p, n)
	}
}

func (s *scene) useFileStore() (dir string) {
	dir = s.TempDir()
	store, err := offsetstore.NewFileStore(dir)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, store.Close()) })
	s.store.Store = store
	return dir
}

func (s *scene) stored(partition int32) int64 {
	offset, err := s.store.Load(s.topic, partition)
	require.NoError(s, err)
	if offset == nil {
		return absent
	}
	return *offset
}

func (s *scene) storedTopicID() string {
	position, err := s.store.Get(s.Context(), s.topic, 0)
	require.NoError(s, err)
	require.NotNil(s, position)
	return position.TopicID
}

// run is one call of Consume.
type run struct {
	*scene
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu      sync.Mutex
	records []record // those whose handler returned nil
	sizes   []int    // of the batches whose handler returned nil
}

// start calls Consume in the background. handle may be nil.
func (s *scene) start(handle func(context.Context, *run, record) error) *run {
	cfg, c, store := s.cfg, s.client, s.consumerStore()
	return s.launch(func(ctx context.Context, r *run) error {
		return c.consume(ctx, store, cfg, func(ctx context.Context, rec record) error { return r.deliver(ctx, handle, rec) })
	})
}

// startBatch calls ConsumeBatch in the background. handle, which may be nil, sees each
// record, and fails the batch with it.
func (s *scene) startBatch(handle func(context.Context, *run, record) error) *run {
	cfg, c, store := s.cfg, s.client, s.consumerStore()
	return s.launch(func(ctx context.Context, r *run) error {
		return c.consumeBatch(ctx, store, cfg, func(ctx context.Context, batch []record) error {
			for _, rec := range batch {
				if handle == nil {
					break
				}
				if err := handle(ctx, r, rec); err != nil {
					return err
				}
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.records, r.sizes = append(r.records, batch...), append(r.sizes, len(batch))
			return nil
		})
	})
}

func (s *scene) consumerStore() offsetstore.Store {
	if s.inKafka {
		return s.client.groupOffsets()
	}
	if s.withPages {
		return s.sql
	}
	if claimer, ok := s.store.Store.(offsetstore.Claimer); ok {
		return claimingStore{s.store, claimer}
	}
	return s.store
}

func (s *scene) launch(consume func(context.Context, *run) error) *run {
	ctx, cancel := context.WithCancel(s.Context())
	r := &run{scene: s, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.err = consume(ctx, r)
	}()
	s.Cleanup(func() { _ = r.wait() })
	return r
}

func (r *run) deliver(ctx context.Context, handle func(context.Context, *run, record) error, rec record) error {
	if handle != nil {
		if err := handle(ctx, r, rec); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = append(r.records, rec)
	return nil
}

// wait returns Consume's result.
func (r *run) wait() error {
	r.Helper()
	select {
	case <-r.done:
	case <-time.After(patience):
		r.Fatal("Consume did not return")
	}
	return r.err
}

// stop cancels Consume, which must return nil.
func (r *run) stop() {
	r.Helper()
	r.cancel()
	require.NoError(r, r.wait())
}

func (r *run) handled() []record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.records)
}

func (r *run) batchSizes() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sizes)
}

// offsets returns what was handled of a partition, in the order of handling.
func (r *run) offsets(partition int32) (offsets []int64) {
	for _, rec := range r.handled() {
		if rec.Partition == partition {
			offsets = append(offsets, rec.Offset)
		}
	}
	return offsets
}

// until waits for a condition while Consume goes on running.
func (r *run) until(what string, holds func() bool) {
	r.Helper()
	timeout := time.After(patience)
	// Backing off keeps the waiting tests from starving those that work.
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-r.done:
			r.Fatalf("waiting until %s, Consume returned: %v", what, r.err)
		case <-timeout:
			r.Fatalf("gave up waiting until %s; %d records are handled, and partition 0 is at %d", what, len(r.handled()), r.stored(0))
		}
	}
}

func (r *run) untilHandled(n int) {
	r.Helper()
	r.until("the records are handled", func() bool { return len(r.handled()) >= n })
}

// untilStored waits for these offsets in partitions 0, 1 and so on.
func (r *run) untilStored(offsets ...int64) {
	r.Helper()
	for p, offset := range offsets {
		r.until("the offsets are stored", func() bool { return r.stored(int32(p)) == offset })
	}
}

func (r *run) untilLogged(text string) {
	r.Helper()
	r.until("the log has "+text, func() bool { return strings.Contains(r.log.String(), text) })
}

// span returns from, from+1, and so on up to but without to.
func span(from, to int64) (offsets []int64) {
	for ; from < to; from++ {
		offsets = append(offsets, from)
	}
	return offsets
}

// faultyStore lets a test step in before each commit.
type faultyStore struct {
	offsetstore.Store
	fault  atomic.Pointer[func() error]
	claims claims
}

func (s *faultyStore) beforeCommit(fault func() error) { s.fault.Store(&fault) }

func (s *faultyStore) fail() { s.beforeCommit(func() error { return errDisk }) }

func (s *faultyStore) heal() { s.fault.Store(nil) }

func (s *faultyStore) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	if fault := s.fault.Load(); fault != nil {
		if err := (*fault)(); err != nil {
			return err
		}
	}
	return s.Store.Commit(ctx, positions...)
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

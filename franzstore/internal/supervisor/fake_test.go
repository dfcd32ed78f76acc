package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

const orders = "orders"

var (
	errDisk    = errors.New("the disk is on fire")
	errHandler = errors.New("the handler gave up")
)

// fakeSource is one topic in memory. A poll brings up to 1 MiB of one partition.
type fakeSource struct {
	mu         sync.Mutex
	id         string
	logs       [][]kgo.Record
	epoch      int32
	cursors    map[Key]int64
	paused     map[Key]bool
	turn       int
	changed    chan struct{}
	fetched    atomic.Int64 // records
	listener   Listener
	subscribed []string
	outsider   bool
	silent     map[int32]bool  // partitions whose leader does not answer
	down       bool            // no broker answers
	latency    time.Duration   // of a poll
	damaged    map[int32]error // partitions of which no fetch or probe succeeds
	compacted  func(offset int64) bool
}

func (f *fakeSource) change(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	wait.Signal(f.changed)
}

// fill appends n records of a size, whose keys repeat after so many.
func (f *fakeSource) fill(partition int32, n, keys, size int) {
	value := make([]byte, size)
	f.change(func() {
		for range n {
			offset := len(f.logs[partition])
			f.logs[partition] = append(f.logs[partition], kgo.Record{
				Topic: orders, Partition: partition, Offset: int64(offset), LeaderEpoch: f.epoch,
				Key: fmt.Append(nil, partition, "/", offset%keys), Value: value,
			})
		}
	})
}

// add appends a record for each key.
func (f *fakeSource) add(partition int32, keys ...string) {
	f.change(func() {
		for _, key := range keys {
			offset := int64(len(f.logs[partition]))
			f.logs[partition] = append(f.logs[partition], kgo.Record{Topic: orders, Partition: partition, Offset: offset, Key: []byte(key)})
		}
	})
}

func (f *fakeSource) Topics(context.Context, []string) (map[string]Topic, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return nil, context.DeadlineExceeded
	}
	return map[string]Topic{orders: {ID: f.id, Partitions: int32(len(f.logs))}}, nil
}

func (f *fakeSource) Bounds(_ context.Context, key Key) (checkpoint.Bounds, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.silent[key.Partition] || len(f.logs) == 0 {
		return checkpoint.Bounds{}, context.DeadlineExceeded
	}
	log := f.logs[key.Partition]
	return checkpoint.Bounds{End: int64(len(log)), TopicID: f.id, Partitions: int32(len(f.logs)), Epochs: fakeEpochs(log)}, nil
}

func (f *fakeSource) Committed(context.Context, string) ([]offsetstore.Position, error) {
	return nil, nil
}

func (f *fakeSource) TopicNames(context.Context) ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.logs) == 0 {
		return []string{"other"}, nil
	}
	return []string{"other", orders}, nil
}

func (f *fakeSource) Subscribe(topics []string) { f.change(func() { f.subscribed = topics }) }

type fakeEpochs []kgo.Record

func (log fakeEpochs) EndOf(_ context.Context, epoch int32) (int64, error) {
	return int64(slices.IndexFunc(log, func(r kgo.Record) bool { return r.LeaderEpoch > epoch })), nil
}

func (f *fakeSource) Gap(_ context.Context, key Key, _ string, next int64) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.compacted != nil && f.compacted(next) && next < int64(len(f.logs[key.Partition])) {
		next++
	}
	return next, f.damaged[key.Partition]
}

func (f *fakeSource) Add(starts []offsetstore.Position) {
	f.change(func() {
		for _, p := range starts {
			f.cursors[source.KeyOf(p)] = p.Offset
		}
	})
}

func (f *fakeSource) each(keys []Key, change func(Key)) {
	f.change(func() {
		for _, key := range keys {
			change(key)
		}
	})
}

func (f *fakeSource) Remove(keys []Key) { f.each(keys, func(k Key) { delete(f.cursors, k) }) }
func (f *fakeSource) Pause(keys []Key)  { f.each(keys, func(k Key) { f.paused[k] = true }) }
func (f *fakeSource) Resume(keys []Key) { f.each(keys, func(k Key) { delete(f.paused, k) }) }

func (f *fakeSource) Poll(ctx context.Context) []Fetch {
	time.Sleep(f.latency)
	for {
		if fetch, ok := f.next(); ok {
			return []Fetch{fetch}
		}
		select {
		case <-f.changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (f *fakeSource) next() (Fetch, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for range f.logs {
		f.turn = (f.turn + 1) % len(f.logs)
		key, log := keyOf(int32(f.turn)), f.logs[f.turn]
		next, added := f.cursors[key]
		fetch := Fetch{Key: key, TopicID: f.id, HighWatermark: int64(len(log)), Readable: int64(len(log))}
		switch {
		case !added || f.paused[key] || f.damaged[key.Partition] != nil || next == int64(len(log)):
			continue
		case next > int64(len(log)):
			delete(f.cursors, key)
			fetch.Err = errors.New("out of range")
			return fetch, true
		}
		for size := 0; size < 1<<20 && next < int64(len(log)); next++ {
			if f.compacted != nil && f.compacted(next) {
				continue
			}
			record := log[next]
			fetch.Records, size = append(fetch.Records, &record), size+feed.SizeOf(&record)
		}
		f.cursors[key] = next
		f.fetched.Add(int64(len(fetch.Records)))
		return fetch, true
	}
	return Fetch{}, false
}

func (f *fakeSource) Join(_ string, _ []string, to Listener) (func(), error) {
	f.change(func() { f.listener = to })
	return func() {}, nil
}

func (f *fakeSource) Confirm(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.outsider {
		return errors.New("not a member")
	}
	return nil
}

func (f *fakeSource) AwaitSharing(context.Context) {}

func (f *fakeSource) Mirror(context.Context, string, []offsetstore.Position) error { return nil }

// fakeStore fences as sqlstore does, and keeps no epochs.
type fakeStore struct {
	*offsetstore.MemoryStore
	stalled       chan struct{} // transactions wait until it is closed, unless it is nil
	pool          chan struct{} // bounds the transactions, unless it is nil
	dropsProgress bool
	refuses       func(from, to int64) bool // to commit a transaction

	commits, gets, lists atomic.Int64

	mu      sync.Mutex
	tokens  map[Key]int64
	failure error
}

func (s *fakeStore) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = err
}

func (s *fakeStore) token(key Key) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tokens[key]
}

func (s *fakeStore) Claim(ctx context.Context, topic string, partition int32) (*offsetstore.Position, int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := Key{Topic: topic, Partition: partition}
	s.tokens[key]++
	stored, err := s.MemoryStore.Get(ctx, topic, partition)
	return stored, s.tokens[key], err
}

func (s *fakeStore) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commits.Add(1)
	errs := []error{s.failure}
	for i, p := range positions {
		if s.dropsProgress {
			positions[i].Progress = offsetstore.Progress{}
		}
		if positions[i].Epoch = (offsetstore.Epoch{}); p.Token != s.tokens[source.KeyOf(p)] {
			errs = append(errs, source.KeyOf(p).Wrap("save", offsetstore.ErrFenced))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return s.MemoryStore.Commit(ctx, positions...)
}

func (s *fakeStore) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	s.gets.Add(1)
	return s.MemoryStore.Get(ctx, topic, partition)
}

func (s *fakeStore) List(ctx context.Context) ([]offsetstore.Position, error) {
	s.lists.Add(1)
	return s.MemoryStore.List(ctx)
}

// inTx is the store's transactions around handle.
func (s *fakeStore) inTx(handle delivery.BatchFunc) delivery.Handler {
	return delivery.Handler{Tx: func(ctx context.Context, moves []offsetstore.Move, inside func(delivery.BatchFunc) error) error {
		var positions []offsetstore.Position
		for _, m := range moves {
			if stored, err := s.Load(m.To.Topic, m.To.Partition); err != nil || *stored != m.From {
				return offsetstore.ErrFenced
			}
			positions = append(positions, m.To)
		}
		if s.stalled != nil {
			<-s.stalled
		}
		if s.pool != nil {
			s.pool <- struct{}{}
			defer func() { <-s.pool }()
		}
		if inside != nil {
			if err := inside(handle); err != nil {
				return err
			}
		}
		if s.refuses != nil && s.refuses(moves[0].From, moves[0].To.Offset) {
			return errHandler
		}
		return s.Commit(ctx, positions...)
	}}
}

// world is one test's loop, on a fake clock.
type world struct {
	*testing.T
	src          *fakeSource
	fetcher      source.Source // src, or a wrapper around it
	store        *fakeStore
	cfg          Config
	transactions bool // for startBatches
	batches      bool

	cancel context.CancelFunc
	done   chan error

	mu      sync.Mutex
	handled map[int32][]int64 // the records whose handler returned nil, in that order
	sizes   []int             // of the batches that did
	log     strings.Builder
}

func inWorld(t *testing.T, partitions int, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, handled: map[int32][]int64{}, cfg: Config{Topics: []string{orders}}}
		w.src = &fakeSource{id: "id", logs: make([][]kgo.Record, partitions), cursors: map[Key]int64{}, paused: map[Key]bool{}, changed: make(chan struct{}, 1)}
		w.fetcher = w.src
		w.store = &fakeStore{MemoryStore: offsetstore.NewMemoryStore(), tokens: map[Key]int64{}}
		w.cfg.Checkpoint.Logger = slog.New(slog.NewTextHandler(w, nil))
		test(w)
	})
}

func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

type handler func(context.Context, *kgo.Record) error

func (w *world) noting(handle handler) handler {
	return func(ctx context.Context, r *kgo.Record) error {
		if err := handle(ctx, r); err != nil {
			return err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.handled[r.Partition] = append(w.handled[r.Partition], r.Offset)
		return nil
	}
}

func (w *world) start(handle handler) { w.run(delivery.Handler{Record: w.noting(handle)}) }

// run starts the loop. In a group it gets every partition.
func (w *world) run(h delivery.Handler) {
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(w.Context())
	w.done = make(chan error, 1)
	go func() { w.done <- Run(ctx, w.store, w.cfg, w.fetcher, h) }()
	synctest.Wait()
	if w.cfg.Group != "" {
		var joined bool
		w.src.change(func() { joined = w.src.listener != nil })
		if !joined {
			pass(arrivalTimeout)
		}
		w.src.listener.Assigned(w.keys())
		synctest.Wait()
	}
}

func (w *world) keys() (keys []Key) {
	for partition := range w.src.logs {
		keys = append(keys, keyOf(int32(partition)))
	}
	return keys
}

func (w *world) stop() {
	w.Helper()
	w.cancel()
	require.NoError(w, <-w.done)
}

// cutShort is stop with a handler that does not finish in time.
func (w *world) cutShort() {
	w.Helper()
	w.cancel()
	if err := <-w.done; w.batches && w.cfg.Checkpoint.AtMostOnce {
		require.ErrorIs(w, err, checkpoint.ErrRecordsLost)
	} else {
		require.NoError(w, err)
	}
}

func (w *world) offsets(partition int32) []int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(slices.Values(w.handled[partition]))
}

func (w *world) stored(partition int32) int64 {
	offset, err := w.store.Load(orders, partition)
	require.NoError(w, err)
	require.NotNil(w, offset)
	return *offset
}

// pass moves the clock on, and lets everything that is due happen. That orders nothing before what
// a later timer does, so a test reads the fakes under their locks for as long as the loop runs.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// taking is a handler that needs so long, and heeds its context.
func taking(d time.Duration) handler {
	return func(ctx context.Context, _ *kgo.Record) error {
		wait.Sleep(ctx, d)
		return ctx.Err()
	}
}

// at makes an exception for one record of partition 0.
func at(offset int64, exception, otherwise handler) handler {
	return func(ctx context.Context, r *kgo.Record) error {
		if r.Partition == 0 && r.Offset == offset {
			return exception(ctx, r)
		}
		return otherwise(ctx, r)
	}
}

var (
	quick   handler = func(context.Context, *kgo.Record) error { return nil }
	failing handler = func(context.Context, *kgo.Record) error { return errHandler }
	hanging         = taking(1000 * time.Hour)
)

func span(from, to int64) (offsets []int64) {
	for ; from < to; from++ {
		offsets = append(offsets, from)
	}
	return offsets
}

func eachWorkerCount(t *testing.T, partitions int, test func(*world)) {
	for _, workers := range []int{1, 8} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			inWorld(t, partitions, func(w *world) {
				w.cfg.Workers = workers
				test(w)
			})
		})
	}
}

type (
	Key      = source.Key
	Topic    = source.Topic
	Fetch    = source.Fetch
	Listener = source.Listener
)

const (
	fetchRoom, asideRoom, holdRoom = 16 << 20, 32 << 20, 72 << 20 // the feed's
	freeFailures                   = 50
)

func keyOf(partition int32) Key { return Key{Topic: orders, Partition: partition} }

func (f *fakeSource) IsThrottled() bool { return false }

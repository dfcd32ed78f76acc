// Package checkpoint decides when to save a consumer's position, and which.
//
// A [Checkpointer] serves one consumer and knows no client. For each partition,
// [Checkpointer.Assign] says where to start. From there, either give
// [Partition.Process] one batch at a time, or [Partition.Track] each record and
// ack its [Ticket] from any goroutine. The stored offset never passes a record
// that is not acked, unless [Config.AtMostOnce] asks for just that.
package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// Config says when to commit and where to start. The zero value is
// at-least-once delivery with a commit every second.
type Config struct {
	// Interval is the time between background commits. 0 means 1 s. With a negative
	// value there are none, but a revoke and a stop still commit.
	Interval time.Duration

	// Records also commits after this many acks. 0 means off.
	Records int

	// MaxInFlight bounds each partition's records that are tracked and not acked. On a
	// store that keeps no progress, all from the oldest of those on count. 0 means 65,536.
	MaxInFlight int

	// AtMostOnce saves first and handles afterwards, so that a crash loses
	// records rather than repeats them.
	AtMostOnce bool

	// OnMissing applies when nothing is stored. The default is Earliest, except in a
	// store that Kafka shows to be lost. Latest spares a partition that came after
	// the store's first start, which is read from its beginning.
	OnMissing Reset

	// OnOutOfRange applies when the stored offset is below the log's start or
	// past its end, or the topic was recreated. The default is Fail.
	OnOutOfRange Reset

	// OnCommit is told of every write to the store and its result, one call at
	// a time. It holds up later commits, so it must be quick and must not wait
	// for one.
	OnCommit func([]offsetstore.Position, error)

	// Logger gets warnings and errors and, at the debug level, each partition's
	// start and end. nil means [slog.Default].
	Logger *slog.Logger

	// Monitor, if not nil, shows the consumer's lag and health.
	Monitor *Monitor

	// NoHistory turns off the notes of where each partition has been, by which the
	// command rewinds. They are kept in a store that is an [offsetstore.HistoryStore].
	NoHistory bool

	// OnAssigned comes before a partition's first record, and is the place to load its state.
	// It and OnRevoked alternate strictly, also around a seek, a fence or a reset. An error
	// or a panic is permanent, and no OnRevoked follows it.
	//
	// One partition's hooks never overlap, and those of different ones may. A hook must not
	// commit, seek or revoke.
	OnAssigned func(ctx context.Context, start offsetstore.Position) error

	// OnRevoked comes after a partition's last handler and before its last commit, and gets the
	// position that is acked. lost says that there will be no such commit, since the partition may
	// have another owner already. An error or a panic is permanent, and cancels the commit.
	//
	// Unless lost, BeforeCommit follows it, so keep what that needs. The calls for the partitions that
	// end together come one after the other, and share a context of 30 s.
	OnRevoked func(ctx context.Context, last offsetstore.Position, lost bool) error

	// BeforeCommit is the place to flush a sink that holds records back: all that the positions
	// cover was acked before the call. An error holds the commit back, and it is tried again.
	// It is called one at a time, also for the commit that follows OnRevoked, and not for a
	// start or a seek. Its context lasts 30 s. It does not go with AtMostOnce or Transact.
	BeforeCommit func(ctx context.Context, positions []offsetstore.Position) error
}

const (
	storeTimeout = 30 * time.Second // the longest wait for a commit, whatever the context allows
	lastChance   = 5 * time.Second  // the wait for a last commit whose context is already cancelled
	slowestRetry = 5 * time.Second  // of a commit in the background

	// These bound the store's connections, however many partitions move at once.
	maxReads, maxWrites = 16, 8
)

// Checkpointer commits the positions of a consumer's partitions. It is safe for
// concurrent use.
type Checkpointer struct {
	store offsetstore.Store
	cfg   Config

	replaysIfLost bool // OnMissing was set to Earliest

	recorder    *recorder // nil if no history is kept
	memory      *memory
	firstStarts firstStarts
	keeps       keeping

	life   context.Context // ends with Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup // the background loop and the writes
	async  sync.WaitGroup // the calls of CommitAsync
	acks   atomic.Uint64
	clock  atomic.Int64  // nanoseconds since New, in ticks; it stands still without a Monitor
	due    chan struct{} // Records acks have come in
	again  chan struct{} // a write failed and wants a retry

	reads, writes chan struct{}                 // semaphores for the calls of the store
	newest        atomic.Pointer[chan struct{}] // closed when the latest write has landed

	flushTurn chan struct{} // a lock, held during BeforeCommit

	reporting sync.Mutex // keeps the calls of OnCommit apart and in order

	// A Partition's mu may be held when mu is taken, never the other way round.
	mu       sync.Mutex
	parts    map[core.Key]*Partition // with those that have ended and still have a write in flight
	failed   map[core.Key]*Partition // those that have ended by themselves, and were not let go since
	told     map[core.Key]*Partition // those that are owed OnRevoked
	last     map[core.Key]lastKnown
	claiming map[core.Key]outage // the zero Key is Subscribe
	dirty    []*Partition        // those that may differ from the store
	queue    []*queued           // flushes that wait for a place in writes
	hasAll   func() error        // from ExpectPartitions, or nil
	broken   error               // the first error of OnRevoked under Lose, which returns none
	closing  bool
	stats    Stats
}

// New returns a Checkpointer, which must be closed. A store with only Load and
// Save goes through [offsetstore.Adapt] first.
func New(store offsetstore.Store, cfg Config) (*Checkpointer, error) {
	if problem := cfg.problem(store); problem != "" {
		return nil, fmt.Errorf("checkpoint: %w: %s", offsetstore.ErrInvalid, problem)
	}
	replaysIfLost := cfg.OnMissing == Earliest
	cfg.Interval = cmp.Or(cfg.Interval, time.Second)
	cfg.MaxInFlight = cmp.Or(cfg.MaxInFlight, 65536)
	cfg.OnMissing = cmp.Or(cfg.OnMissing, Earliest)
	cfg.OnOutOfRange = cmp.Or(cfg.OnOutOfRange, Fail)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	c := &Checkpointer{
		store: store, cfg: cfg, replaysIfLost: replaysIfLost, due: make(chan struct{}, 1), again: make(chan struct{}, 1),
		parts: map[core.Key]*Partition{}, failed: map[core.Key]*Partition{}, last: map[core.Key]lastKnown{}, claiming: map[core.Key]outage{},
	}
	c.firstStarts.c, c.firstStarts.turn = c, make(chan struct{}, 1)
	c.told, c.flushTurn = map[core.Key]*Partition{}, make(chan struct{}, 1)
	c.keeps.small, _ = store.(smallStore)
	c.reads, c.writes = make(chan struct{}, maxReads), make(chan struct{}, maxWrites)
	if cfg.Monitor != nil && !cfg.Monitor.attach(c) {
		return nil, fmt.Errorf("checkpoint: %w: the Monitor serves another consumer, which is still running", offsetstore.ErrInvalid)
	}
	c.life, c.cancel = context.WithCancel(context.Background())
	c.recorder, c.memory = startRecorder(c), startMemory(c)
	c.tasks.Go(c.background)
	c.tasks.Go(c.watchLogs)
	if cfg.Monitor != nil {
		c.tasks.Go(c.keepClock)
	}
	return c, nil
}

func (cfg Config) problem(store offsetstore.Store) string {
	switch {
	case store == nil:
		return "the store is nil"
	case cfg.Records < 0:
		return "Records is negative"
	case cfg.MaxInFlight < 0:
		return "MaxInFlight is negative"
	case cfg.OnMissing < 0 || cfg.OnMissing > Fail:
		return "OnMissing is not Earliest, Latest or Fail"
	case cfg.OnOutOfRange < 0 || cfg.OnOutOfRange > Fail:
		return "OnOutOfRange is not Earliest, Latest or Fail"
	case cfg.AtMostOnce && cfg.BeforeCommit != nil:
		return "BeforeCommit does not go with AtMostOnce, which commits before the records are handled"
	}
	return ""
}

var errClosed = fmt.Errorf("checkpoint: the Checkpointer was closed: %w", offsetstore.ErrClosed)

// Commit returns once all that was acked before the call is durable. It waits
// at most 30 s. After a failure the Checkpointer goes on trying by itself.
//
// A partition that has ended by itself, as after a fence, is an error here and in Drain
// and Close, until it is revoked, lost or assigned again.
func (c *Checkpointer) Commit(ctx context.Context) error {
	dirty, err := c.changedPartitions()
	if err != nil {
		return err
	}
	return c.commit(ctx, dirty)
}

func (c *Checkpointer) commit(ctx context.Context, parts []*Partition) error {
	vouch(ctx, parts, false)
	ended, err := c.write(ctx, parts)
	return c.withFailed(err, ended)
}

// withFailed adds to err why partitions have ended: the given ones, and those that ended by themselves.
func (c *Checkpointer) withFailed(err error, ended []*Partition) error {
	c.mu.Lock()
	ended, broken := slices.AppendSeq(ended, maps.Values(c.failed)), c.broken
	c.mu.Unlock()
	return withEnded(core.Join([]error{broken, err}), ended)
}

// Drain waits until every ticket that was given out is acked, and then commits. Call
// it when the records have run out, since Close and Revoke do not wait for tickets.
// If ctx ends first it commits nothing, and the error names a partition that held it up.
func (c *Checkpointer) Drain(ctx context.Context) error {
	for _, p := range c.partitions() {
		if err := p.drain(ctx); err != nil {
			return err
		}
	}
	return c.Commit(ctx)
}

func (c *Checkpointer) noteFailure(p *Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed[p.key] = p
}

func (c *Checkpointer) forgetFailure(p *Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failed[p.key] == p {
		delete(c.failed, p.key)
	}
}

func (c *Checkpointer) changedPartitions() ([]*Partition, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return nil, errClosed
	}
	return slices.Clone(c.dirty), nil
}

// CommitAsync starts a Commit and returns. done, which may be nil, gets the
// result on another goroutine. Close waits for it, so it must not call Close.
func (c *Checkpointer) CommitAsync(done func(error)) {
	if done == nil {
		done = func(error) {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		go done(errClosed)
		return
	}
	dirty := slices.Clone(c.dirty)
	c.async.Go(func() { done(c.commit(c.life, dirty)) })
}

// Revoke ends the partitions, calls OnRevoked, and commits what was acked, in one batch. If that
// fails it tries again until ctx ends: for 30 s if ctx has no deadline, and then for 5 s
// past its cancellation if there is no hook to wait for. It lets the partitions go in any case, and does not
// wait for tickets. The error names each one that had ended by itself.
func (c *Checkpointer) Revoke(ctx context.Context, parts ...*Partition) error {
	for _, p := range parts {
		p.end(ErrRevoked)
	}
	refused := c.dismissAll(ctx, parts)
	if _, limited := ctx.Deadline(); !limited || ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = c.forLastCommit(ctx)
		defer cancel()
	}
	vouch(ctx, parts, true)
	return core.Join([]error{refused, letGo(parts, c.insist(ctx, parts))})
}

// insist writes the partitions, and tries until ctx ends.
func (c *Checkpointer) insist(ctx context.Context, parts []*Partition) (failure error) {
	for pause := (Backoff{Longest: time.Second}); ; {
		_, err := c.write(ctx, parts)
		if err == nil || failure == nil || ctx.Err() == nil {
			failure = err // the end of ctx says less than the failure before it
		}
		if err == nil || IsPermanent(err) || !pause.Sleep(ctx) {
			return failure
		}
	}
}

// Close ends every partition and commits what was acked. It does not wait for
// tickets, as Drain does, and leaves the store open. Once ctx is cancelled it still tries
// the commit, for 5 s, or with hooks 30 s. A second Close does nothing.
func (c *Checkpointer) Close(ctx context.Context) error {
	c.mu.Lock()
	again, all, told, broken := c.closing, maps.Clone(c.parts), maps.Clone(c.told), c.broken
	c.closing = true
	c.mu.Unlock()
	if again {
		return nil
	}
	if c.cfg.Monitor != nil {
		defer c.cfg.Monitor.detach()
	}
	defer c.closePages()

	maps.DeleteFunc(all, func(_ core.Key, p *Partition) bool { return p.isReleased() })
	c.mu.Lock() // only now, since a fence releases a partition at any time
	maps.Copy(all, c.failed)
	c.mu.Unlock()
	parts := slices.Collect(maps.Values(all))
	for _, p := range parts {
		p.end(errEndedByClose)
	}
	refused := c.dismissAll(ctx, slices.AppendSeq(slices.Clone(parts), maps.Values(told)))
	ctx, cancel := c.forLastCommit(ctx)
	defer cancel()
	vouch(ctx, parts, true)
	_, err := c.write(ctx, parts)
	err = core.Join([]error{broken, refused, letGo(parts, err)})

	idle := make(chan struct{})
	go func() {
		c.async.Wait()
		c.cancel()
		c.tasks.Wait()
		close(idle)
	}()
	select {
	case <-idle:
		return err
	case <-ctx.Done():
		c.cancel()
		return cmp.Or(err, noAnswer(ctx))
	}
}

// closePages waits for the last notes and facts, together.
func (c *Checkpointer) closePages() {
	var closing sync.WaitGroup
	if c.recorder != nil {
		closing.Go(c.recorder.close)
	}
	c.memory.close()
	closing.Wait()
}

var errEndedByClose = fmt.Errorf("%w: %w", ErrRevoked, errClosed)

// forLastCommit lets a shutdown still commit, whether ctx is cancelled before it or during it.
func (c *Checkpointer) forLastCommit(ctx context.Context) (context.Context, context.CancelFunc) {
	grace, limit := lastChance, storeTimeout
	if c.cfg.OnRevoked != nil || c.cfg.BeforeCommit != nil { // a sink may need long to flush
		grace = storeTimeout
	}
	if deadline, has := ctx.Deadline(); ctx.Err() != nil {
		limit = grace
	} else if has {
		limit = min(limit, time.Until(deadline))
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	if limit <= grace {
		return last, cancel
	}
	last, giveUp := context.WithCancelCause(last)
	unwatch := context.AfterFunc(ctx, func() {
		if core.Sleep(last, grace) {
			giveUp(context.DeadlineExceeded) // so that it does not pass for a plain stop
		}
	})
	return last, func() { unwatch(); cancel() }
}

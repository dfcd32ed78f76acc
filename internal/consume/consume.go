// Package consume is the loop that every Kafka adapter runs. An adapter supplies
// a [Source]; positions, ordering, retries and shutdown live here, once.
//
// Each partition has a goroutine, its owner, which goes through runs: assign,
// read and deliver, let go. Whatever goes wrong ends the run, and the next one
// starts from the store and checks it against the log.
package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Config is the part of an adapter's Config that does not concern its client.
type Config struct {
	Topics       []string
	Group        string
	SingleMember bool
	Mirror       string
	Workers      int
	Checkpoint   checkpoint.Config
}

const (
	watchInterval  = 2 * time.Second
	requestTimeout = 10 * time.Second
	storePatience  = 10 * time.Second // how long a store that a run depends on may fail
	serverPatience = time.Minute      // and a shared one, whose server may be restarting
	grace          = 5 * time.Second  // for handlers to finish when a run ends in good order
	maxAssigning   = 32               // bounds the store's connections at a start or rebalance
)

// Check reports a mistake in the configuration, before any client is made.
func (cfg Config) Check() error {
	switch {
	case len(cfg.Topics) == 0:
		return fmt.Errorf("%w: Topics is empty", offsetstore.ErrInvalid)
	case cfg.SingleMember && cfg.Group == "":
		return fmt.Errorf("%w: SingleMember is set without a Group", offsetstore.ErrInvalid)
	case cfg.Workers < 0:
		return fmt.Errorf("%w: Workers is negative", offsetstore.ErrInvalid)
	}
	for _, topic := range cfg.Topics {
		if err := valid.Topic(topic); err != nil {
			return fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	return nil
}

type loop[R any] struct {
	cfg     Config
	src     Source[R]
	store   offsetstore.Store
	claims  bool // the store is a Claimer
	handle  func(context.Context, R) error
	tx      *transactor[R] // in place of handle
	mirror  *mirror
	member  *member[R] // used by watch's goroutine alone
	cp      *checkpoint.Checkpointer
	log     *warner
	bounds  *sharedBounds
	workers *workers[R]

	caller   context.Context // the caller's
	ctx      context.Context // ends with the caller's, or at a failure
	unfailed context.Context // ends only at a failure
	abort    func()

	assigning chan struct{}
	owners    sync.WaitGroup
	telling   sync.Mutex // keeps the calls of OnCommit apart

	mu      sync.Mutex
	owned   map[Key]*owner
	initial map[string]Topic // the topics as first seen
	err     error            // the first failure
}

// Run consumes until ctx is cancelled or something fails, and then commits what
// is done. It returns when no handler is running.
func Run[R any](ctx context.Context, store offsetstore.Store, cfg Config, src Source[R], handle func(context.Context, R) error) error {
	if handle == nil {
		return fmt.Errorf("%w: the handler is nil", offsetstore.ErrInvalid)
	}
	return (&loop[R]{cfg: cfg, src: src, store: store, handle: handle}).consume(ctx)
}

func (l *loop[R]) consume(ctx context.Context) error {
	cfg, src, store := l.cfg, l.src, l.store
	if _, l.claims = store.(offsetstore.Claimer); cfg.Group != "" && !l.claims && !cfg.SingleMember {
		return fmt.Errorf("%w: group %q needs a store that all members share and that fences old owners (an offsetstore.Claimer, such as sqlstore), "+
			"or records are skipped and repeated when partitions move; set SingleMember if the group never has a second member",
			offsetstore.ErrInvalid, cfg.Group)
	}
	l.cfg.Topics = slices.Compact(slices.Sorted(slices.Values(cfg.Topics)))
	l.caller, l.owned, l.assigning = ctx, map[Key]*owner{}, make(chan struct{}, maxAssigning)
	l.log = &warner{logger: cmp.Or(cfg.Checkpoint.Logger, slog.Default())}
	var stop, abort context.CancelFunc
	l.ctx, stop = context.WithCancel(ctx)
	l.unfailed, abort = context.WithCancel(context.WithoutCancel(ctx))
	l.abort = func() { abort(); stop() }
	defer l.abort()
	l.bounds = &sharedBounds{ctx: l.ctx, cluster: src}

	cpConfig := cfg.Checkpoint
	cpConfig.OnCommit = l.committed
	var err error
	if l.cp, err = checkpoint.New(withTopicIDs(store), cpConfig); err != nil {
		return err
	}
	l.workers = startWorkers[R](cfg.Workers)
	var mirroring sync.WaitGroup
	if cfg.Mirror != "" {
		l.mirror = &mirror{to: src, group: cfg.Mirror, log: l.log, turn: make(chan struct{}, 1), unsent: map[Key]int64{}}
		mirroring.Go(func() { l.mirror.run(l.ctx) })
	}

	l.watch()

	l.allOwners() // waits for a take that began before the end; later ones start nothing
	l.owners.Wait()
	l.workers.stop()
	l.bounds.wait()
	err = l.cp.Close(l.ctx)
	mirroring.Wait()
	l.mirror.flush()
	if l.member != nil {
		l.member.leave()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return valid.Join([]error{l.err, err})
}

// fail ends the loop. The first error is the one that Run returns.
func (l *loop[R]) fail(err error) {
	l.mu.Lock()
	l.err = cmp.Or(l.err, err)
	l.mu.Unlock()
	l.abort()
}

// committed sees every write to the store.
func (l *loop[R]) committed(positions []offsetstore.Position, err error) {
	switch {
	case err == nil:
		for _, p := range positions {
			if o := l.owner(Key{p.Topic, p.Partition}); o != nil {
				l.mirror.note(o.key, p.Offset)
				if a := o.getCurrent(); a != nil {
					a.stored.Store(p.Offset)
				}
			}
		}
	case errors.Is(err, offsetstore.ErrFenced):
		for _, p := range positions {
			if o := l.owner(Key{p.Topic, p.Partition}); o != nil {
				o.interruptIfEnded()
			}
		}
	case isPermanent(err) && l.ctx.Err() == nil:
		l.fail(err)
	}
	if tell := l.cfg.Checkpoint.OnCommit; tell != nil {
		l.telling.Lock()
		defer l.telling.Unlock()
		tell(positions, err)
	}
}

func (l *loop[R]) owner(key Key) *owner {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owned[key]
}

// isPermanent reports whether err needs a person, rather than another try.
func isPermanent(err error) bool {
	return err != nil && (errors.As(err, new(Fatal)) || slices.ContainsFunc([]error{
		offsetstore.ErrInvalid, offsetstore.ErrCorrupt, offsetstore.ErrReadOnly, offsetstore.ErrClosed,
		checkpoint.ErrNoOffset, checkpoint.ErrOutOfRange, checkpoint.ErrTopicRecreated,
	}, func(target error) bool { return errors.Is(err, target) }))
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

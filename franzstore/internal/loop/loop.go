// Package loop takes records from Kafka to a handler, and positions to a store.
//
// A record's way, in the order to read it:
//
//	feed.go       One goroutine polls, and puts each fetch in its partition's reader.
//	partition.go  A goroutine for each partition claims it, runs it, and claims it
//	              again after whatever ends the run.
//	run.go        A run reads its fetches and gives them to the delivery mode.
//	delivery.go   The mode decides when the position moves: after the handler, before it,
//	              or, in transact.go, in one transaction with it. batches.go has both of the
//	              first two for batches.
//	handlers.go   Single records share the workers, in turn or by key.
//	turn.go       The handler is called and retried, and then OnFailure.
//
// Package checkpoint owns the position, and commits it. topics.go and group.go decide which partitions
// there are to run, and ends.go how far.
package loop

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

const (
	requestTimeout = 15 * time.Second // for a question to the cluster, with its retries
	storePatience  = 10 * time.Second // how long a store that a run depends on may fail
	serverPatience = time.Minute      // and a shared one, whose server may be restarting
	grace          = 5 * time.Second  // for handlers to finish, and then for the last commit
)

type loop struct {
	cfg      Config
	src      Source
	delivery Delivery
	store    offsetstore.Store // only to see what others have written
	shared   bool              // it fences
	patience time.Duration     // with the store
	cp       *checkpoint.Checkpointer
	claims   *checkpoint.Subscriber // set before any partition starts
	log      *warner
	topics   *topics
	workers  workers
	feed     *feed
	brake    brake
	mirror   *mirror // nil without Config.Mirror
	ends     *ends   // nil without Config.StopAtEnd

	handled, retries, failed atomic.Int64
	failedTransactions       atomic.Int64 // the checkpointer cannot tell those from a handler's failures
	transactionError         atomic.Pointer[error]
	brokersDown, groupDown   trouble

	caller  context.Context
	drained context.Context // ends DrainTimeout after the caller's
	ctx     context.Context // ends with the caller's, or at a failure
	stop    context.CancelFunc
	tasks   sync.WaitGroup // all that ends with ctx, apart from the partitions

	subscribed chan struct{} // closed once claims is set
	lettingGo  chan struct{} // a lock, held from the end of partitions until their commit is over

	mu             sync.Mutex
	partitions     map[Key]*partition
	failure        error    // the first
	handlerFailure *failure // if that is a handler's
	losses         []error  // of records, under at-most-once
	uncommitted    error    // the first commit that was given up
}

// Run consumes until ctx is cancelled or something fails, and then commits what
// is done. It returns when no handler is running. cfg must have passed Check.
func Run(ctx context.Context, store offsetstore.Store, cfg Config, src Source, delivery Delivery) error {
	cfg.Topics = slices.Compact(slices.Sorted(slices.Values(cfg.Topics)))
	l := &loop{
		cfg: cfg, src: src, delivery: delivery, store: store, patience: storePatience,
		log:    newWarner(cmp.Or(cfg.Checkpoint.Logger, slog.Default())),
		topics: newTopics(cfg.Topics), workers: make(workers, max(1, cfg.Workers)),
		caller: ctx, partitions: map[Key]*partition{}, lettingGo: make(chan struct{}, 1), subscribed: make(chan struct{}),
	}
	l.feed, l.brake.log = newFeed(src, l.workers), l.log
	if _, l.shared = store.(offsetstore.Claimer); l.shared {
		l.patience = serverPatience
	}
	l.ctx, l.stop = context.WithCancel(ctx)
	defer l.stop()
	var endDrain context.CancelFunc
	l.drained, endDrain = outlast(ctx, cfg.DrainTimeout)
	defer endDrain()

	cpConfig := cfg.Checkpoint
	cpConfig.OnCommit = l.committed
	var err error
	if l.cp, err = checkpoint.New(store, cpConfig); err != nil {
		return err
	}
	if monitor := cfg.Checkpoint.Monitor; monitor != nil {
		monitor.Observe(observer{l})
	}
	if cfg.StopAtEnd {
		l.ends = newEnds()
		l.tasks.Go(l.stopAtEnd)
	}
	if cfg.Mirror != "" {
		l.mirror = newMirror(l.sendMirror, l.log)
		l.tasks.Go(func() { l.mirror.run(l.ctx) })
	}
	l.tasks.Go(func() { l.feed.run(l.ctx) })
	l.tasks.Go(func() { l.feed.watchForQuiet(l.ctx) })
	l.tasks.Go(l.watchTopics)
	l.tasks.Go(l.watchRuns)
	l.tasks.Go(func() { delivery.serve(l) })
	if l.subscribe() && cfg.Group != "" {
		defer l.join()() // the partitions must stay ours until the last commit
	}
	<-l.ctx.Done()
	return l.shutDown()
}

// subscribe lets partitions start, once the cluster has answered and the store is checked.
func (l *loop) subscribe() (ok bool) {
	if l.topics.awaitAnswer(l.ctx) != nil {
		return false
	}
	sub := checkpoint.Subscription{
		Group: l.cfg.Group, Mirror: l.cfg.Mirror, Patience: l.patience, Committed: l.src.Committed, Confirm: l.confirm,
		Topics: func(context.Context) (map[string]Topic, error) { return l.topics.atStart, nil },
		Bounds: func(ctx context.Context, topic string, partition int32) (checkpoint.Bounds, error) {
			return l.src.Bounds(ctx, Key{topic, partition})
		},
	}
	if l.cfg.TopicPattern != nil {
		sub.Patterns = append(sub.Patterns, l.cfg.TopicPattern)
	}
	claims, err := l.cp.Subscribe(l.ctx, sub)
	if err != nil {
		if l.ctx.Err() == nil {
			l.fail(err)
		}
		return false
	}
	l.claims = claims
	close(l.subscribed)
	return true
}

func (l *loop) awaitSubscription(ctx context.Context) bool {
	select {
	case <-l.subscribed:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l *loop) shutDown() error {
	l.tasks.Wait()
	l.lettingGo <- struct{}{}
	defer func() { <-l.lettingGo }()
	l.mu.Lock()
	keys := slices.Collect(maps.Keys(l.partitions))
	l.mu.Unlock()
	lastCommit := l.letGo(l.endPartitions(keys)...)
	l.mirror.flush()

	// Nothing is left to write. Close waits only for a write that hangs.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), time.Second)
	defer cancel()
	l.failCommit(cmp.Or(lastCommit, l.cp.Close(ctx)))

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.handlerFailure == nil && errors.Is(l.failure, offsetstore.ErrBroken) {
		l.uncommitted = nil // it would say the same
	}
	if l.handlerFailure != nil {
		l.failure = l.handlerFailure.explain()
	}
	var unfinished error
	if l.ends != nil && !l.ends.reached.Load() && l.failure == nil {
		unfinished = context.Cause(l.caller)
	}
	return Join(slices.Concat([]error{l.failure, unfinished}, l.losses, []error{l.uncommitted}))
}

// failCommit ends the loop for a commit that was given up. Run returns the first
// such error whatever else has failed, and also after the caller has cancelled.
func (l *loop) failCommit(err error) {
	l.mu.Lock()
	if errors.Is(err, checkpoint.ErrRecordsLost) {
		l.losses = append(l.losses, err)
	} else if l.uncommitted == nil {
		l.uncommitted = err
	}
	l.mu.Unlock()
	l.stop()
}

// fail ends the loop. Run returns the first error, and every loss of records.
func (l *loop) fail(err error) {
	l.mu.Lock()
	switch {
	case l.failure == nil:
		l.failure = err
	case errors.Is(err, checkpoint.ErrRecordsLost):
		l.losses = append(l.losses, err)
	}
	l.mu.Unlock()
	l.stop()
}

// committed sees every write to the store.
func (l *loop) committed(positions []offsetstore.Position, err error) {
	if err == nil {
		l.mirror.note(positions...)
	}
	if tell := l.cfg.Checkpoint.OnCommit; tell != nil {
		tell(positions, err)
	}
}

// Join is [errors.Join], except that a lone error is returned as it is. It may
// change errs.
func Join(errs []error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

// Without returns a joined error less the parts that match target.
func Without(err, target error) error {
	joined, ok := err.(interface{ Unwrap() []error })
	switch {
	case !errors.Is(err, target):
		return err
	case !ok:
		return nil
	}
	var rest []error
	for _, err := range joined.Unwrap() {
		rest = append(rest, Without(err, target))
	}
	return Join(rest)
}

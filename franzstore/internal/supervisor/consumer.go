// Package supervisor runs a consumer. It has each partition claimed, fetched and delivered,
// and decides what follows when that ends.
//
// A record's way, in the order to read it:
//
//	topics      says which partitions exist, and group.go which of them are ours.
//	partition.go has a goroutine for each, which claims it, runs it, and claims it again.
//	feed        polls, and queues each partition's records within one budget.
//	delivery    gives them to the handler on a fixed set of workers, and moves the position.
//	checkpoint  owns the position, and commits it.
//	control.go  pauses and seeks.
//	mirror      copies what was committed to Kafka.
//
// None of those packages imports this one, and only delivery imports another, the feed.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/alarm"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/mirror"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/topics"
)

const (
	storePatience  = 10 * time.Second // how long a store that a run depends on may fail
	serverPatience = time.Minute      // and a shared one, whose server may be restarting
)

// consumer is the parts of one call of Run.
type consumer struct {
	cfg      Config
	src      source.Source
	store    offsetstore.Store // only to see what others have written
	shared   bool              // it fences
	patience time.Duration     // with the store
	log      *alarm.Log

	ctx    context.Context // ends with the caller's, or at a failure
	result result
	tasks  sync.WaitGroup // all that ends with ctx, apart from the partitions

	cp         *checkpoint.Checkpointer
	claims     *checkpoint.Subscriber // set before any partition starts
	topics     *topics.Watcher
	feed       *feed.Feed
	dispatcher *delivery.Dispatcher
	mirror     *mirror.Mirror // nil without Config.Mirror
	ends       *ends          // nil without Config.StopAtEnd
	roster     *roster
	member     member
	hooks      hookTime
	followed   atomic.Pointer[topics.View] // the latest that the roster has acted on
}

// Run consumes until ctx is cancelled or something fails, and then commits what
// is done. It returns when no handler is running. cfg must have passed Check.
func Run(ctx context.Context, store offsetstore.Store, cfg Config, src source.Source, handler delivery.Handler) error {
	c, err := newConsumer(inside(ctx), store, cfg, src, handler)
	if err != nil {
		return err
	}
	if detach, err := c.cfg.Control.attach(c); err != nil {
		c.result.fail(err)
	} else {
		defer detach()
	}
	c.tasks.Go(func() { c.result.fail(c.topics.Run(c.ctx)) })
	if first := c.subscribe(); first != nil {
		c.tasks.Go(func() { c.feed.Run(c.ctx) })
		c.tasks.Go(func() { c.mirror.Run(c.ctx) })
		c.tasks.Go(health{c}.watch)
		if cfg.Group != "" {
			defer c.member.join(first.Names)() // the partitions must stay ours until the last commit
		}
		c.followTopics(first)
	}
	<-c.ctx.Done()
	c.shutDown()
	var unfinished error
	if c.ends != nil && !c.ends.reached.Load() {
		unfinished = context.Cause(ctx)
	}
	return c.result.err(c.dispatcher.Failure(), unfinished)
}

func newConsumer(ctx context.Context, store offsetstore.Store, cfg Config, src source.Source, handler delivery.Handler) (_ *consumer, err error) {
	cfg.Topics = slices.Compact(slices.Sorted(slices.Values(cfg.Topics)))
	cfg.Checkpoint.MaxInFlight = cmp.Or(cfg.Checkpoint.MaxInFlight, 1<<16) // delivery must know it
	cfg.Control = cmp.Or(cfg.Control, &Control{})
	c := &consumer{cfg: cfg, src: src, store: store, patience: storePatience, log: &alarm.Log{Logger: cmp.Or(cfg.Checkpoint.Logger, slog.Default())}}
	if _, c.shared = store.(offsetstore.Claimer); c.shared {
		c.patience = serverPatience
	}
	if cfg.Mirror != "" {
		c.mirror = mirror.New(c.commitToKafka, c.log)
	}
	wired := cfg.Checkpoint
	wired.OnCommit = func(positions []offsetstore.Position, err error) {
		if err == nil {
			c.mirror.Update(positions...)
		}
		if tell := cfg.Checkpoint.OnCommit; tell != nil {
			tell(positions, err)
		}
	}
	c.hooks.wrap(&wired)
	if c.cp, err = checkpoint.New(store, wired); err != nil {
		return nil, err
	}
	c.ctx, c.result.stop = context.WithCancel(ctx)
	c.topics = topics.New(topics.Config{Named: cfg.Topics, Pattern: cfg.TopicPattern, MatchOnce: cfg.StopAtEnd}, src, c.log)
	c.dispatcher = delivery.New(cfg.Config, handler, delivery.Consumer{
		Caller: ctx, Life: c.ctx, Fail: c.result.fail, Log: c.log,
		Positions: c.cp, AtMostOnce: cfg.Checkpoint.AtMostOnce, MaxInFlight: cfg.Checkpoint.MaxInFlight,
	})
	c.feed = feed.New(src, c.dispatcher.HasIdleWorker)
	c.roster, c.member.c = newRoster(c), c
	if cfg.StopAtEnd {
		c.ends = newEnds(c)
	}
	c.cp.ExpectPartitions(health{c}.hasAll)
	if monitor := cfg.Checkpoint.Monitor; monitor != nil {
		monitor.Observe(health{c})
	}
	return c, nil
}

// subscribe waits for the cluster's first answer, and checks the store against it. It
// returns nil if the consumer has ended.
func (c *consumer) subscribe() *topics.View {
	first := c.topics.First(c.ctx)
	if first == nil {
		return nil
	}
	if c.ends != nil {
		c.ends.follow(first) // now, however long the store takes
	}
	sub := checkpoint.Subscription{
		Group: c.cfg.Group, Mirror: c.cfg.Mirror, Patience: c.patience, Committed: c.src.Committed,
		Topics: func(context.Context) (map[string]source.Topic, error) {
			return topics.WithUnheard(first.Topics, first.Names), nil
		},
		Bounds: func(ctx context.Context, topic string, partition int32) (checkpoint.Bounds, error) {
			return c.src.Bounds(ctx, source.Key{Topic: topic, Partition: partition})
		},
	}
	if c.cfg.Group != "" {
		sub.Confirm = c.src.Confirm
	}
	if c.cfg.InKafka { // which is waited for, as a broker is
		sub.Patience = 0
	}
	if c.cfg.TopicPattern != nil {
		sub.Patterns = append(sub.Patterns, c.cfg.TopicPattern)
	}
	var err error
	if c.claims, err = c.cp.Subscribe(c.ctx, sub); err != nil {
		if c.ctx.Err() == nil {
			c.result.fail(err)
		}
		return nil
	}
	return first
}

// followTopics acts on each answer of the cluster, until the consumer ends.
func (c *consumer) followTopics(first *topics.View) {
	if c.ends != nil {
		c.tasks.Go(c.ends.stopOnceMet)
	}
	for v, before := c.topics.Latest(), first; v != nil; v, before = c.topics.Next(c.ctx, v), v {
		if c.ends != nil {
			c.ends.follow(v)
		}
		c.roster.follow(v)
		c.followed.Store(v)
		c.mirror.Forget(v.IsGone)
		for _, name := range before.Names {
			if _, wanted := slices.BinarySearch(v.Names, name); !wanted {
				c.claims.Forget(name)
			}
		}
		if c.cfg.Group != "" {
			c.member.follow(v)
		}
	}
}

// commitToKafka ends the consumer if an offset there was changed.
func (c *consumer) commitToKafka(ctx context.Context, positions []offsetstore.Position) error {
	err := c.claims.Mirror(ctx, positions, func(tagged []offsetstore.Position) error { return c.src.Mirror(ctx, c.cfg.Mirror, tagged) })
	if errors.Is(err, checkpoint.ErrMirrorChanged) {
		c.result.fail(err)
		return nil
	}
	return err
}

func (c *consumer) shutDown() {
	lastCommit := c.roster.close()
	c.tasks.Wait()
	c.dispatcher.Close()
	c.mirror.Flush()

	// Nothing is left to write. Close waits only for a write that hangs.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), time.Second)
	defer cancel()
	c.result.failCommit(cmp.Or(lastCommit, c.cp.Close(ctx)))
}

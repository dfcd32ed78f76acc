// Package franzstore consumes Kafka with franz-go and keeps the positions in an
// [offsetstore.Store].
package franzstore

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/kafka"
	"github.com/offsetstore/offsetstore/franzstore/internal/supervisor"
)

// Config says what to consume, and how.
type Config struct {
	// Topics are read whole, with the partitions that are added later.
	Topics []string

	// Client holds the brokers, TLS, SASL, isolation level, fetch sizes, the
	// group's balancers and timeouts, and so on. Options that name topics or a
	// group, control commits or listen to rebalances are refused. Those that choose
	// where to start, set a context or keep control records have no effect. In a
	// group, two clients are made from them.
	//
	// Three defaults differ from franz-go's: FetchIsolationLevel is ReadCommitted,
	// FetchMaxWait is 500 ms, and FetchMaxBytes follows the memory budget, up to 8 MiB.
	Client []kgo.Opt

	// Group shares the partitions among the members of a Kafka consumer group.
	// The positions stay in the store, which all members must share and which
	// must be an [offsetstore.Claimer] or [GroupOffsets]. With "" this consumer reads them all.
	//
	// A store serves one group. A partition that it has never held starts at the
	// offset that another program has committed for the group, if there is one.
	Group string

	// SingleMember states that Group never has a second member, not even during
	// a deployment. Any store is then accepted.
	SingleMember bool

	// Mirror is a Kafka group ID, usually Group, to which stored offsets are
	// also committed, so that lag dashboards see them. A failure of that is only
	// logged. An offset there that someone changes is an error, and so is one of
	// ours beside a store that is empty.
	Mirror string

	// Workers is how many handlers may run at once; 0 means 1. Records with the
	// same key are handled one after the other, in their partition's order.
	Workers int

	// Checkpoint sets the delivery semantics, the commit interval, the reset
	// policies, the hooks, the logger and the monitor.
	Checkpoint checkpoint.Config

	// TopicPattern adds the topics whose names match, now or later, apart from
	// Kafka's internal ones. It matches anywhere in a name unless it has ^ and $.
	// A topic that appears while the consumer runs starts at its beginning, and under
	// Latest so does one that came while it was stopped.
	TopicPattern *regexp.Regexp

	// BatchSize is the most records that ConsumeBatch and ConsumeTx give to one call
	// of the handler; 0 means 256. With a backlog, batches are full.
	BatchSize int

	// BatchWait is how long a batch waits to fill, from its first record. With 0 it
	// waits only for records that the log already holds.
	BatchWait time.Duration

	// Retry is asked after each failed try, counted from 1, whether and when to try
	// again. Meanwhile the record holds back its key (with one worker or in batches,
	// its partition) and no worker. A revoke or a stop ends the wait, and the record
	// comes again; under AtMostOnce, one that later records have passed goes on trying
	// for a while instead. A panic is not retried. nil means one try.
	Retry func(try int, err error) (wait time.Duration, again bool)

	// OnFailure gets a record that has failed its last try, and acks it by returning
	// nil; see [DeadLetter]. An error stops the consumer, as the failure does without
	// OnFailure. A batch is first split until the failing records stand alone.
	//
	// After 50 in a row with no success, each further one waits, for up to 10 s. One
	// that Retry refuses at its first try does not count. One that fails during a stop
	// or a revoke comes again instead.
	OnFailure func(ctx context.Context, r *kgo.Record, err error) error

	// StopAtEnd returns nil once all that the topics held at the start is handled
	// and committed, in a group by whichever member. It waits for transactions that
	// were open then. A topic that does not exist is an error, and so is the end of ctx.
	StopAtEnd bool

	// DrainTimeout is how long running handlers keep their context after ctx is
	// cancelled. No new one starts.
	DrainTimeout time.Duration

	// Key chooses what keeps its order under Workers, in place of the record's key. nil from it
	// means no order. It must be quick, and call neither the Monitor nor Control. Before you change
	// it, void the stored progress with "offsetstore reset --to-current", since that knows offsets
	// and not keys.
	Key func(*kgo.Record) []byte

	// BatchBytes also ends a batch, before its keys, values and headers would exceed it. One
	// record always fits. 0 means no limit.
	BatchBytes int

	// StableBatches has ConsumeBatch give the handler one partition's records, and store their
	// end first. Until a batch has succeeded it comes again with the same records and the same
	// [BatchID], after a crash or a rebalance too. A sink that overwrites or deduplicates by that
	// name is exactly-once. The store must keep [offsetstore.Progress].
	StableBatches bool

	// MixedBatches lets a batch of ConsumeTx span partitions, as one of ConsumeBatch does. That
	// saves transactions where many partitions have few records each.
	MixedBatches bool

	// Control, if not nil, pauses, resumes and seeks while the consumer runs.
	Control *Control
}

// Consume calls handle for each record, from the stored positions on, until ctx
// is cancelled or something fails. It leaves the store open.
//
// The handler's context has the values of the record's, such as a span from a hook of the client.
//
// nil from handle acks the record. A panic, or an error that Retry and OnFailure
// do not deal with, commits what is done and is returned. Cancelling ctx waits for
// the running handlers, commits what is done, and returns nil if that commit succeeded.
//
// A broker that cannot be reached and a topic that does not exist are logged
// and waited for. A position that the log does not hold is an error, unless
// Checkpoint.OnOutOfRange says otherwise.
func Consume(ctx context.Context, store offsetstore.Store, cfg Config, handle func(context.Context, *kgo.Record) error) error {
	if handle == nil {
		return errNoHandler
	}
	return cfg.run(ctx, store, delivery.Handler{Record: handle})
}

// ConsumeBatch is [Consume] for a handler that writes in bulk. A batch has up to
// BatchSize records from any partitions, each partition's in order, and nil from
// handle acks them all. The slice is the handler's to keep.
//
// Workers batches are handled at once, and a partition is in one of them at most.
// A batch that is not yet with the handler at a revoke or a stop is read again.
func ConsumeBatch(ctx context.Context, store offsetstore.Store, cfg Config, handle func(context.Context, []*kgo.Record) error) error {
	if handle == nil {
		return errNoHandler
	}
	return cfg.run(ctx, store, delivery.Handler{Batch: handle})
}

// ConsumeTx is [Consume] with exactly-once delivery into the store's database.
// handle gets up to BatchSize records of one partition, in order, or with MixedBatches of
// several, and a transaction. Its writes through tx and the new positions commit together or not
// at all. It must not commit tx, and may get a batch again, so it should change nothing else.
//
// Workers batches are handled at once. An error or a panic undoes the batch,
// and a lost connection is retried. Cancelling ctx gives running batches
// DrainTimeout to commit, or 5 s without one.
func ConsumeTx[Tx any](ctx context.Context, store offsetstore.Transactor[Tx], cfg Config, handle func(ctx context.Context, tx Tx, batch []*kgo.Record) error) error {
	switch {
	case store == nil, reflect.ValueOf(store).Kind() == reflect.Pointer && reflect.ValueOf(store).IsNil():
		return errs.Invalid("the store is nil")
	case handle == nil:
		return errNoHandler
	case cfg.Checkpoint.AtMostOnce:
		return errs.Invalid("AtMostOnce contradicts exactly-once delivery")
	case cfg.Checkpoint.BeforeCommit != nil:
		return errs.Invalid("BeforeCommit does not go with ConsumeTx, whose handler writes in the commit itself")
	}
	return cfg.run(ctx, store, delivery.Handler{Tx: func(ctx context.Context, moves []offsetstore.Move, inside func(delivery.BatchFunc) error) error {
		return store.TransactAll(ctx, moves, func(tx Tx) error {
			if inside == nil {
				return nil
			}
			return inside(func(ctx context.Context, batch []*kgo.Record) error { return handle(ctx, tx, batch) })
		})
	}})
}

// HighWatermark returns the end of the record's partition as of the record's fetch.
// It is -1 for a record that did not come from this package, or whose Context was
// replaced by one that is not derived from it.
func HighWatermark(r *kgo.Record) int64 { return feed.HighWatermark(r) }

// BatchID names the batch of a handler's context under StableBatches, and is otherwise "". It has
// the topic, its ID, the partition and the batch's start, and is fit for a file's name.
func BatchID(ctx context.Context) string { return delivery.BatchID(ctx) }

var errNoHandler = errs.Invalid("the handler is nil")

func (cfg Config) run(ctx context.Context, store offsetstore.Store, handler delivery.Handler) error {
	engine := supervisor.Config{
		Topics: cfg.Topics, TopicPattern: cfg.TopicPattern, Group: cfg.Group, SingleMember: cfg.SingleMember, Mirror: cfg.Mirror,
		Checkpoint: cfg.Checkpoint, StopAtEnd: cfg.StopAtEnd,
		Config: delivery.Config{
			Workers: cfg.Workers, Key: cfg.Key, Retry: cfg.Retry, OnFailure: cfg.OnFailure, DrainTimeout: cfg.DrainTimeout,
			BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, BatchBytes: cfg.BatchBytes, StableBatches: cfg.StableBatches, MixedBatches: cfg.MixedBatches,
		},
	}
	if _, engine.InKafka = store.(groupOffsets); cfg.Control != nil {
		engine.Control = &cfg.Control.engine
	}
	if cfg.StableBatches && handler.Batch == nil {
		return errs.Invalid("StableBatches is for ConsumeBatch")
	}
	if cfg.MixedBatches && handler.Tx == nil {
		return errs.Invalid("MixedBatches is for ConsumeTx")
	}
	if err := cmp.Or(cfg.checkKafkaStore(store), engine.Check(store)); err != nil {
		return err
	}
	src, err := kafka.NewSource(cfg.Client)
	if err != nil {
		return err
	}
	defer src.Close()
	if names := kafka.WithoutEffect(cfg.Client); len(names) > 0 {
		cmp.Or(cfg.Checkpoint.Logger, slog.Default()).Warn("offsetstore: these options in Client have no effect", "options", strings.Join(names, ", "))
	}
	if engine.InKafka {
		store = src.Offsets(cfg.Group)
	}
	return supervisor.Run(ctx, store, engine, src, handler)
}

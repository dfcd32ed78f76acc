// Package saramastore consumes Kafka for programs that are written for sarama, and
// keeps the positions in an [offsetstore.Store].
//
// The settings, messages and errors are sarama's. What runs underneath [Consume] is
// [franzstore], on franz-go, because sarama's own consumers move or skip silently.
package saramastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

// Config says what to consume, and how.
type Config struct {
	// Brokers are the addresses, as host:port, through which to find the cluster.
	Brokers []string

	// Topics are read whole, with the partitions that are added later.
	Topics []string

	// Client holds TLS, SASL, fetch sizes, the group's
	// strategies and timeouts, and so on. nil means [sarama.NewConfig]. It is not
	// modified, and its Version must be 2.8.0 or later.
	//
	// Metadata, Consumer.Offsets and the consumer's settings for retries have no
	// effect. Nor has RackID, since records come from the leader, or Consumer.Fetch.Max,
	// since no record is skipped for its size. Changing any of these gets a warning.
	//
	// Left at sarama's default, Consumer.Fetch.MaxBytes takes franzstore's. SASL always
	// uses the newer handshake, and so ApiVersionsRequest. A message's BlockTimestamp
	// is not filled.
	Client *sarama.Config

	// ReadUncommitted also delivers the records of open and aborted transactions. It is
	// a field of its own, since sarama's IsolationLevel cannot tell a choice from a default.
	ReadUncommitted bool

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
	OnFailure func(ctx context.Context, m *sarama.ConsumerMessage, err error) error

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
	Key func(*sarama.ConsumerMessage) []byte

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
// nil from handle acks the record. A panic, or an error that Retry and OnFailure
// do not deal with, commits what is done and is returned. Cancelling ctx waits for
// the running handlers, commits what is done, and returns nil if that commit succeeded.
//
// A broker that cannot be reached and a topic that does not exist are logged
// and waited for. A position that the log does not hold is an error, unless
// Checkpoint.OnOutOfRange says otherwise.
func Consume(ctx context.Context, store offsetstore.Store, cfg Config, handle func(context.Context, *sarama.ConsumerMessage) error) error {
	if handle == nil {
		return errNoHandler
	}
	return cfg.run(ctx, func(ctx context.Context, cfg franzstore.Config) error {
		return franzstore.Consume(ctx, store, cfg, func(ctx context.Context, r *kgo.Record) error { return handle(ctx, message(r)) })
	})
}

// ConsumeBatch is [Consume] for a handler that writes in bulk. A batch has up to
// BatchSize records from any partitions, each partition's in order, and nil from
// handle acks them all. The slice is the handler's to keep.
//
// Workers batches are handled at once, and a partition is in one of them at most.
// A batch that is not yet with the handler at a revoke or a stop is read again.
func ConsumeBatch(ctx context.Context, store offsetstore.Store, cfg Config, handle func(context.Context, []*sarama.ConsumerMessage) error) error {
	if handle == nil {
		return errNoHandler
	}
	return cfg.run(ctx, func(ctx context.Context, cfg franzstore.Config) error {
		return franzstore.ConsumeBatch(ctx, store, cfg, func(ctx context.Context, batch []*kgo.Record) error { return handle(ctx, messages(batch)) })
	})
}

// ConsumeTx is [Consume] with exactly-once delivery into the store's database.
// handle gets up to BatchSize records of one partition, in order, or with MixedBatches of
// several, and a transaction. Its writes through tx and the new positions commit together or not
// at all. It must not commit tx, and may get a batch again, so it should change nothing else.
//
// Workers batches are handled at once. An error or a panic undoes the batch,
// and a lost connection is retried. Cancelling ctx gives running batches
// DrainTimeout to commit, or 5 s without one.
func ConsumeTx[Tx any](ctx context.Context, store offsetstore.Transactor[Tx], cfg Config, handle func(ctx context.Context, tx Tx, batch []*sarama.ConsumerMessage) error) error {
	if handle == nil {
		return errNoHandler
	}
	return cfg.run(ctx, func(ctx context.Context, cfg franzstore.Config) error {
		return franzstore.ConsumeTx(ctx, store, cfg, func(ctx context.Context, tx Tx, batch []*kgo.Record) error {
			return handle(ctx, tx, messages(batch))
		})
	})
}

// BatchID names the batch of a handler's context under StableBatches, and is otherwise "". It has
// the topic, its ID, the partition and the batch's start, and is fit for a file's name.
func BatchID(ctx context.Context) string { return franzstore.BatchID(ctx) }

// GroupOffsets is the store for a Group whose positions are its own offsets in Kafka; see
// [franzstore.GroupOffsets].
func GroupOffsets() offsetstore.Store { return franzstore.GroupOffsets() }

// Control pauses, resumes and seeks a running consumer. The zero value is ready.
type Control = franzstore.Control

var errNoHandler = invalid("the handler is nil")

func invalid(mistake string) error { return fmt.Errorf("%w: %s", offsetstore.ErrInvalid, mistake) }

func (cfg Config) translate(client []kgo.Opt) franzstore.Config {
	translated := franzstore.Config{
		Topics: cfg.Topics, Client: client, Group: cfg.Group, SingleMember: cfg.SingleMember, Mirror: cfg.Mirror,
		Workers: cfg.Workers, Checkpoint: cfg.Checkpoint, TopicPattern: cfg.TopicPattern, BatchSize: cfg.BatchSize,
		BatchWait: cfg.BatchWait, Retry: cfg.Retry, StopAtEnd: cfg.StopAtEnd, DrainTimeout: cfg.DrainTimeout,
		BatchBytes: cfg.BatchBytes, StableBatches: cfg.StableBatches, MixedBatches: cfg.MixedBatches, Control: cfg.Control,
	}
	if cfg.OnFailure != nil {
		translated.OnFailure = func(ctx context.Context, r *kgo.Record, err error) error { return cfg.OnFailure(ctx, message(r), err) }
	}
	if cfg.Key != nil {
		translated.Key = func(r *kgo.Record) []byte { return cfg.Key(message(r)) }
	}
	return translated
}

func (cfg Config) run(ctx context.Context, consume func(context.Context, franzstore.Config) error) error {
	conf, err := checkedCopy(cfg.Brokers, cfg.Client)
	if err != nil {
		return fmt.Errorf("saramastore: %w: %w", offsetstore.ErrInvalid, err)
	}
	if cfg.ReadUncommitted && conf.Consumer.IsolationLevel == sarama.ReadCommitted {
		return errIsolation
	}
	if names := withoutEffect(conf); len(names) > 0 {
		cmp.Or(cfg.Checkpoint.Logger, slog.Default()).Warn("offsetstore: these options in Client have no effect", "options", strings.Join(names, ", "))
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	opts := append(clientOptions(cfg.Brokers, conf), balancerOptions(conf)...)
	opts = append(opts, isolation(cfg.ReadUncommitted))
	if cfg.Client != nil { // or else nobody has the registry
		opts = append(opts, kgo.WithHooks(brokerMetrics{conf.MetricRegistry}))
	}
	if all := conf.Consumer.Interceptors; len(all) > 0 {
		opts = append(opts, kgo.WithHooks(interceptors{all, stop}))
	}
	err = consume(ctx, cfg.translate(opts))
	if panicked, ok := errors.AsType[interceptorPanic](context.Cause(ctx)); ok && !errors.As(err, new(interceptorPanic)) {
		err = errors.Join(panicked, err)
	}
	return withKError(err)
}

// Package saramastore consumes Kafka for programs that are written for sarama, and
// keeps the positions in an [offsetstore.Store].
//
// The settings, messages and errors are sarama's. What runs underneath [Consume] is
// [franzstore], on franz-go, because sarama's own consumers move or skip silently.
package saramastore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// Config says what to consume, and how.
type Config struct {
	// Brokers are the addresses, as host:port, through which to find the cluster.
	Brokers []string

	// Topics are read whole, with the partitions that are added later.
	Topics []string

	// Client holds TLS, SASL, the isolation level, fetch sizes, the group's
	// strategies and timeouts, and so on. nil means [sarama.NewConfig]. It is not
	// modified, and its Version must be 2.8.0 or later.
	//
	// Metadata, Consumer.Offsets and the settings for retries have no effect.
	// Nor has RackID, since records come from the leader, or Consumer.Fetch.Max,
	// since no record is skipped for its size. Left at sarama's default,
	// Consumer.Fetch.MaxBytes takes franzstore's. SASL always
	// uses the newer handshake, and so ApiVersionsRequest. A message's BlockTimestamp
	// is not filled.
	Client *sarama.Config

	// Group shares the partitions among the members of a Kafka consumer group.
	// The positions stay in the store, which all members must share and which
	// must be an [offsetstore.Claimer]. With "" this consumer reads them all.
	Group string

	// SingleMember states that Group never has a second member, not even during
	// a deployment. Any store is then accepted.
	SingleMember bool

	// Mirror is a Kafka group ID, usually Group, to which stored offsets are
	// also committed, so that lag dashboards see them. That is best effort: a
	// failure is logged, and the offsets are never read back.
	Mirror string

	// Workers is how many handlers may run at once; 0 means 1. Records with the
	// same key are handled one after the other, in their partition's order.
	Workers int

	// Checkpoint sets the delivery semantics, the commit interval, the reset
	// policies and the logger.
	Checkpoint checkpoint.Config
}

// Consume calls handle for each record, from the stored positions on, until ctx
// is cancelled or something fails. It leaves the store open.
//
// nil from handle acks the record. An error or a panic commits what is done and
// is returned. Cancelling ctx waits for the running handlers, commits what is
// done, and returns nil if that commit succeeded.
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

// ConsumeTx is [Consume] with exactly-once delivery into the store's database.
// handle gets up to 256 records of one partition, in order, and a transaction.
// Its writes through tx and the new position commit together or not at all. It
// must not commit tx, and may get a batch again, so it should change nothing else.
//
// Workers partitions are handled at once. An error or a panic undoes the batch
// and is returned; a lost connection is retried. Cancelling ctx gives running
// batches 5 s to commit.
func ConsumeTx(ctx context.Context, store *sqlstore.Store, cfg Config, handle func(ctx context.Context, tx *sql.Tx, batch []*sarama.ConsumerMessage) error) error {
	if handle == nil {
		return errNoHandler
	}
	return cfg.run(ctx, func(ctx context.Context, cfg franzstore.Config) error {
		return franzstore.ConsumeTx(ctx, store, cfg, func(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error {
			return handle(ctx, tx, messages(batch))
		})
	})
}

var errNoHandler = fmt.Errorf("%w: the handler is nil", offsetstore.ErrInvalid)

func (cfg Config) translate(client []kgo.Opt) franzstore.Config {
	return franzstore.Config{
		Topics: cfg.Topics, Client: client, Group: cfg.Group, SingleMember: cfg.SingleMember, Mirror: cfg.Mirror,
		Workers: cfg.Workers, Checkpoint: cfg.Checkpoint,
	}
}

func (cfg Config) run(ctx context.Context, consume func(context.Context, franzstore.Config) error) error {
	conf, err := checkedCopy(cfg.Brokers, cfg.Client)
	if err != nil {
		return fmt.Errorf("saramastore: %w: %w", offsetstore.ErrInvalid, err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	opts := append(clientOptions(cfg.Brokers, conf), balancerOptions(conf)...)
	if cfg.Client != nil { // or else nobody has the registry
		opts = append(opts, kgo.WithHooks(brokerMetrics{conf.MetricRegistry}))
	}
	if all := conf.Consumer.Interceptors; len(all) > 0 {
		opts = append(opts, kgo.WithHooks(interceptors{all, stop}))
	}
	err = consume(ctx, cfg.translate(opts))
	if panicked, ok := errors.AsType[interceptorPanic](context.Cause(ctx)); ok {
		err = errors.Join(panicked, err)
	}
	return withKError(err)
}

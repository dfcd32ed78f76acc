// Package franzstore consumes Kafka with franz-go and keeps the positions in an
// [offsetstore.Store].
package franzstore

import (
	"context"
	"database/sql"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/kafka"
	"github.com/offsetstore/offsetstore/franzstore/internal/loop"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// Config says what to consume, and how.
type Config struct {
	// Topics are read whole, with the partitions that are added later.
	Topics []string

	// Client holds the brokers, TLS, SASL, isolation level, fetch sizes, the
	// group's balancers and timeouts, and so on. Options that name topics or a
	// group, control commits or listen to rebalances are refused. Those that choose
	// where to start or set a context have no effect. In a group, two clients are
	// made from them.
	//
	// Two defaults differ from franz-go's: FetchMaxWait is 500 ms, and FetchMaxBytes
	// is 8 MiB.
	Client []kgo.Opt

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
func Consume(ctx context.Context, store offsetstore.Store, cfg Config, handle func(context.Context, *kgo.Record) error) error {
	if handle == nil {
		return errNoHandler
	}
	return cfg.run(ctx, store, loop.Records(cfg.forLoop(), handle))
}

// ConsumeTx is [Consume] with exactly-once delivery into the store's database.
// handle gets up to 256 records of one partition, in order, and a transaction.
// Its writes through tx and the new position commit together or not at all. It
// must not commit tx, and may get a batch again, so it should change nothing else.
//
// Workers partitions are handled at once. An error or a panic undoes the batch
// and is returned; a lost connection is retried. Cancelling ctx gives running
// batches 5 s to commit.
func ConsumeTx(ctx context.Context, store *sqlstore.Store, cfg Config, handle func(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error) error {
	switch {
	case store == nil:
		return loop.Invalid("the store is nil")
	case handle == nil:
		return errNoHandler
	case cfg.Checkpoint.AtMostOnce:
		return loop.Invalid("AtMostOnce contradicts exactly-once delivery")
	}
	return cfg.run(ctx, store, loop.Transactions(cfg.forLoop(), store, handle))
}

// HighWatermark returns the end of the record's partition as of the record's fetch.
// It is -1 for a record that did not come from this package, or whose Context was
// replaced by one that is not derived from it.
func HighWatermark(r *kgo.Record) int64 { return loop.HighWatermark(r) }

var errNoHandler = loop.Invalid("the handler is nil")

func (cfg Config) forLoop() loop.Config {
	return loop.Config{Topics: cfg.Topics, Group: cfg.Group, SingleMember: cfg.SingleMember, Mirror: cfg.Mirror, Workers: cfg.Workers, Checkpoint: cfg.Checkpoint}
}

func (cfg Config) run(ctx context.Context, store offsetstore.Store, delivery loop.Delivery) error {
	if err := cfg.forLoop().Check(store); err != nil {
		return err
	}
	src, err := kafka.NewSource(cfg.Client)
	if err != nil {
		return err
	}
	defer src.Close()
	return loop.Run(ctx, store, cfg.forLoop(), src, delivery)
}

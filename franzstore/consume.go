// Package franzstore consumes Kafka with franz-go and keeps the positions in an
// [offsetstore.Store].
package franzstore

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/consume"
)

// Config says what to consume, and how.
type Config struct {
	// Topics are read whole, with the partitions that are added later.
	Topics []string

	// Client holds the brokers, TLS, SASL, isolation level, fetch sizes and so
	// on. Options that choose what to consume or a group are refused, and those
	// that choose where to start have no effect: see Checkpoint.OnMissing.
	Client []kgo.Opt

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
	shared := consume.Config{Topics: cfg.Topics, Workers: cfg.Workers, Checkpoint: cfg.Checkpoint}
	if err := shared.Check(); err != nil {
		return fmt.Errorf("franzstore: %w", err)
	}
	src, err := newSource(cfg.Client)
	if err != nil {
		return fmt.Errorf("franzstore: %w", err)
	}
	defer src.close()
	return consume.Run(ctx, store, shared, src, handle)
}

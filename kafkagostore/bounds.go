package kafkagostore

import (
	"context"
	"log/slog"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

// Bounds describes a partition to [checkpoint.Checkpointer.Assign], with its topic ID
// and leader epochs, and has it watched. Each call asks the brokers afresh, and creates
// no topic. It fails while the partition has no leader, so try again.
//
// kafka-go knows no topic IDs, so client lends only its Addr, its Timeout and the
// settings of its Transport, which must be nil or a [*kafka.Transport]. The partitions
// of one client share connections of their own, which close 5 s after their last use.
func Bounds(client *kafka.Client, topic string, partition int32) checkpoint.BoundsFunc {
	return franzstore.BoundsThrough(connector{client}, topic, partition)
}

type connector struct{ client *kafka.Client }

func (c connector) Connect() (*kgo.Client, error) {
	cfg, err := connectionOf(c.client)
	if err != nil {
		return nil, invalid(err.Error())
	}
	var client *kgo.Client
	opts, err := clientOptions(context.Background(), cfg, slog.Default())
	if err == nil {
		client, err = kgo.NewClient(append(opts, kgo.FetchIsolationLevel(kgo.ReadCommitted()))...)
	}
	if err != nil {
		return nil, invalid(err.Error())
	}
	return client, nil
}

func (c connector) Ask(ctx context.Context, question func(context.Context) error) error {
	if c.client != nil && c.client.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.client.Timeout)
		defer cancel()
	}
	return withKafkaError(question(ctx))
}

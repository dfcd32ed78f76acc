package kafkagostore

import (
	"context"
	"errors"

	"github.com/segmentio/kafka-go"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

// Bounds describes a partition to [checkpoint.Checkpointer.Assign], with its topic ID
// and leader epochs. Each call asks the brokers afresh, and creates no topic. It fails
// while the partition has no leader, so try again.
//
// kafka-go knows no topic IDs, so client lends only its Addr, its Timeout and the
// settings of its Transport, which must be nil or a [*kafka.Transport]. The partitions
// of one client share connections of their own, which close 5 s after their last use.
func Bounds(client *kafka.Client, topic string, partition int32) checkpoint.BoundsFunc {
	return partitionLog{client, topic, partition}.bounds
}

type partitionLog struct {
	client    *kafka.Client
	topic     string
	partition int32
}

func (l partitionLog) bounds(ctx context.Context) (found checkpoint.Bounds, err error) {
	err = l.ask(ctx, func(_ context.Context, now checkpoint.Bounds) error {
		found = now
		found.Epochs = epochs{l, now.TopicID}
		return nil
	})
	return found, err
}

// ask gives use the bounds, whose Epochs work until it returns.
func (l partitionLog) ask(ctx context.Context, use func(context.Context, checkpoint.Bounds) error) error {
	twin, err := borrowTwin(l.client)
	if err != nil {
		return err
	}
	defer twin.giveBack()
	if l.client.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.client.Timeout)
		defer cancel()
	}
	now, err := franzstore.Bounds(twin.client, l.topic, l.partition)(ctx)
	if err == nil {
		err = use(ctx, now)
	}
	return withKafkaError(err)
}

// epochs finds the leader again, since the connections that gave the bounds may have closed.
type epochs struct {
	log     partitionLog
	topicID string
}

// EndOf implements checkpoint.Bounds.Epochs.
func (e epochs) EndOf(ctx context.Context, epoch int32) (end int64, err error) {
	err = e.log.ask(ctx, func(ctx context.Context, now checkpoint.Bounds) (err error) {
		if now.TopicID != e.topicID {
			return errors.New("the topic's ID has changed since its bounds were taken")
		}
		end, err = now.Epochs.EndOf(ctx, epoch)
		return err
	})
	return end, err
}

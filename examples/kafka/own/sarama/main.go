// Sarama is a program with a sarama consumer group of its own, which keeps its
// positions in a store by wrapping its handler.
//
//	go run ./examples/kafka/own/sarama [-brokers HOST:PORT,... [-topic TOPIC -group GROUP -store DIR|URL]]
//
// It needs nothing installed: without -brokers it starts a broker in its own process.
package main

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/saramastore"
)

func main() { demo.MainConsumer(consume) }

func consume(ctx context.Context, c demo.Consumer) error {
	conf := sarama.NewConfig()
	conf.Consumer.Group.Session.Timeout = 6 * time.Second // so that a dead member's partitions move soon
	conf.Consumer.Group.Heartbeat.Interval = 500 * time.Millisecond
	client, err := sarama.NewClient(c.Brokers, conf)
	if err != nil {
		return err
	}
	defer client.Close()
	group, err := sarama.NewConsumerGroupFromClient(c.Group, client)
	if err != nil {
		return err
	}
	defer group.Close()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var handler sarama.ConsumerGroupHandler = orders{c.Handle, stop}

	// This is all that the store adds.
	store := c.Store
	cfg := saramastore.WrapConfig{Group: c.Group, SingleMember: c.SingleMember}
	handler = saramastore.Wrap(client, store, cfg, handler)

	for ctx.Err() == nil { // each rebalance ends a call
		// A stop while the member joins comes back as the context's own error.
		if err := group.Consume(ctx, []string{c.Topic}, handler); err != nil && err != ctx.Err() { //nolint:errorlint // a failed commit may wrap it
			return err
		}
	}
	if failure, ok := errors.AsType[handlerError](context.Cause(ctx)); ok {
		return failure.error
	}
	return nil
}

// orders is an ordinary handler, which knows nothing of the store.
type orders struct {
	handle func(partition int32, offset int64, value []byte) error
	stop   context.CancelCauseFunc // sarama only logs what ConsumeClaim returns
}

type handlerError struct{ error }

func (orders) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (orders) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (o orders) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for {
		select {
		case m, open := <-claim.Messages():
			if !open {
				return nil
			}
			if err := o.handle(m.Partition, m.Offset, m.Value); err != nil {
				o.stop(handlerError{err})
				return err
			}
			session.MarkMessage(m, "")
		case <-session.Context().Done():
			return nil
		}
	}
}

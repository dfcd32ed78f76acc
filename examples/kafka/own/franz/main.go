// Franz is a program with its own franz-go client, group and loop, which keeps its
// positions in a store.
//
//	go run ./examples/kafka/own/franz [-brokers HOST:PORT,... [-topic TOPIC -group GROUP -store DIR|URL]]
//
// It needs nothing installed: without -brokers it starts a broker in its own process.
package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
)

func main() { demo.MainConsumer(consume) }

func consume(ctx context.Context, c demo.Consumer) (err error) {
	store, handle := c.Store, func(r *kgo.Record) error { return c.Handle(r.Partition, r.Offset, r.Value) }
	opts := []kgo.Opt{
		kgo.SeedBrokers(c.Brokers...), kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topic),
		kgo.SessionTimeout(6 * time.Second), kgo.HeartbeatInterval(time.Second),
	}
	cfg := franzstore.MemberConfig{SingleMember: c.SingleMember}

	member, err := franzstore.NewMember(store, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, member.Close(ctx)) }()
	client, err := kgo.NewClient(member.Options(opts...)...)
	if err != nil {
		return err
	}
	defer client.Close()

	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := member.Err(fetches); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if err := handle(r); err != nil {
				return err
			}
			if err := member.Mark(r); err != nil {
				return err
			}
		}
	}
}

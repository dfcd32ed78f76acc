// Kafkago keeps its own kafka-go loop, with a Reader for each partition and no group.
// Its positions are in a store.
//
//	go run ./examples/kafka/own/kafkago [-brokers HOST:PORT,... [-topic TOPIC] [-store DIRECTORY]]
//
// It needs nothing installed: without -brokers it starts a broker in its own
// process. Without -topic it makes a topic, and shows a restart.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/kafkagostore"
)

func main() { demo.MainConsumer(consume) }

// consume reads the partitions that the topic has now, until ctx ends or one of them fails.
func consume(ctx context.Context, c demo.Consumer) (err error) {
	cp, err := checkpoint.New(c.Store, checkpoint.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cp.Close(ctx)) }() // the last commit, also after ctx is cancelled

	client := &kafka.Client{Addr: kafka.TCP(c.Brokers...), Timeout: 10 * time.Second}
	metadata, err := client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{c.Topic}})
	if ctx.Err() != nil {
		return nil
	}
	if err == nil {
		err = metadata.Topics[0].Error
	}
	if err != nil {
		return fmt.Errorf("topic %s: %w", c.Topic, err)
	}

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var readers sync.WaitGroup
	for _, partition := range metadata.Topics[0].Partitions {
		readers.Go(func() { stop(read(running, c, cp, client, int32(partition.ID))) })
	}
	readers.Wait()
	if err := context.Cause(running); !errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return nil
}

func read(ctx context.Context, c demo.Consumer, cp *checkpoint.Checkpointer, client *kafka.Client, partition int32) error {
	part, err := cp.Assign(ctx, c.Topic, partition, kafkagostore.Bounds(client, c.Topic, partition))
	if err != nil {
		return err
	}
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: c.Brokers, Topic: c.Topic, Partition: int(partition),
		MaxWait:               time.Second, // Close waits for the fetch
		OffsetOutOfRangeError: true,        // or it would wait for a log that has shrunk to grow again
	})
	defer reader.Close()
	if err := reader.SetOffset(part.Next()); err != nil {
		return err
	}
	for {
		m, err := reader.FetchMessage(ctx)
		if err != nil {
			return err
		}
		if err := c.Handle(partition, m.Offset, m.Value); err != nil {
			return err
		}
		if err := part.Mark(m.Offset+1, ""); err != nil {
			return err
		}
	}
}

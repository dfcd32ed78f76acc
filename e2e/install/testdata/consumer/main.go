// Command consumer is the README's consumer. It prints the partition and the
// offset of each record, until it is interrupted.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore"
)

func main() {
	broker := flag.String("broker", "localhost:9092", "the broker's address")
	topic := flag.String("topic", "orders", "the topic")
	flag.Parse()
	if err := consume(*broker, *topic); err != nil {
		log.Fatal(err)
	}
}

func consume(broker, topic string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	store, err := offsetstore.NewFileStore("offsets")
	if err != nil {
		return err
	}
	defer store.Close()

	cfg := franzstore.Config{Topics: []string{topic}, Client: []kgo.Opt{kgo.SeedBrokers(broker)}}
	return franzstore.Consume(ctx, store, cfg, func(_ context.Context, r *kgo.Record) error {
		_, err := fmt.Println(r.Partition, r.Offset)
		return err
	})
}

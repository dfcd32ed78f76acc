// Hello is the README's program. It needs a broker with the topic "orders", and keeps its
// positions in ./offsets.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	store, err := offsetstore.NewFileStore("offsets")
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	broker := kgo.SeedBrokers(cmp.Or(os.Getenv("BROKER"), "localhost:9092"))
	cfg := franzstore.Config{Topics: []string{"orders"}, Client: []kgo.Opt{broker}}
	err = franzstore.Consume(ctx, store, cfg, func(_ context.Context, r *kgo.Record) error {
		_, err := fmt.Printf("%d/%d %q\n", r.Partition, r.Offset, r.Value)
		return err // nil acks the record
	})
	if err != nil {
		log.Fatal(err)
	}
}

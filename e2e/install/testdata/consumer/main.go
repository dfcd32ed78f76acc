// Command consumer prints the offsets of "orders" up to a given one.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore"
)

func main() {
	broker := flag.String("broker", "", "the broker's address")
	last := flag.Int64("last", 0, "the offset to stop after")
	flag.Parse()

	store, err := offsetstore.NewFileStore("offsets")
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	cfg := franzstore.Config{Topics: []string{"orders"}, Client: []kgo.Opt{kgo.SeedBrokers(*broker)}}
	err = franzstore.Consume(ctx, store, cfg, func(_ context.Context, r *kgo.Record) error {
		fmt.Println(r.Offset)
		if r.Offset == *last {
			stop()
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

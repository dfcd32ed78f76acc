package franzstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore"
)

func ExampleConsume() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	store, err := offsetstore.NewFileStore("offsets", offsetstore.Exclusive())
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	err = franzstore.Consume(ctx, store, franzstore.Config{
		Topics: []string{"orders"},
		Client: []kgo.Opt{kgo.SeedBrokers("localhost:9092")},
	}, func(_ context.Context, r *kgo.Record) error {
		_, err := fmt.Printf("%d %s\n", r.Offset, r.Value)
		return err
	})
	if err != nil {
		log.Print(err)
	}
}

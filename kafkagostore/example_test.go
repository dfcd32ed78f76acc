package kafkagostore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/segmentio/kafka-go"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/kafkagostore"
)

func ExampleConsume() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	store, err := offsetstore.NewFileStore("offsets", offsetstore.Exclusive())
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	err = kafkagostore.Consume(ctx, store, kafkagostore.Config{
		Topics: []string{"orders"},
		Client: kafka.ReaderConfig{Brokers: []string{"localhost:9092"}},
	}, func(_ context.Context, m kafka.Message) error {
		_, err := fmt.Printf("%d %s\n", m.Offset, m.Value)
		return err
	})
	if err != nil {
		log.Print(err)
	}
}

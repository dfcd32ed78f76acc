package saramastore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/saramastore"
)

func ExampleConsume() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	store, err := offsetstore.NewFileStore("offsets", offsetstore.Exclusive())
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	err = saramastore.Consume(ctx, store, saramastore.Config{
		Topics:  []string{"orders"},
		Brokers: []string{"localhost:9092"},
	}, func(_ context.Context, m *sarama.ConsumerMessage) error {
		_, err := fmt.Printf("%d %s\n", m.Offset, m.Value)
		return err
	})
	if err != nil {
		log.Print(err)
	}
}

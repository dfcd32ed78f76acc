// Kafka shows a consumer that is interrupted and resumes where it stopped.
//
//	go run ./examples/kafka [-brokers HOST:PORT,...]
//
// It needs nothing installed: without -brokers it starts a broker in its own
// process. On a real cluster it creates a topic of its own and deletes it again.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
)

const orders = 12

func main() { demo.Main(run) }

func run(ctx context.Context, brokers string, out io.Writer) (err error) {
	topic, err := demo.NewTopic(ctx, brokers, orders)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.Close()) }()
	dir, err := os.MkdirTemp("", "offsets")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Fprintf(out, "Produced %d orders to %s.\n", orders, topic.Name)

	seen := map[string]int{}
	for _, step := range []struct {
		title     string
		stopAfter int
	}{{"A consumer starts, and is interrupted after 5 orders", 5}, {"A new consumer starts on the same directory", orders}} {
		fmt.Fprintf(out, "\n%s:\n", step.title)
		running, interrupt := context.WithCancel(ctx)
		err := consume(running, topic, dir, out, func(_ context.Context, r *kgo.Record) error {
			fmt.Fprintf(out, "  handled partition %d offset %d: %s\n", r.Partition, r.Offset, r.Value)
			if seen[string(r.Value)]++; len(seen) == step.stopAfter {
				interrupt() // as Ctrl-C would
			}
			return nil
		})
		interrupt()
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}

	repeated := 0
	for _, times := range seen {
		repeated += times - 1
	}
	fmt.Fprintf(out, "\n%d of %d orders handled, %d repeated.\n", len(seen), orders, repeated)
	return nil
}

// consume is one life of the consumer.
func consume(ctx context.Context, topic *demo.Topic, dir string, out io.Writer, handle func(context.Context, *kgo.Record) error) error {
	store, err := offsetstore.NewFileStore(dir, offsetstore.Exclusive())
	if err != nil {
		return err
	}
	defer store.Close()

	cfg := franzstore.Config{Topics: []string{topic.Name}, Client: []kgo.Opt{kgo.SeedBrokers(topic.Brokers...)}}
	if err := franzstore.Consume(ctx, store, cfg, handle); err != nil {
		return err
	}

	positions, err := store.List(context.WithoutCancel(ctx))
	for _, p := range positions {
		fmt.Fprintf(out, "  stored: partition %d resumes at offset %d\n", p.Partition, p.Offset)
	}
	return err
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
)

const (
	orders = 10_000
	poison = "order-4242"
)

// service is what a deployment would provide.
type service struct {
	brokers            []string
	topic, deadLetters string
	store              offsetstore.Store
	listener           net.Listener
	insert             func(context.Context, []*kgo.Record) error
}

func run(ctx context.Context, brokers string, out io.Writer) (err error) {
	topic, err := demo.NewTopic(ctx, brokers, orders)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.Close()) }()
	dead, err := demo.NewTopic(ctx, strings.Join(topic.Brokers, ","), 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dead.Close()) }()
	dir, err := os.MkdirTemp("", "offsets")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := offsetstore.NewFileStore(dir, offsetstore.Exclusive())
	if err != nil {
		return err
	}
	defer store.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Fprintf(out, "Serving http://%s/healthz, /readyz and /metrics. Ctrl-C stops.\n", listener.Addr())

	sink := &sink{out: out}
	if err := (service{topic.Brokers, topic.Name, dead.Name, store, listener, sink.insert}).serve(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "Stopped with %d of %d orders in the sink.\n", sink.rows, orders)
	return report(out, store, dead)
}

// sink stands for a database that takes a whole batch or none of it, and is down at first.
type sink struct {
	out         io.Writer
	calls, rows int
}

func (s *sink) insert(_ context.Context, batch []*kgo.Record) error {
	if s.calls++; s.calls <= 2 {
		fmt.Fprintln(s.out, "  the sink is down")
		return errors.New("connection refused")
	}
	for _, r := range batch {
		if string(r.Value) == poison {
			return errPoison
		}
	}
	s.rows += len(batch)
	fmt.Fprintf(s.out, "  inserted a batch of %d\n", len(batch))
	return nil
}

// report prints the stored positions and the dead letters.
func report(out io.Writer, store offsetstore.Store, dead *demo.Topic) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	positions, err := store.List(ctx)
	if err != nil {
		return err
	}
	for _, p := range positions {
		fmt.Fprintf(out, "  partition %d resumes at offset %d\n", p.Partition, p.Offset)
	}
	cfg := franzstore.Config{Topics: []string{dead.Name}, Client: []kgo.Opt{kgo.SeedBrokers(dead.Brokers...)}, StopAtEnd: true}
	return franzstore.Consume(ctx, offsetstore.NewMemoryStore(), cfg, func(_ context.Context, r *kgo.Record) error {
		fmt.Fprintf(out, "  dead letter: %s\n", r.Value)
		for _, h := range r.Headers {
			fmt.Fprintf(out, "    %s: %s\n", h.Key, h.Value)
		}
		return nil
	})
}

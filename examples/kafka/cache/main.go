//go:build unix

// Cache keeps a table in memory from a compacted topic. Each partition's snapshot is saved in one
// file with its position, so the table is right after a kill at any point. It starts twice, and the
// second start reads only what is new.
//
//	go run ./examples/kafka/cache [-brokers HOST:PORT,...]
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
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
)

func main() { demo.Main(run) }

func run(ctx context.Context, brokers string, out io.Writer) (err error) {
	topic, err := demo.NewCompactedTopic(ctx, brokers)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.Close()) }()
	dir, err := os.MkdirTemp("", "cache")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	cfg := franzstore.Config{Topics: []string{topic.Name}, Client: []kgo.Opt{kgo.SeedBrokers(topic.Brokers...)}}
	for _, changes := range [][]*kgo.Record{
		{price("tea", "3"), price("milk", "2"), price("jam", "4"), price("tea", "5")},
		{price("jam", ""), price("milk", "1")},
	} {
		if err := topic.Produce(ctx, changes...); err != nil {
			return err
		}
		c := &cache{dir: dir}
		rows, err := c.firstAnswer(ctx, cfg)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "Ready after %d records: %v\n", c.monitor.Stats().Handled, rows)
	}
	return nil
}

// price makes a tombstone of "".
func price(item, value string) *kgo.Record {
	r := &kgo.Record{Key: []byte(item), Partition: int32(len(item) % 2)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

// firstAnswer runs the cache until it is ready.
func (c *cache) firstAnswer(ctx context.Context, cfg franzstore.Config) (map[string]string, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- c.follow(ctx, cfg) }()
	for {
		select {
		case err := <-ended:
			return nil, errors.Join(err, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
		if rows, err := c.rows(); err == nil {
			stop()
			return rows, <-ended
		}
	}
}

//go:build unix

// Archiver copies a topic into files, a batch to each. Its first run dies after writing a file,
// its second has another batch size, and still each order is in exactly one file.
//
//	go run ./examples/kafka/archiver [-brokers HOST:PORT,...]
//
// It needs nothing installed: without -brokers it starts a broker in its own
// process. On a real cluster it creates a topic of its own and deletes it again.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
)

const orders = 1000

var errSimulated = errors.New("simulated crash")

func main() { demo.Main(run) }

// archive calls written after each file, where a crash is most awkward.
func archive(ctx context.Context, store offsetstore.Store, cfg franzstore.Config, dir string, written func() error) error {
	cfg.StableBatches, cfg.BatchBytes = true, 16<<20
	return franzstore.ConsumeBatch(ctx, store, cfg, func(ctx context.Context, batch []*kgo.Record) error {
		var lines []byte
		for _, record := range batch {
			lines = append(append(lines, record.Value...), '\n')
		}
		// A batch that comes again has the same name and records, so it replaces its own file.
		if err := writeDurably(dir, franzstore.BatchID(ctx)+".txt", lines); err != nil {
			return err
		}
		return written()
	})
}

func writeDurably(dir, name string, data []byte) error {
	if err := renameio.WriteFile(filepath.Join(dir, name), data, 0o644); err != nil {
		return err
	}
	parent, err := os.Open(dir) // until it is synced, a power cut could undo the rename
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func run(ctx context.Context, brokers string, out io.Writer) (err error) {
	topic, err := demo.NewTopic(ctx, brokers, orders)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.Close()) }()
	dir, err := os.MkdirTemp("", "archive")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := offsetstore.NewFileStore(filepath.Join(dir, "offsets"))
	if err != nil {
		return err
	}
	defer store.Close()

	cfg := franzstore.Config{Topics: []string{topic.Name}, Client: []kgo.Opt{kgo.SeedBrokers(topic.Brokers...)}, BatchSize: 300, StopAtEnd: true}
	if err := archive(ctx, store, cfg, dir, func() error { return errSimulated }); !errors.Is(err, errSimulated) {
		return err
	}
	fmt.Fprintln(out, "The first run wrote a batch of 300, and died before that was committed.")
	cfg.BatchSize = 200
	if err := archive(ctx, store, cfg, dir, func() error { return nil }); err != nil {
		return err
	}
	fmt.Fprintln(out, "The second run, with batches of 200, has finished:")
	return list(dir, out)
}

func list(dir string, out io.Writer) error {
	files, err := fs.Glob(os.DirFS(dir), "*.txt")
	var all []string
	for _, name := range files {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		lines := strings.Fields(string(text))
		all = append(all, lines...)
		fmt.Fprintf(out, "  %s has %d orders\n", name, len(lines))
	}
	slices.Sort(all)
	fmt.Fprintf(out, "That is %d lines, for %d of %d orders.\n", len(all), len(slices.Compact(all)), orders)
	return err
}

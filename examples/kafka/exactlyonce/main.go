// Exactlyonce copies a topic into a SQLite table that has no unique key. The first
// consumer fails halfway through a batch, and still no order is missing or doubled.
//
//	go run ./examples/kafka/exactlyonce [-brokers HOST:PORT,...]
//
// It needs nothing installed: without -brokers it starts a broker in its own
// process. On a real cluster it creates a topic of its own and deletes it again.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

const (
	orders = 1000
	failAt = 700
)

var errSimulated = errors.New("simulated failure")

func main() { demo.Main(run) }

func run(ctx context.Context, brokers string, out io.Writer) (err error) {
	topic, err := demo.NewTopic(ctx, brokers, orders)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.Close()) }()
	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	db, err := sql.Open("sqlite", filepath.Join(dir, "orders.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "CREATE TABLE orders (name TEXT)"); err != nil {
		return err
	}
	store, err := sqlstore.Open(ctx, db, "billing")
	if err != nil {
		return err
	}
	defer store.Close()
	cfg := franzstore.Config{Topics: []string{topic.Name}, Client: []kgo.Opt{kgo.SeedBrokers(topic.Brokers...)}}

	rows := 0
	for _, consumer := range []string{"first", "second"} {
		running, stop := context.WithCancel(ctx)
		err := franzstore.ConsumeTx(running, store, cfg, func(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error {
			for _, record := range batch {
				if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?)", string(record.Value)); err != nil {
					return err
				}
				if rows++; consumer == "first" && rows == failAt {
					return errSimulated // undoes this batch's rows and its position
				}
			}
			if rows == orders {
				stop()
			}
			return nil
		})
		stop()
		if errors.Is(err, errSimulated) {
			fmt.Fprintf(out, "The %s consumer failed at its insert number %d.\n", consumer, failAt)
		} else if err == nil {
			fmt.Fprintf(out, "The %s consumer resumed and finished.\n", consumer)
		} else {
			return err
		}

		var distinct int
		if err := db.QueryRowContext(ctx, "SELECT count(*), count(DISTINCT name) FROM orders").Scan(&rows, &distinct); err != nil {
			return err
		}
		fmt.Fprintf(out, "  The table has %d rows, for %d of %d orders.\n", rows, distinct, orders)
	}
	return nil
}

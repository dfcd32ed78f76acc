package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func Example_exactlyOnce() {
	ctx := context.Background()
	topic, err := demo.NewTopic(ctx, "", 1000)
	check(err)
	defer topic.Close()
	db, remove := newDatabase()
	defer remove()
	_, err = db.ExecContext(ctx, "CREATE TABLE orders (name TEXT)")
	check(err)

	const workers = 2
	db.SetMaxOpenConns(24 + workers)
	db.SetMaxIdleConns(24 + workers)
	store, err := sqlstore.Open(ctx, db, "billing")
	check(err)
	defer store.Close()

	cfg := franzstore.Config{Topics: []string{topic.Name}, Client: []kgo.Opt{kgo.SeedBrokers(topic.Brokers...)}, Workers: workers, StopAtEnd: true}
	for range 2 {
		err = franzstore.ConsumeTx(ctx, store, cfg, func(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error {
			return insert(ctx, tx, batch)
		})
		check(err)
		var rows, distinct int
		check(db.QueryRowContext(ctx, "SELECT count(*), count(DISTINCT name) FROM orders").Scan(&rows, &distinct))
		fmt.Println(rows, "rows for", distinct, "orders")
	}
	// Output:
	// 1000 rows for 1000 orders
	// 1000 rows for 1000 orders
}

func insert(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error {
	for _, r := range batch {
		if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?)", string(r.Value)); err != nil {
			return err
		}
	}
	return nil
}

// The positions go from a database, where a consumer has claimed them, to another
// group's rows, to Kafka, and out again.
func Example_movingBetweenStores() {
	ctx := context.Background()
	topic, err := demo.NewTopic(ctx, "", 5)
	check(err)
	defer topic.Close()
	db, remove := newDatabase()
	defer remove()
	seeds := kgo.SeedBrokers(topic.Brokers...)
	client, err := kgo.NewClient(seeds)
	check(err)
	defer client.Close()

	billing, err := sqlstore.Open(ctx, db, "billing")
	check(err)
	defer billing.Close()
	invoicing, err := sqlstore.Open(ctx, db, "invoicing")
	check(err)
	defer invoicing.Close()
	kafka, err := franzstore.NewStore(client, "invoicing")
	check(err)
	defer kafka.Close()
	memory := offsetstore.NewMemoryStore()

	cfg := franzstore.Config{Topics: []string{topic.Name}, Client: []kgo.Opt{seeds}, StopAtEnd: true}
	check(franzstore.Consume(ctx, billing, cfg, func(context.Context, *kgo.Record) error { return nil }))
	check(move(ctx, billing, invoicing))
	check(move(ctx, invoicing, kafka))
	check(move(ctx, kafka, memory))

	positions, err := memory.List(ctx)
	check(err)
	for _, p := range positions {
		fmt.Println("partition", p.Partition, "resumes at offset", p.Offset)
	}
	// Output:
	// partition 0 resumes at offset 3
	// partition 1 resumes at offset 2
}

func move(ctx context.Context, from, to offsetstore.Store) error {
	positions, err := from.List(ctx)
	if err != nil {
		return err
	}
	return to.Commit(ctx, positions...)
}

func newDatabase() (db *sql.DB, remove func()) {
	dir, err := os.MkdirTemp("", "orders")
	check(err)
	db, err = sql.Open("sqlite", filepath.Join(dir, "orders.db"))
	check(err)
	return db, func() {
		check(db.Close())
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

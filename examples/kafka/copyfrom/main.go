// Copyfrom writes a topic into PostgreSQL exactly once, with pgx's CopyFrom on a pgxpool. It creates
// the table copied_orders, and keeps its positions under the group "copyfrom".
//
//	DATABASE_URL=postgres://... go run ./examples/kafka/copyfrom [-brokers HOST:PORT,...]
//
// Without -brokers it starts a broker in its own process. On a real cluster it creates a
// topic of its own and deletes it again.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func main() { demo.Main(run) }

func run(ctx context.Context, brokers string, out io.Writer) (err error) {
	dsn := os.Getenv("DATABASE_URL")
	if dsn == "" {
		return errors.New("give PostgreSQL's URL in DATABASE_URL")
	}
	pool, err := pgxpool.New(ctx, dsn)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS copied_orders (topic text, name text)`); err != nil {
		return err
	}
	topic, err := demo.NewTopic(ctx, brokers, 1000)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.Close()) }()

	cfg := franzstore.Config{Topics: []string{topic.Name}, Client: []kgo.Opt{kgo.SeedBrokers(topic.Brokers...)}, MixedBatches: true, StopAtEnd: true}
	for range 2 {
		if err := copyOrders(ctx, pool, cfg); err != nil {
			return err
		}
		var rows, distinct int
		if err := pool.QueryRow(ctx, `SELECT count(*), count(DISTINCT name) FROM copied_orders WHERE topic = $1`, topic.Name).Scan(&rows, &distinct); err != nil {
			return err
		}
		fmt.Fprintln(out, rows, "rows for", distinct, "orders")
	}
	return nil
}

func copyOrders(ctx context.Context, pool *pgxpool.Pool, cfg franzstore.Config) error {
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	store, err := sqlstore.Open(ctx, db, "copyfrom")
	if err != nil {
		return err
	}
	return franzstore.ConsumeTx(ctx, sqlstore.WithConn[*stdlib.Conn](store), cfg, func(ctx context.Context, conn *stdlib.Conn, batch []*kgo.Record) error {
		_, err := conn.Conn().CopyFrom(ctx, pgx.Identifier{"copied_orders"}, []string{"topic", "name"}, rowsOf(batch))
		return err
	})
}

func rowsOf(batch []*kgo.Record) pgx.CopyFromSource {
	return pgx.CopyFromSlice(len(batch), func(i int) ([]any, error) { return []any{batch[i].Topic, string(batch[i].Value)}, nil })
}

// Scaling is one member of the group "billing", with its positions in PostgreSQL.
// Start as many as you like, and they share the topic "orders".
//
//	DATABASE_URL=postgres://... go run ./examples/kafka/scaling -brokers HOST:PORT,...
//
// It prints each record until Ctrl-C or SIGTERM.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func main() { demo.Main(run) }

func run(ctx context.Context, brokers string, out io.Writer) error {
	dsn := os.Getenv("DATABASE_URL")
	if brokers == "" || dsn == "" {
		return errors.New("give -brokers, and PostgreSQL's URL in DATABASE_URL")
	}
	opts := []kgo.Opt{kgo.SeedBrokers(strings.Split(brokers, ",")...)}
	handle := func(_ context.Context, r *kgo.Record) error {
		_, err := fmt.Fprintf(out, "partition %d offset %d: %s\n", r.Partition, r.Offset, r.Value)
		return err
	}

	db, err := sql.Open("pgx", dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := sqlstore.Open(ctx, db, "billing")
	if err != nil {
		return err
	}
	defer store.Close()

	cfg := franzstore.Config{Topics: []string{"orders"}, Group: "billing", Mirror: "billing", Client: opts}
	return franzstore.Consume(ctx, store, cfg, handle)
}

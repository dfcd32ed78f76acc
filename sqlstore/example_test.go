package sqlstore_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// The program imports the driver, here github.com/jackc/pgx/v5/stdlib.
func Example() {
	ctx := context.Background()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	store, err := sqlstore.Open(ctx, db, "billing")
	if err != nil {
		log.Fatal(err)
	}

	stored, token, err := store.Claim(ctx, "orders", 0)
	if err != nil {
		log.Fatal(err)
	}
	if stored == nil {
		stored = &offsetstore.Position{Topic: "orders", Partition: 0, Offset: 0, Token: token}
		if err := store.Commit(ctx, *stored); err != nil {
			log.Fatal(err)
		}
	}

	// The record's effect and the move past it commit together.
	next := offsetstore.Position{Topic: "orders", Partition: 0, Offset: stored.Offset + 1, Token: token}
	err = store.Transact(ctx, stored.Offset, next, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO invoices (record) VALUES ($1)`, stored.Offset)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

package journal_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/journal"
)

func Example() {
	dir, err := os.MkdirTemp("", "offsets")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	store, err := journal.Open(dir)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	// Both or neither, in one flush.
	err = store.Commit(context.Background(),
		offsetstore.Position{Topic: "orders", Partition: 0, Offset: 42},
		offsetstore.Position{Topic: "payments", Partition: 3, Offset: 7})
	if err != nil {
		log.Fatal(err)
	}

	next, err := store.Load("payments", 3)
	fmt.Println(*next, err)
	// Output: 7 <nil>
}

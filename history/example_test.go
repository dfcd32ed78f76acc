package history_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/history"
)

// A Checkpointer writes the history by itself.
func ExampleRead() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "offsets")
	check(err)
	defer os.RemoveAll(dir)
	store, err := offsetstore.NewFileStore(dir, offsetstore.Exclusive())
	check(err)
	defer store.Close()

	cp, err := checkpoint.New(store, checkpoint.Config{})
	check(err)
	part, err := cp.Assign(ctx, "orders", 0, nil)
	check(err)
	check(part.Mark(42, ""))
	check(cp.Close(ctx))

	var notes []history.Note
	check(history.Read(ctx, store, func(n history.Note) { notes = append(notes, n) }))
	slices.SortFunc(notes, history.Note.Compare)
	for _, n := range notes {
		fmt.Println(n.Topic, n.Partition, n.Why, n.Offset)
	}
	// Output:
	// orders 0 started 0
	// orders 0 stopped 42
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

package offsetstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/offsetstore/offsetstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "offsets")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	for range 2 {
		if err := handleOne(dir); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// handling 0
	// handling 1
}

// handleOne is one life of a consumer.
func handleOne(dir string) error {
	var record struct{ Offset int64 }
	seek := func(offset int64) { record.Offset = offset }
	handle := func(r struct{ Offset int64 }) { fmt.Println("handling", r.Offset) }

	store, err := offsetstore.NewFileStore(dir, offsetstore.Exclusive()) // a second copy of the program is refused
	if err != nil {
		return err
	}
	defer store.Close()

	next, err := store.Load("orders", 0) // nil when nothing is stored
	if err != nil {
		return err // a damaged file is an error, never a guess
	}
	if next != nil {
		seek(*next)
	}

	handle(record)
	return store.Save("orders", 0, record.Offset+1) // the next record to read
}

// consume is a program's own checkpoint logic. It saves after every third
// record and when it stops, and never past a record that was not handled.
func consume(store offsetstore.OffsetStore, records []string, handle func(string) error) (err error) {
	var next int64
	if stored, err := store.Load("orders", 0); err != nil {
		return err // guessing a start would skip or replay records
	} else if stored != nil {
		next = *stored
	}
	defer func() { err = errors.Join(err, store.Save("orders", 0, next)) }()

	for next < int64(len(records)) {
		if err := handle(records[next]); err != nil {
			return err
		}
		if next++; next%3 == 0 {
			if err := store.Save("orders", 0, next); err != nil {
				return err
			}
		}
	}
	return nil
}

// Checkpoint logic that takes an OffsetStore runs on a FileStore in production
// and on a MemoryStore in tests.
func Example_ownCheckpoints() {
	store := offsetstore.NewMemoryStore()
	records := []string{"a", "b", "c", "d", "e", "f"}

	for _, failAt := range []string{"e", ""} {
		err := consume(store, records, func(record string) error {
			if record == failAt {
				return errors.New("the database is down")
			}
			fmt.Print(record, " ")
			return nil
		})
		fmt.Println("stopped:", err)
	}
	// Output:
	// a b c d stopped: the database is down
	// e f stopped: <nil>
}

func ExampleStore() {
	var store offsetstore.Store = offsetstore.NewMemoryStore()
	ctx := context.Background()

	err := store.Commit(ctx,
		offsetstore.Position{Topic: "orders", Partition: 10, Offset: 7},
		offsetstore.Position{Topic: "orders", Partition: 2, Offset: 42, Metadata: "invoice=1009"})
	if err != nil {
		log.Fatal(err)
	}
	positions, err := store.List(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, p := range positions {
		fmt.Printf("%s %d %d %q\n", p.Topic, p.Partition, p.Offset, p.Metadata)
	}
	// Output:
	// orders 2 42 "invoice=1009"
	// orders 10 7 ""
}

func ExampleEscapeTopic() {
	topic, _ := offsetstore.EscapeTopic("/var/log/app.log")
	name, _ := offsetstore.UnescapeTopic(topic)
	fmt.Println(topic, name)
	// Output: _2fvar_2flog_2fapp.log /var/log/app.log
}

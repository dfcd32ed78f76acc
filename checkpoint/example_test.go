package checkpoint_test

import (
	"context"
	"fmt"
	"log"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Records finish in any order, and the position waits for the slowest.
func Example() {
	ctx := context.Background()
	store := offsetstore.NewMemoryStore()
	c, err := checkpoint.New(store, checkpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	p, err := c.Assign(ctx, "orders", 0, nil)
	if err != nil {
		log.Fatal(err)
	}

	tickets := make([]checkpoint.Ticket, 3)
	for offset := range tickets {
		if tickets[offset], err = p.Track(ctx, int64(offset)); err != nil {
			log.Fatal(err)
		}
	}
	for _, offset := range []int{0, 2, 1} {
		tickets[offset].Ack()
		fmt.Println("acked", offset, "- resume at", p.Next())
	}

	if err := c.Close(ctx); err != nil { // the last commit
		log.Fatal(err)
	}
	// Output:
	// acked 0 - resume at 1
	// acked 2 - resume at 1
	// acked 1 - resume at 3
}

func ExamplePartition_Process() {
	ctx := context.Background()
	store := offsetstore.NewMemoryStore()
	c, err := checkpoint.New(store, checkpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close(ctx)
	p, err := c.Assign(ctx, "orders", 0, nil)
	if err != nil {
		log.Fatal(err)
	}

	batch := []string{"tea", "milk"}
	err = p.Process(ctx, p.Next()+int64(len(batch)), func() error {
		_, err := fmt.Println("handling", batch)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	offset, err := store.Load("orders", 0)
	fmt.Println("stored", *offset, err)
	// Output:
	// handling [tea milk]
	// stored 2 <nil>
}

// Command filestore prints the stored position, and saves the next one.
package main

import (
	"fmt"
	"log"

	"github.com/offsetstore/offsetstore"
)

func main() {
	store, err := offsetstore.NewFileStore("offsets")
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
	next, err := store.Load("orders", 0)
	if err != nil {
		log.Fatal(err)
	}
	if next == nil {
		next = new(int64)
	}
	fmt.Println(*next)
	if err := store.Save("orders", 0, *next+1); err != nil {
		log.Fatal(err)
	}
}

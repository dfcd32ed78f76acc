package clientconfig_test

import (
	"fmt"
	"log"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/clientconfig"
)

func ExampleLoad() {
	opts, notes, err := clientconfig.Load("testdata/client.properties")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(opts), "options for kgo.NewClient")
	fmt.Println(notes[0])
	// Output:
	// 3 options for kgo.NewClient
	// testdata/client.properties: the broker's host name is not checked, because ssl.endpoint.identification.algorithm turns that off
}

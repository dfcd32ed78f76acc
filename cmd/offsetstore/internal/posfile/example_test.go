package posfile_test

import (
	"log"
	"os"
	"strings"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
)

func Example() {
	saved := "Replay plan\r\nOffset;Topic;Partition\r\n7;orders;1\r\n42;orders;0\r\n"
	file, err := posfile.Read("-", strings.NewReader(saved), posfile.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if err := posfile.WriteCSV(os.Stdout, file.Positions); err != nil {
		log.Fatal(err)
	}
	// Output:
	// orders,0,42
	// orders,1,7
}

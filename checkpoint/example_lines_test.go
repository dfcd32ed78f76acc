package checkpoint_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// A text file is a log whose offsets count bytes. It grows between the two runs.
func ExamplePartition_TrackRange() {
	store := offsetstore.NewMemoryStore()
	for _, text := range []string{"one\ntwo\nthr", "one\ntwo\nthree\n"} {
		if err := printLines(context.Background(), store, strings.NewReader(text)); err != nil {
			log.Fatal(err)
		}
		fmt.Println("-")
	}
	// Output:
	// one
	// two
	// -
	// three
	// -
}

func printLines(ctx context.Context, store offsetstore.Store, file io.ReadSeeker) (err error) {
	cp, err := checkpoint.New(store, checkpoint.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cp.Close(ctx)) }()
	bounds := func(context.Context) (checkpoint.Bounds, error) {
		size, err := file.Seek(0, io.SeekEnd)
		return checkpoint.Bounds{End: size}, err
	}

	topic, err := offsetstore.EscapeTopic("/var/log/app.log")
	if err != nil {
		return err
	}
	part, err := cp.Assign(ctx, topic, 0, bounds)
	if err != nil {
		return err
	}
	at, err := file.Seek(part.Next(), io.SeekStart)
	if err != nil {
		return err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return cp.Drain(ctx) // a line without its end is left for the next run
		}
		if err != nil {
			return err
		}
		ticket, err := part.TrackRange(ctx, at, at+int64(len(line)))
		if err != nil {
			return err
		}
		fmt.Print(line)
		ticket.Ack()
		at += int64(len(line))
	}
}

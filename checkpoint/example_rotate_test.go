package checkpoint_test

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"testing/fstest"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Each file of a log that rotates is a topic of its own, named by its first line. So no offset
// ever goes back, and what was written just before a rotation is not lost.
func Example_rotatingLog() {
	store := offsetstore.NewMemoryStore()
	for _, dir := range []fstest.MapFS{
		{"app.log": {Data: []byte("10:00 one\n10:01 two\n")}},
		{"app.log.1": {Data: []byte("10:00 one\n10:01 two\n10:02 three\n")}, "app.log": {Data: []byte("10:03 four\n10:04 five\n10:05 si")}},
	} {
		cp, err := checkpoint.New(store, checkpoint.Config{})
		if err != nil {
			log.Fatal(err)
		}
		for _, name := range []string{"app.log.1", "app.log"} { // the oldest first
			if err := readNewLines(context.Background(), cp, dir, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				log.Fatal(err)
			}
		}
		fmt.Println("stopped:", cp.Close(context.Background()))
	}
	// Output:
	// 10:00 one
	// 10:01 two
	// stopped: <nil>
	// 10:02 three
	// 10:03 four
	// 10:04 five
	// stopped: <nil>
}

func readNewLines(ctx context.Context, cp *checkpoint.Checkpointer, dir fs.FS, name string) (err error) {
	file, err := dir.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	first, err := bufio.NewReader(file).ReadBytes('\n')
	if err != nil {
		return unlessEOF(err)
	}
	part, err := cp.Assign(ctx, fmt.Sprintf("app-%.16x", sha256.Sum256(first)), 0, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, part.Revoke(ctx)) }()
	at, err := file.(io.Seeker).Seek(part.Next(), io.SeekStart)
	for lines := bufio.NewReader(file); err == nil; {
		var line string
		if line, err = lines.ReadString('\n'); err == nil {
			fmt.Print(line)
			at += int64(len(line))
			err = part.Mark(at, "")
		}
	}
	return unlessEOF(err)
}

// unlessEOF leaves a line without its end for the next round.
func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

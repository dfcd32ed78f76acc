//go:build linux

package powercut

import (
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/offsetstore/offsetstore"
)

// A plan is what one boot writes. Host and guest derive the same operations
// from it, so an acknowledgement need only name a writer.
type plan struct {
	Subject string
	Boot    int
	Writers int
	Batch   int // positions in a Commit; 0 means Save and Delete
	Steps   int // operations for each writer; 0 means no end
}

var workloads = []struct {
	name           string
	writers, batch int
}{
	{"single saves", 1, 0},
	{"concurrent saves", 8, 0},
	{"batch commits", 2, 16},
}

type operation struct {
	positions []offsetstore.Position
	delete    bool
}

// operation gives a writer's nth operation. Writers share topics, so that they
// race to create them, but not partitions, so that each has one history.
func (p plan) operation(writer, n int) operation {
	var op operation
	width := max(p.Batch, 1)
	for i := range width {
		pos := offsetstore.Position{
			Topic:     fmt.Sprintf("t%d", (n+i)%2),
			Partition: int32(writer*width + i),
			Offset:    int64(p.Boot)*1_000_000 + int64(n),
		}
		if n%4 == 3 && i < 2 {
			pos.Topic = fmt.Sprintf("new-%d-%d", p.Boot, n)
		}
		if p.Batch > 0 {
			// Up to the 4096-byte limit: values span disk blocks, and a log
			// grows quickly.
			pos.Metadata = strings.Repeat(fmt.Sprintf("%08x", uint32(pos.Offset)), (n*131+i*37)%513)
		}
		op.positions = append(op.positions, pos)
	}
	op.delete = p.Batch == 0 && n%8 == 6
	return op
}

// A state maps partitions to values, both short enough for a serial port. The
// empty value means absent.
type state map[string]string

func entry(p offsetstore.Position) (key, value string) {
	return fmt.Sprintf("%s/%d", p.Topic, p.Partition),
		fmt.Sprintf("%d:%x", p.Offset, crc32.ChecksumIEEE([]byte(p.Metadata)))
}

func (op operation) effect() state {
	s := state{}
	for _, p := range op.positions {
		key, value := entry(p)
		if op.delete {
			value = ""
		}
		s[key] = value
	}
	return s
}

package change

import (
	"fmt"
	"slices"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// DropForeignMetadata removes, with a warning, metadata that only Kafka can hold.
func DropForeignMetadata(console *output.Console, positions []offsetstore.Position) {
	var lines []string
	for i, p := range positions {
		if err := p.Validate(); err != nil && p.Metadata != "" {
			lines = append(lines, fmt.Sprintf("%s: leaving out the metadata %s (%v)", part.Of(p), output.Metadata(p.Metadata), err))
			positions[i].Metadata = ""
		}
	}
	console.WarnOfEach(lines)
}

func hasProgramsMetadata(p offsetstore.Position) bool {
	return p.Metadata != "" && p.Metadata != kafkaMark
}

// SayKeptMetadata is for positions that move without their metadata changing.
func (e Editor) SayKeptMetadata(positions []offsetstore.Position) {
	kept := slices.DeleteFunc(slices.Clone(positions), func(p offsetstore.Position) bool { return !hasProgramsMetadata(p) })
	if len(kept) > 0 {
		e.Console.Say("The metadata of %s is kept, such as %s of %s. If the consumer has its real position there, change it with set --metadata.",
			output.Plural(len(kept), "position"), output.Metadata(kept[0].Metadata), part.Of(kept[0]))
	}
}

// ClearMetadata does as Kafka's tool does in a reset. Streams and others keep state there
// that belongs to the old offset.
func (e Editor) ClearMetadata(positions []offsetstore.Position) {
	for i, p := range positions {
		if hasProgramsMetadata(p) {
			e.Console.Say("%s: the reset clears the metadata %q", part.Of(p), p.Metadata)
			positions[i].Metadata = ""
		}
	}
}

package posfile

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/offsetstore/offsetstore"
)

// WriteCSV writes topic,partition,offset lines with no header, as
// kafka-consumer-groups.sh --from-file reads them.
//
// It writes nothing if a topic starts with '-'. A spreadsheet takes that for a
// formula, quoted or not, and Kafka's tool would take any mark that prevents it
// for part of the name.
func WriteCSV(w io.Writer, positions []offsetstore.Position) error {
	if err := check(positions); err != nil {
		return err
	}
	for _, p := range positions {
		if strings.HasPrefix(p.Topic, "-") {
			return fmt.Errorf("topic %q starts with '-', which a spreadsheet takes for a formula and Kafka's CSV cannot escape; export JSON, or use copy", p.Topic)
		}
	}
	out := bufio.NewWriter(w) // keeps its first error for Flush
	for _, p := range positions {
		fmt.Fprintf(out, "%s,%d,%d\n", p.Topic, p.Partition, p.Offset)
	}
	return out.Flush()
}

// WriteJSON writes all that a store keeps, a position a line. The text is
// ASCII, so it cannot drive a terminal and survives a shell that recodes it.
func WriteJSON(w io.Writer, positions []offsetstore.Position) error {
	if err := check(positions); err != nil {
		return err
	}
	out := bufio.NewWriter(w) // keeps its first error for Flush
	fmt.Fprintf(out, `{"version":%s,"positions":[`, jsonVersion)
	for i, p := range positions {
		if i > 0 {
			fmt.Fprint(out, ",")
		}
		fmt.Fprintf(out, "\n"+`  {"topic":"%s","partition":%d,"offset":%d`, p.Topic, p.Partition, p.Offset)
		if p.TopicID != "" {
			fmt.Fprintf(out, `,"topic_id":"%s"`, escape(p.TopicID))
		}
		if p.Metadata != "" {
			fmt.Fprintf(out, `,"metadata":"%s"`, escape(p.Metadata))
		}
		if counts(p.Epoch, p.Offset) {
			// It repeats the offset, so that an edit of the other one leaves it unknown.
			fmt.Fprintf(out, `,"epoch":{"number":%d,"offset":%d}`, p.Epoch.Number, p.Epoch.Offset)
		}
		if p.Progress.Offset == p.Offset && p.Progress.Data != "" {
			fmt.Fprintf(out, `,"progress":{"offset":%d,"data":"%s"}`, p.Progress.Offset, p.Progress.Data)
		}
		fmt.Fprint(out, "}")
	}
	fmt.Fprint(out, "\n]}\n")
	return out.Flush()
}

// counts is the rule of [offsetstore.Epoch].
func counts(epoch offsetstore.Epoch, offset int64) bool {
	return epoch.Offset == offset && offset > 0 && epoch.Number >= 0
}

// check is what lets the writers print a topic without escaping it.
func check(positions []offsetstore.Position) error {
	for _, p := range positions {
		if err := p.Validate(); err != nil {
			return fmt.Errorf("topic %.40q partition %d: %w", p.Topic, p.Partition, err)
		}
	}
	return nil
}

// escape returns the inside of a JSON string. encoding/json leaves DEL and the
// C1 controls raw. A comma, semicolon or bar is escaped too, since a
// spreadsheet that opens the file would start a cell, and so a formula, there.
func escape(s string) []byte {
	out := make([]byte, 0, len(s))
	for _, c := range s {
		switch {
		case c == '"' || c == '\\':
			out = append(out, '\\', byte(c))
		case c == '\n':
			out = append(out, `\n`...)
		case c >= ' ' && c < unicode.MaxASCII && !strings.ContainsRune(separators, c):
			out = append(out, byte(c))
		default:
			for _, unit := range utf16.AppendRune(nil, c) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
	}
	return out
}

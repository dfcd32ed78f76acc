package posfile

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

// streamsUnknown is what Kafka Streams writes for an offset it does not know.
const streamsUnknown = "-4"

// readCheckpoint reads a version, a count, and that many entries.
func (r *reader) readCheckpoint(text string) error {
	r.file.Format, r.usedFrom = "Kafka checkpoint", true
	var seen, count int64
	var countLine int
	for row, err := range rows(text) {
		if err != nil {
			return err
		}
		switch seen++; {
		case seen == 1 && trim(row.text) != "0":
			err = fmt.Errorf("%.40q is neither a position nor the version of a Kafka checkpoint file, which is 0", row.text)
		case seen == 1:
		case seen == 2:
			count, err = parseNumber("count", trim(row.text), 63)
			countLine = row.line
		case seen-2 > count:
			err = fmt.Errorf("there are more entries than the count of %d on line %d", count, countLine)
		default:
			err = r.addCheckpointRow(row)
		}
		if err != nil {
			return atLine(row.line, err)
		}
	}
	switch {
	case seen < 2:
		return atLine(lineAt(text, len(text)), errors.New("the checkpoint file ends before its count"))
	case seen-2 < count:
		return atLine(countLine, fmt.Errorf("the count is %d, but the file ends after %d", count, seen-2))
	case r.opts.From == "":
		// Last, so that nobody is asked about a file that is damaged anyway.
		return errors.New("a Kafka checkpoint file needs --from broker or --from streams, because Streams stores the last offset applied and a broker the next")
	}
	return nil
}

func (r *reader) addCheckpointRow(row row) error {
	f := strings.FieldsFunc(row.text, isSpace)
	if len(f) != 3 {
		return fmt.Errorf("%.80q is not a topic, a partition and an offset with spaces between", row.text)
	}
	e, err := parseEntry(row.line, f[0], f[1], f[2], f[2] == streamsUnknown && r.opts.From != fromBroker)
	if err != nil {
		return err
	}
	if r.opts.From == fromStreams {
		if e.Offset == math.MaxInt64 {
			return fmt.Errorf("offset %d is too large to have a next one", e.Offset)
		}
		e.Offset++
	}
	return r.add(e)
}

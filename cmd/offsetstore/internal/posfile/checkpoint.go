package posfile

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const checkpointFormat = "Kafka checkpoint"

// checkpointStart matches a version and a count, each alone on its line.
var checkpointStart = regexp.MustCompile(`^\W*\d+\W*(\n\W*\d+\W*(\n|$)|$)`)

// readCheckpoint reads a version, a count, and that many entries.
func (r *reader) readCheckpoint(text string) error {
	r.file.Format = checkpointFormat
	lastApplied := r.opts.From == fromStreams && !isGlobalCheckpoint(r.name)
	var seen, count int64
	for l := range lines(text) {
		var err error
		switch seen++; {
		case seen == 1 && trim(l.text) != "0":
			err = fmt.Errorf("%.40q is neither a position nor the version of a Kafka checkpoint file, which is 0", l.text)
		case !l.ended:
			err = fmt.Errorf("%.80q may be cut short, since Kafka ends every line of a checkpoint file; if it is whole, end the line", l.text)
		case seen == 2:
			count, err = parseNumber("count", trim(l.text), 63)
		case seen > 2:
			err = r.addCheckpointLine(l, lastApplied)
		}
		if err != nil {
			return atLine(l.number, err)
		}
	}
	switch {
	case seen < 2:
		return atLine(lastLine(text), errors.New("the checkpoint file ends before its count"))
	case seen-2 != count:
		return atLine(lastLine(strings.TrimRightFunc(text, isSpace)), fmt.Errorf("the count is %d, but the entries end after %d", count, seen-2))
	case r.opts.From == "":
		// Last, so that nobody is asked about a file that is damaged anyway.
		return errors.New("a Kafka checkpoint file needs --from broker or --from streams, because Streams stores the last offset applied and a broker the next")
	case r.opts.From == fromStreams && !lastApplied:
		r.note("added nothing to the offsets, since Streams' global checkpoint holds the next to read")
	}
	return nil
}

// isGlobalCheckpoint goes by the path, because the content is like a task's.
func isGlobalCheckpoint(path string) bool {
	path, _ = filepath.Abs(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return filepath.Base(filepath.Dir(path)) == "global" && strings.HasPrefix(filepath.Base(path), ".checkpoint")
}

func (r *reader) addCheckpointLine(l line, lastApplied bool) error {
	f := strings.FieldsFunc(l.text, isSpace)
	if len(f) != 3 {
		return fmt.Errorf("%.80q is not a topic, a partition and an offset with spaces between", l.text)
	}
	rec := record{colTopic: f[0], colPartition: f[1], colOffset: f[2]}
	if isNegative(f[2]) && r.opts.From != fromBroker {
		rec[colOffset] = unknown // Streams writes -4, and its old versions -1
	} else if n, err := strconv.ParseUint(f[2], 10, 63); err == nil && lastApplied {
		rec[colOffset] = strconv.FormatUint(n+1, 10)
	}
	return r.add(rec, l.number)
}

package posfile

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/offsetstore/offsetstore"
)

const (
	maxPositions  = 1_000_000
	maxNotes      = 10
	progressEvery = 10_000
)

// reader gathers positions and applies the rules that all formats share.
type reader struct {
	opts Options
	file File

	name    string           // the file being read
	room    int              // bytes left under maxBytes
	rows    int              // entries met, taken or not
	entries map[string]entry // those taken, by their name

	partitions, offsets int64        // the sums of a table's rows so far
	lineBuffer          bufio.Reader // or encoding/csv would allocate one for each line

	noted      map[string]int // how many notes there were of each kind
	moreNotes  int
	firstGroup string
	otherGroup int  // entries passed over for their group
	mayBeEmpty bool // the input is our own, so no positions is an answer
}

// entry is a position, and where it was read.
type entry struct {
	offsetstore.Position
	file string
	line int
}

func (r *reader) add(rec record, line int) error {
	if r.rows++; r.rows > maxPositions {
		return errors.New("the input is over the limit of a million positions; split it")
	}
	if r.opts.Progress != nil && r.rows%progressEvery == 0 {
		r.opts.Progress(len(r.entries))
	}
	p, err := rec.position(r.file.Complete)
	name, group := fmt.Sprintf("%s partition %d", p.Topic, p.Partition), rec[colGroup]
	r.firstGroup = cmp.Or(r.firstGroup, group)
	switch {
	case err != nil:
		return err
	case group != "" && r.opts.Group == "" && group != r.firstGroup:
		return fmt.Errorf("there are several groups (%.80q, %.80q); choose one with --group", r.firstGroup, group)
	case group != "" && r.opts.Group != "" && group != r.opts.Group:
		r.otherGroup++
		return nil
	case rec[colOffset] == unknown:
		r.note("passed over %s, which has no offset", name)
		return nil
	case !r.file.Complete && strings.Trim(rec[colTopicID]+rec[colMetadata], "-") != "":
		r.note("passed over the topic ID and metadata of %s, which only the JSON of export carries", name)
	case r.file.Complete && rec[colEpoch] != "" && rec[colEpoch] != "null" && p.Epoch == offsetstore.Epoch{}:
		r.note("passed over the epoch of %s, which is not that of offset %d", name, p.Offset)
	}
	if r.file.Complete && rec[colProgress] != "" && rec[colProgress] != "null" && p.Progress.Data == "" {
		r.note("passed over the progress of %s, which is not that of offset %d", name, p.Offset)
	}
	if err := r.checkStatus(name, rec, p.Offset); err != nil {
		return err
	}
	r.file.Ungrouped = r.file.Ungrouped || group == ""
	return r.keep(name, entry{p, r.name, line})
}

// checkStatus refuses an offset that describe knew to be bad by a topic ID or an
// epoch. Its output has neither, so once stored the offset would look good.
func (r *reader) checkStatus(name string, rec record, offset int64) error {
	const wayOut = "take the row out of the file, and move that partition with reset"
	switch status := fold(rec[colStatus]); {
	case strings.Contains(status, "recreated"):
		return fmt.Errorf("%s has the status recreated: its offset belongs to an earlier topic of that name; %s --to-earliest or --to-offset", name, wayOut)
	case status == "outofrange" && rec.isPastCut(offset):
		return fmt.Errorf("%s has the status out-of-range, and its lag shows that the log was cut below its offset; %s --to-current", name, wayOut)
	case status == "outofrange", status == "gone", status == "unavailable":
		r.note("warning: %s has the status %s, so its offset may not fit the log", name, rec[colStatus])
	}
	return nil
}

func (r *reader) keep(name string, e entry) error {
	switch first, repeated := r.entries[name]; {
	case !repeated:
		r.entries[name] = e
	case first.Offset != e.Offset && first.file != e.file:
		return fmt.Errorf("%s has two values: %d here and %d in %s", name, e.Offset, first.Offset, first.file)
	case first.Offset != e.Offset:
		return fmt.Errorf("%s has two values: %d here and %d on line %d", name, e.Offset, first.Offset, first.line)
	case first.Position != e.Position:
		return fmt.Errorf("%s has two values: another topic ID, epoch, progress or metadata is on line %d", name, first.line)
	}
	return nil
}

// note keeps the first few of each kind, so that a log's lines cannot crowd out a warning.
func (r *reader) note(format string, args ...any) {
	if r.noted[format]++; r.noted[format] > maxNotes {
		r.moreNotes++
		return
	}
	r.file.Notes = append(r.file.Notes, printable(fmt.Sprintf(format, args...)))
}

func (r *reader) finish() error {
	f := &r.file
	switch {
	case len(r.entries) > 0:
	case r.otherGroup > 0:
		return fmt.Errorf("there are no positions of group %.80q; the first group named is %.80q", r.opts.Group, r.firstGroup)
	case r.mayBeEmpty:
	case len(f.Notes) > 0:
		return fmt.Errorf("there are no positions: %s", f.Notes[0])
	default:
		return errors.New("there are no positions")
	}
	if r.moreNotes > 0 {
		r.note("and %d more", r.moreNotes)
	}
	if r.otherGroup > 0 {
		r.note("passed over the positions of groups other than %.80q: %d", r.opts.Group, r.otherGroup)
	}
	if r.opts.From != "" && f.Format != checkpointFormat {
		r.note("--from has no effect, because this is not a Kafka checkpoint file")
	}
	for _, e := range r.entries {
		f.Positions = append(f.Positions, e.Position)
	}
	slices.SortFunc(f.Positions, func(a, b offsetstore.Position) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	if r.opts.Progress != nil {
		r.opts.Progress(len(f.Positions))
	}
	return nil
}

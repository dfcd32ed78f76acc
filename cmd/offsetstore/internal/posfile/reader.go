package posfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/offsetstore/offsetstore"
)

const (
	maxNotes      = 10
	progressEvery = 10_000
)

// reader gathers positions and applies the rules that all formats share.
type reader struct {
	opts Options
	file File

	name string // the file being read
	room int64  // bytes left under maxBytes
	rows int    // entries met, taken or not

	index   map[partition]int // into file.Positions and origins
	origins []origin

	group      string // the first that was met
	otherGroup int    // entries passed over for their group
	moreNotes  int
	mayBeEmpty bool // the input is our own, so no positions is an answer
	usedFrom   bool
}

type partition struct {
	topic  string
	number int32
}

type origin struct {
	name string
	line int
}

// entry is one row of any format.
type entry struct {
	offsetstore.Position
	line     int    // 0 when the whole file is the entry
	group    string // "" when the format has none
	noOffset bool
}

func (r *reader) add(e entry) error {
	if r.rows++; r.rows > maxPositions {
		return errors.New("the input is over the limit of a million positions; split it")
	}
	if r.opts.Progress != nil && r.rows%progressEvery == 0 {
		r.opts.Progress(len(r.file.Positions))
	}
	if e.Topic == "" {
		return errors.New("the topic is missing")
	}
	if err := (offsetstore.Position{Topic: e.Topic, Partition: e.Partition}).Validate(); err != nil {
		return fmt.Errorf("%.40q: %w", e.Topic, inputFault(err))
	}
	if err := e.Validate(); err != nil {
		return inputFault(err)
	}
	if wanted, err := r.wants(e.group); !wanted {
		return err
	}
	if e.noOffset {
		r.note("passed over %s partition %d, which has no offset", e.Topic, e.Partition)
		return nil
	}
	key := partition{e.Topic, e.Partition}
	if i, seen := r.index[key]; seen {
		return r.conflict(i, e.Position)
	}
	r.index[key] = len(r.origins)
	r.origins = append(r.origins, origin{r.name, e.line})
	r.file.Positions = append(r.file.Positions, e.Position)
	return nil
}

// inputFault drops "invalid argument": the file is at fault, not the caller.
func inputFault(err error) error {
	return errors.New(strings.TrimPrefix(err.Error(), offsetstore.ErrInvalid.Error()+": "))
}

func (r *reader) wants(group string) (bool, error) {
	if r.group == "" {
		r.group = group
	}
	switch {
	case group == "" || group == r.opts.Group:
		return true, nil
	case r.opts.Group != "":
		r.otherGroup++
		return false, nil
	case group != r.group:
		return false, fmt.Errorf("there are several groups (%.80q, %.80q); choose one with --group", r.group, group)
	}
	return true, nil
}

func (r *reader) conflict(i int, p offsetstore.Position) error {
	first, from := r.file.Positions[i], r.origins[i]
	if first == p {
		return nil
	}
	where := fmt.Sprintf("on line %d", from.line)
	if from.name != r.name {
		where = "in " + from.name
	}
	first.Epoch = p.Epoch
	if first == p {
		return fmt.Errorf("%s partition %d has two values: another epoch is %s", p.Topic, p.Partition, where)
	}
	if first.Offset == p.Offset {
		return fmt.Errorf("%s partition %d has two values: another topic ID or metadata is %s", p.Topic, p.Partition, where)
	}
	return fmt.Errorf("%s partition %d has two values: %d here and %d %s", p.Topic, p.Partition, p.Offset, first.Offset, where)
}

func (r *reader) note(format string, args ...any) {
	if len(r.file.Notes) == maxNotes {
		r.moreNotes++
		return
	}
	r.file.Notes = append(r.file.Notes, printable(fmt.Sprintf(format, args...)))
}

func (r *reader) finish() error {
	f := &r.file
	if len(f.Positions) == 0 {
		switch {
		case r.otherGroup > 0:
			return fmt.Errorf("there are no positions of group %.80q; the first group named is %.80q", r.opts.Group, r.group)
		case r.mayBeEmpty:
		case len(f.Notes) > 0:
			return fmt.Errorf("there are no positions: %s", f.Notes[0])
		default:
			return errors.New("there are no positions")
		}
	}
	if r.moreNotes > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("and %d more", r.moreNotes))
	}
	if r.otherGroup > 0 {
		f.Notes = append(f.Notes, fmt.Sprintf("passed over the positions of groups other than %.80q: %d", r.opts.Group, r.otherGroup))
	}
	if r.opts.From != "" && !r.usedFrom {
		f.Notes = append(f.Notes, "--from has no effect, because this is not a Kafka checkpoint file")
	}
	slices.SortFunc(f.Positions, func(a, b offsetstore.Position) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	if r.opts.Progress != nil {
		r.opts.Progress(len(f.Positions))
	}
	return nil
}

// parseEntry reads the three fields that every format has.
func parseEntry(line int, topic, partition, offset string, noOffset bool) (entry, error) {
	e := entry{line: line, noOffset: noOffset}
	e.Topic = topic
	n, err := parseNumber("partition", partition, 31)
	e.Partition = int32(n)
	if err == nil && !noOffset {
		e.Offset, err = parseNumber("offset", offset, 63)
	}
	return e, err
}

func parseNumber(what, s string, bits int) (int64, error) {
	n, err := strconv.ParseUint(s, 10, bits)
	switch {
	case err == nil:
		return int64(n), nil
	case s == "":
		return 0, fmt.Errorf("the %s is missing", what)
	case isDigits(s):
		return 0, fmt.Errorf("%s %.40q is too large", what, s)
	case s[0] == '-' && isDigits(s[1:]):
		return 0, fmt.Errorf("%s %.40q is negative", what, s)
	case isNumeric(s) && strings.ContainsAny(s, "eE"):
		return 0, fmt.Errorf("%s %.40q is in scientific notation, which loses digits; have the spreadsheet treat the column as text", what, s)
	}
	return 0, fmt.Errorf("%s %.40q is not a whole number of the digits 0-9 and nothing else", what, s)
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// isNumeric reports whether s is a number in any spelling.
func isNumeric(s string) bool {
	s = strings.TrimLeft(s, "+-")
	mantissa, exponent, _ := strings.Cut(strings.ToLower(s), "e")
	return s != "" && isDigits(s[:1]) && strings.Trim(mantissa, "0123456789.,") == "" && strings.Trim(exponent, "0123456789+-") == ""
}

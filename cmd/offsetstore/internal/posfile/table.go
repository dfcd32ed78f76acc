package posfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const separators = ",;\t|"

// table is the layout of a CSV file.
type table struct {
	format  string
	sep     byte           // ' ' stands for any run of spaces
	start   int            // the first line that may hold a position
	header  []string       // nil in Kafka's CSV
	width   int            // of the header, with the empty cells at its end
	columns map[string]int // by meaning

	partitions, offsets int64 // sums of the rows so far
}

// kafkaTable takes the layout of a file without a header from its first row.
func kafkaTable(first row) *table {
	t := &table{format: "Kafka CSV", sep: ',', start: first.line}
	width := 0
	for _, sep := range []byte(separators) {
		cells, _ := split(nil, first.text, sep) // reading the row reports the error
		if n := len(withoutEmptyEnd(cells)); n > max(width, 1) {
			t.sep, width = sep, n
		}
	}
	t.columns = map[string]int{colTopic: 0, colPartition: 1, colOffset: 2}
	if width == 4 {
		t.columns = map[string]int{colGroup: 0, colTopic: 1, colPartition: 2, colOffset: 3}
	}
	return t
}

func (t *table) has(name string) bool {
	return slices.ContainsFunc(t.header, func(cell string) bool { return fold(cell) == name })
}

func (r *reader) readTable(text string, t *table) error {
	r.file.Format = t.format
	// Only a report on lag lists partitions that have no position.
	isReport := t.has("lag")
	r.mayBeEmpty = isReport && t.has("status")
	if t.has("metadata") || t.has("topicid") {
		r.note("passed over the topic IDs and metadata, which only the JSON of export carries")
	}
	var cells []string
	for row, err := range rows(text) {
		if err != nil {
			return err
		}
		if row.line < t.start {
			continue
		}
		if cells, err = split(cells[:0], row.text, t.sep); err != nil {
			return atLine(row.line, err)
		}
		if slices.EqualFunc(withoutEmptyEnd(cells), t.header, strings.EqualFold) {
			continue // joined files repeat their header
		}
		if err := r.addRow(t, row, cells, isReport); err != nil {
			return atLine(row.line, err)
		}
	}
	return nil
}

func (r *reader) addRow(t *table, row row, cells []string, isReport bool) error {
	if err := t.checkWidth(row, cells); err != nil {
		return err
	}
	topic, offset := cells[t.columns[colTopic]], cells[t.columns[colOffset]]
	if strings.HasPrefix(topic, "'-") {
		topic = topic[1:] // the apostrophe keeps a spreadsheet from seeing a formula
	}
	e, err := parseEntry(row.line, topic, cells[t.columns[colPartition]], offset, isReport && (offset == "" || offset == "-"))
	if err != nil {
		return err
	}
	if i, ok := t.columns[colGroup]; ok {
		e.group = cells[i]
		if e.group == "" {
			return errors.New("the group is missing")
		}
		if t.header == nil && isDigits(topic) && r.opts.Group == "" {
			return fmt.Errorf("%.80q could be group,topic,partition,offset or a position and one more number; add a header or give --group", row.text)
		}
	}
	if t.isTotal(e) {
		return fmt.Errorf("%.80q is the sum of the rows above, not a position; remove it", row.text)
	}
	t.partitions, t.offsets = t.partitions+int64(e.Partition), t.offsets+e.Offset
	return r.add(e)
}

// isTotal tells a spreadsheet's row of sums from a topic of the same name.
func (t *table) isTotal(e entry) bool {
	return e.Offset > 0 && e.Offset == t.offsets && int64(e.Partition) == t.partitions &&
		slices.Contains([]string{"total", "totals", "sum"}, fold(e.Topic))
}

// checkWidth refuses a row whose cells may have moved to other columns.
func (t *table) checkWidth(row row, cells []string) error {
	filled := len(withoutEmptyEnd(cells))
	if t.header == nil {
		switch want := len(t.columns); {
		case len(cells) >= want && filled <= want:
			return nil
		case row.line == t.start:
			return fmt.Errorf("%.80q is not topic,partition,offset or group,topic,partition,offset, and no header names the columns", row.text)
		default:
			return fmt.Errorf("%.80q does not have the %d columns of line %d", row.text, want, t.start)
		}
	}
	// A stray separator at the end is harmless, unless it could be the comma of
	// 1,234 pushing an empty cell out of a column that nothing checks.
	want := len(t.header)
	spare := len(cells) > want && filled <= want && (meaning(t.header[want-1]) != "" || len(cells) == t.width)
	if len(cells) != want && !spare {
		return fmt.Errorf("%.80q does not have the %d columns of the header", row.text, want)
	}
	return nil
}

func withoutEmptyEnd(cells []string) []string {
	for len(cells) > 0 && cells[len(cells)-1] == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// split appends a line's cells, without their quotes and outer spaces. Unlike
// encoding/csv it allows spaces around quotes, and never lets a stray quote
// swallow the rows that follow.
func split(cells []string, line string, sep byte) ([]string, error) {
	if sep == ' ' {
		return slices.AppendSeq(cells, strings.FieldsFuncSeq(line, isSpace)), nil
	}
	for more := true; more; {
		var cell, rest string
		cell, rest, more = strings.Cut(line, string(sep))
		if strings.HasPrefix(trim(cell), `"`) {
			_, line, _ = strings.Cut(line, `"`)
			end := closingQuote(line)
			if end < 0 {
				return nil, errors.New("a quote is not closed on its line")
			}
			if cell, rest, more = strings.Cut(line[end+1:], string(sep)); trim(cell) != "" {
				return nil, fmt.Errorf("%.40q follows a closing quote", cell)
			}
			cell = strings.ReplaceAll(line[:end], `""`, `"`)
		}
		cells, line = append(cells, trim(cell)), rest
	}
	return cells, nil
}

func closingQuote(s string) int {
	for i := 0; i < len(s); i++ {
		switch {
		case strings.HasPrefix(s[i:], `""`):
			i++
		case s[i] == '"':
			return i
		}
	}
	return -1
}

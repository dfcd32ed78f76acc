package posfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// groupLine is how rpk, which has no column for it, names the group of the table below.
var groupLine = regexp.MustCompile(`^GROUP\s+(\S+(?: \S+)*)$`)

// defused matches an apostrophe that keeps a spreadsheet from seeing a formula.
var defused = regexp.MustCompile(`(^|[;|])'([\s"]*[=+@-])`)

// readTable reads the rows below each header, or those of a file that has none.
func (r *reader) readTable(text string) error {
	r.file.Format = "Kafka CSV"
	sep, t := r.findLayout(text) // t is nil above a header
	var group string
	var amongMembers bool
	for l := range lines(text) {
		if sep == aligned {
			l.text = joinNames(l.text)
		}
		cells, err := r.split(l.text, sep)
		switch missing := missingColumns(l.text, sep, cells); {
		case len(missing) == 0 && err == nil:
			t, amongMembers = newTable(sep, l.text, cells), false
			err = r.takeHeader(t)
		case slices.Contains(cells, "ASSIGNED_PARTITIONS"): // kafkactl's table of a group's members
			amongMembers = true
			r.note("passed over the table of members at line %d, which has no offsets", l.number)
		case amongMembers && (t == nil || !isDigits(t.cell(cells, colPartition)) || !isDigits(t.cell(cells, colOffset))):
		case amongMembers:
			err = fmt.Errorf("%.80q looks like a position, but is in the table of members", l.text)
		case len(missing) == 1 && t != nil:
			// Passed over, such a header would turn its lags into offsets.
			err = fmt.Errorf("the header has no %s column: %.80q", missing[0], l.text)
		case sep == aligned && groupLine.MatchString(trim(l.text)):
			t, group = nil, groupLine.FindStringSubmatch(trim(l.text))[1]
		case t == nil && looksLikePosition(l.text):
			err = fmt.Errorf("%.80q looks like a position, but is above the header", l.text)
		case t == nil || t.isRemark(l.text, cells):
			r.note("passed over line %d, which is no position: %.80q", l.number, trim(l.text))
			err = nil // a remark's quotes need not pair
		case err == nil:
			err = r.addRow(t, l, cells, group)
		}
		if err != nil {
			return atLine(l.number, err)
		}
	}
	return nil
}

func (r *reader) takeHeader(t *table) error {
	for i, name := range t.names {
		if col := meaning(name); slices.Contains(keyColumns, col) && t.columns[col] != i {
			return fmt.Errorf("both %.40q and %.40q could be the %s; remove one column", t.names[t.columns[col]], name, col)
		}
	}
	r.file.Format, r.mayBeEmpty = "table with a header", t.has(colLag) && t.has(colStatus)
	return nil
}

func (r *reader) addRow(t *table, l line, cells []string, group string) error {
	rec := record{colGroup: group}
	for col := range t.columns {
		rec[col] = t.cell(cells, col)
	}
	rec[colTopic], rec[colGroup] = defused.ReplaceAllString(rec[colTopic], "$1$2"), defused.ReplaceAllString(rec[colGroup], "$1$2")
	// Only a report lists partitions that have no position, and members that have no partition.
	isReport := t.has(colLag) || rec[colStatus] == "missing" || rec[colStatus] == "corrupt"
	if isReport && (rec[colOffset] == "" || rec[colOffset] == "-") {
		rec[colOffset] = unknown
	}
	switch {
	case !t.fits(l, cells):
		return fmt.Errorf("%.80q does not have the %d columns %.120q", l.text, filled(t.names), strings.Join(t.names, ","))
	case rec[colOffset] == unknown && rec[colPartition] == "-":
		r.note("passed over line %d, which has no partition", l.number)
		return nil
	case t.has(colGroup) && rec[colGroup] == "":
		return errors.New("the group is missing")
	case t.has(colGroup) && t.header == "" && isDigits(rec[colTopic]) && r.opts.Group == "":
		return fmt.Errorf("%.80q could be group,topic,partition,offset or a position and one more number; add a header or give --group", l.text)
	case r.isTotal(rec):
		return fmt.Errorf("%.80q is the sum of the rows above, not a position; remove it", l.text)
	}
	return r.add(rec, l.number)
}

// isTotal tells a spreadsheet's row of sums from a topic of that name. It must see every row.
func (r *reader) isTotal(rec record) bool {
	partition, _ := strconv.ParseInt(rec[colPartition], 10, 64)
	offset, _ := strconv.ParseInt(rec[colOffset], 10, 64)
	isSum := offset > 0 && offset == r.offsets && partition == r.partitions
	r.partitions, r.offsets = r.partitions+partition, r.offsets+offset
	return isSum && slices.Contains([]string{"total", "totals", "sum"}, fold(rec[colTopic]))
}

// fits reports whether a row's cells are sure to be in their columns.
func (t *table) fits(l line, cells []string) bool {
	want := filled(t.names)
	if t.sep == aligned && t.header != "" {
		return len(cells) == want && !t.hasGap(l) || t.linesUp(l, cells)
	}
	// A stray separator at the end is harmless, unless it could be the comma of
	// 1,234 pushing an empty cell out of a column that nothing checks.
	harmless := len(cells) == len(t.names) || slices.Contains(keyColumns, meaning(t.names[want-1]))
	return len(cells) == want || len(cells) > want && filled(cells) <= want && harmless
}

// linesUp reports whether a row with more or fewer words than its header differs
// only in the last cells. An empty cell further left would put the lag in the
// offset's place, so the words up to there must start where their names do.
func (t *table) linesUp(l line, cells []string) bool {
	last := max(t.columns[colTopic], t.columns[colPartition], t.columns[colOffset], t.columns[colGroup])
	row, header := wordStarts(l.text), wordStarts(t.header)
	sure := min(last+2, len(cells))
	isCut := len(cells) <= max(last, t.columns[colLag], t.columns[colStatus]) || len(cells) == last+1 && !l.ended
	holdsNextRow := len(cells) > len(header) && spacedRow.MatchString(strings.Join(cells[len(header)-1:], " "))
	return !isCut && !holdsNextRow && sure <= len(header) && slices.Equal(row[:sure], header[:sure])
}

// hasGap reports whether a row lines up as far as a key column, and has nothing below
// that name. A space in a later cell can make up the number of words.
func (t *table) hasGap(l line) bool {
	row, header := wordStarts(l.text), wordStarts(t.header)
	for i := range min(len(row), len(header)-1) {
		if row[i] != header[i] {
			return row[i] >= header[i+1] && i <= max(t.columns[colTopic], t.columns[colPartition], t.columns[colOffset])
		}
	}
	return false
}

func wordStarts(text string) (starts []int) {
	runes := []rune(" " + text)
	for i := 1; i < len(runes); i++ {
		if isSpace(runes[i-1]) && !isSpace(runes[i]) {
			starts = append(starts, i)
		}
	}
	return starts
}

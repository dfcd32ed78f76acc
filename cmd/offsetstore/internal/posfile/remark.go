package posfile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/offsetstore/offsetstore"
)

var (
	// message matches a log's line and a tool's notice, which start as "[main] INFO" and
	// "Warn: Partition" do; Excel's hint at the separator; and Markdown's fence.
	message = regexp.MustCompile(`^(\[[^]]*\]|\pL\S*:) +\pL+([ ,.]|$)|^(?i:sep=.)$|^\x60{3}\w+$`)
	// clock matches a time of day, which would also do as a colonRow.
	clock    = regexp.MustCompile(`^(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d([-+.Z]\S*)?$`)
	colonRow = regexp.MustCompile(`^[\w.-]+: *\d+: *\S*$`)
	// Between spaces, only a partition and its offset stand out from prose.
	spacedRow = regexp.MustCompile(`\S\s+\d+\s+[-+]?\d[\d.,]*(\s|$)|^\S+\s+\d+\s+\S*\d\S*$`)
)

// looksLikePosition reports whether a line could be one, even a damaged one or
// one with another separator than the table's.
func looksLikePosition(text string) bool {
	var cells, names, numbers int
	for cell := range strings.FieldsFuncSeq(text, func(c rune) bool { return strings.ContainsRune(separators, c) }) {
		cell = strings.Trim(trim(cell), `"'`)
		if cell != "" {
			cells++
		}
		if numeric.MatchString(cell) {
			numbers++
		} else if isTopic(cell) {
			names++
		}
	}
	bare := names+numbers == cells
	text = trim(text)
	return cells >= 3 && (bare || numbers > 0) || cells == 2 && bare && numbers > 0 ||
		spacedRow.MatchString(text) || colonRow.MatchString(text) && !clock.MatchString(text)
}

// isRemark reports whether a line among the rows is plainly none of them. In
// doubt it is a row, and so is refused if it does not read as one.
func (t *table) isRemark(text string, cells []string) bool {
	text = trim(text)
	partition, offset := t.cell(cells, colPartition), t.cell(cells, colOffset)
	if isDigits(partition) && isDigits(offset) || looksLikePosition(text) {
		return clock.MatchString(text)
	}
	words := strings.Fields(strings.TrimFunc(text, isFiller))
	switch {
	case message.MatchString(text), clock.MatchString(text):
		return true
	case len(words) == 1, slices.ContainsFunc(append(words[:min(len(words), 4)], partition, offset), numeric.MatchString):
		return false // a row's stump, or what is left of its numbers
	case filled(cells) == filled(t.names) && !strings.HasSuffix(text, "."):
		return false // a row with no numbers, or a header whose names we do not know
	case t.sep == aligned:
		return t.header == "" || offset != "" // a sentence reaches past the offset's column, and a cut row does not
	}
	return !isTopic(t.cell(cells, colTopic))
}

func isTopic(s string) bool { return offsetstore.Position{Topic: s}.Validate() == nil }

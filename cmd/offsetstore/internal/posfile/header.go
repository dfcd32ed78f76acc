package posfile

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/offsetstore/offsetstore"
)

// maxTop is how many rows are searched for a header.
const maxTop = 100

const (
	colTopic     = "topic"
	colPartition = "partition"
	colOffset    = "offset"
	colGroup     = "group"
)

// meaning returns which of our columns a header's cell names, or "".
func meaning(cell string) string {
	switch fold(cell) {
	case "topic", "topics", "topicname", "kafkatopic":
		return colTopic
	case "partition", "partitions", "partitionid", "partitionno", "partitionnumber", "kafkapartition":
		return colPartition
	case "offset", "offsets", "currentoffset", "committedoffset", "nextoffset", "newoffset", "position", "kafkaoffset":
		return colOffset
	case "group", "groupid", "groupname", "consumergroup", "consumergroupid":
		return colGroup
	}
	return ""
}

// fold drops what differs between spellings of one name.
func fold(name string) string {
	return strings.Map(func(c rune) rune {
		if isSpace(c) || strings.ContainsRune("_-.:#*'", c) {
			return -1
		}
		return unicode.ToLower(c)
	}, name)
}

func topRows(text string) ([]row, error) {
	var top []row
	for row, err := range rows(text) {
		if err != nil {
			return nil, err
		}
		// Excel's hint at the separator, which the rows show anyway.
		if len(top) == 0 && len(row.text) == len("sep=;") && strings.EqualFold(row.text[:4], "sep=") {
			continue
		}
		if top = append(top, row); len(top) == maxTop {
			break
		}
	}
	return top, nil
}

// findHeader returns nil if there is no header.
func findHeader(top []row) (*table, error) {
	var incomplete error
	// Spaces come last, because a title may well name the columns in words.
	for _, seps := range []string{separators, " "} {
		for i, row := range top {
			for _, sep := range []byte(seps) {
				cells, err := split(nil, row.text, sep)
				if err != nil || slices.ContainsFunc(cells, isDigits) {
					continue
				}
				switch missing := missingColumns(cells); {
				case len(missing) == 0:
					return headedTable(top[:i], row, cells, sep)
				case len(missing) == 1 && incomplete == nil && sep != ' ':
					incomplete = atLine(row.line, fmt.Errorf("the header has no %s column: %.80q", missing[0], row.text))
				}
			}
		}
	}
	return nil, incomplete
}

func missingColumns(cells []string) []string {
	return slices.DeleteFunc([]string{colTopic, colPartition, colOffset}, func(col string) bool {
		return slices.ContainsFunc(cells, func(cell string) bool { return meaning(cell) == col })
	})
}

func headedTable(titles []row, header row, cells []string, sep byte) (*table, error) {
	for _, title := range titles {
		if looksLikeData(title.text) {
			return nil, atLine(title.line, fmt.Errorf("%.80q looks like a position, but is above the header on line %d", title.text, header.line))
		}
	}
	t := &table{format: "CSV with a header", sep: sep, start: header.line + 1, header: withoutEmptyEnd(cells), width: len(cells), columns: map[string]int{}}
	if sep == ' ' {
		t.format = "table with a header"
	}
	for i, cell := range t.header {
		col := meaning(cell)
		if first, seen := t.columns[col]; seen {
			return nil, atLine(header.line, fmt.Errorf("both %.40q and %.40q could be the %s; remove one column", cells[first], cell, col))
		}
		if col != "" {
			t.columns[col] = i
		}
	}
	return t, nil
}

// looksLikeData reports whether a line could be a position, even a damaged one
// or one with another separator than the header's.
func looksLikeData(line string) bool {
	cells := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(separators, c) })
	filled, names, numbers := tally(cells)
	if numbers >= 2 || names >= 3 || numbers == 1 && (names >= 2 || filled >= 3) {
		return true
	}
	// Between spaces, only a partition and its offset stand out from prose.
	words := strings.Fields(line)
	for i := 1; i+1 < len(words); i++ {
		if isDigits(words[i]) && (isNumeric(words[i+1]) || i == 1 && len(words) == 3 && strings.ContainsAny(words[2], "0123456789")) {
			return true
		}
	}
	return false
}

// isProse is the stricter test for a title that no header follows: one cell of
// several words, none of them a number, which no damaged row comes close to.
func isProse(line string) bool {
	line = strings.TrimFunc(line, isFiller)
	words := strings.Fields(line)
	return len(words) > 1 && !strings.ContainsAny(line, separators) && !slices.ContainsFunc(words, isNumeric)
}

// tally counts the cells that are not empty, could be a topic, and are numbers.
func tally(cells []string) (filled, names, numbers int) {
	for _, cell := range cells {
		if cell = strings.Trim(trim(cell), `"'`); cell != "" {
			filled++
		}
		if (offsetstore.Position{Topic: cell}).Validate() == nil || isNumeric(cell) {
			names++
		}
		if isNumeric(cell) {
			numbers++
		}
	}
	return filled, names, numbers
}

package posfile

import (
	"encoding/csv"
	"errors"
	"regexp"
	"slices"
	"strings"
)

const (
	separators = ",;\t|"
	aligned    = ' '       // the separator that stands for any run of spaces
	maxTop     = 256 << 10 // bytes that are searched for a header
)

// keyColumns decide which position is stored, so none of them may be in doubt.
var keyColumns = []column{colTopic, colPartition, colOffset, colGroup}

// table says where the cells of a row are, and what they mean.
type table struct {
	sep     rune
	header  string   // "" if there is none
	names   []string // of all columns, with any empty ones at the end
	columns map[column]int
}

func newTable(sep rune, header string, names []string) *table {
	t := &table{sep: sep, header: header, names: names, columns: map[column]int{}}
	for i, name := range slices.Backward(names) {
		t.columns[meaning(name)] = i
	}
	return t
}

func (t *table) has(col column) bool {
	_, ok := t.columns[col]
	return ok
}

func (t *table) cell(cells []string, col column) string {
	if i, ok := t.columns[col]; ok && i < len(cells) {
		return cells[i]
	}
	return ""
}

// sentence tells a title such as "Offsets by topic and partition" from a header.
var sentence = regexp.MustCompile(` (and|by|for|of|per) `)

// spacedName matches the names of columns that have several words. None is two columns' names side by side.
var spacedName = regexp.MustCompile(`(?i)\b((log )?(current|committed|consumer|next|new|newest|old|oldest|start|end|first|last|latest|earliest) offset|` +
	`log (start|end|size)|(consumer )?group (id|name)|consumer (group|id|lag)|(client|member|instance) (id|host)|` +
	`topic (name|id)|partition (id|no|number)|leader epoch|(high|low) watermark)\b`)

// joinNames makes one word of each name in a header of aligned columns, and leaves other lines alone.
func joinNames(text string) string {
	if slices.ContainsFunc(strings.Fields(text), isDigits) || sentence.MatchString(text) && !strings.Contains(trim(text), "  ") {
		return text
	}
	hyphenate := strings.NewReplacer(" ", "-").Replace
	missing := func(header string) []column {
		return missingColumns(header, aligned, strings.FieldsFunc(header, isSpace))
	}
	usual := spacedName.ReplaceAllStringFunc(strings.ReplaceAll(text, "\u00a0", " "), hyphenate)
	joined := setApart.ReplaceAllStringFunc(usual, func(run string) string {
		words := strings.Fields(run)
		if len(words) > 3 || strings.ContainsAny(run, "-_") || slices.ContainsFunc(words, mustStandAlone) {
			return run
		}
		return hyphenate(run)
	})
	switch {
	case len(missing(joined)) == 0, len(missing(usual)) == 1 && len(missing(joined)) == 1:
		return joined
	case len(missing(usual)) <= 1: // "OFFSET LAG" were two
		return usual
	}
	return text
}

// setApart matches words that two spaces part from the others.
var setApart = regexp.MustCompile(`\S+( \S+)+`)

// mustStandAlone reports whether a column that is needed could be lost in a longer name.
func mustStandAlone(word string) bool {
	return slices.Contains([]column{colTopic, colPartition, colGroup, colStatus}, meaning(word))
}

// missingColumns returns none for a header, and all three for what cannot be one.
func missingColumns(text string, sep rune, cells []string) []column {
	missing := slices.Clone(keyColumns[:3])
	if slices.ContainsFunc(cells, isDigits) || sep == aligned && (sentence.MatchString(text) || message.MatchString(text)) {
		return missing
	}
	return slices.DeleteFunc(missing, newTable(sep, text, cells).has)
}

// findLayout returns the separator of the header or, if there is none, the
// layout of the first line that looks like a position.
func (r *reader) findLayout(text string) (rune, *table) {
	top := slices.Collect(lines(text[:min(len(text), maxTop)]))
	// Spaces come last, because a title may well name the columns in words.
	for _, sep := range separators + string(aligned) {
		for _, l := range top {
			if sep == aligned {
				l.text = joinNames(l.text)
			}
			if cells, _ := r.split(l.text, sep); len(missingColumns(l.text, sep, cells)) == 0 {
				return sep, nil
			}
		}
	}
	sep, width := ',', 2
	if i := slices.IndexFunc(top, func(l line) bool { return looksLikePosition(l.text) }); i >= 0 {
		for _, s := range separators + ":" + string(aligned) {
			// Colons and spaces also stand in a group's name, so they never part four cells.
			cells, _ := r.split(top[i].text, s)
			if n := filled(cells); n > width && (strings.ContainsRune(separators, s) || n == 3 && width == 2) {
				sep, width = s, n
			}
		}
	}
	if width == 4 {
		return sep, newTable(sep, "", []string{"group", "topic", "partition", "offset"})
	}
	return sep, newTable(sep, "", []string{"topic", "partition", "offset"})
}

// split returns a line's cells, without their quotes and outer spaces. It takes
// one line at a time, so that a stray quote cannot swallow the rows below.
func (r *reader) split(text string, sep rune) (cells []string, err error) {
	if sep == aligned {
		return strings.FieldsFunc(text, isSpace), nil
	}
	cells = strings.Split(text, string(sep))
	if strings.Contains(text, `"`) {
		// encoding/csv allows no spaces outside the quotes.
		for i, cell := range cells {
			if strings.HasPrefix(trim(cell), `"`) {
				cells[i] = strings.TrimLeftFunc(cells[i], isSpace)
			}
			if strings.HasSuffix(trim(cell), `"`) {
				cells[i] = strings.TrimRightFunc(cells[i], isSpace)
			}
		}
		r.lineBuffer.Reset(strings.NewReader(strings.Join(cells, string(sep)) + "\n"))
		in := csv.NewReader(&r.lineBuffer)
		in.Comma, in.LazyQuotes = sep, true
		if cells, err = in.Read(); err != nil || strings.HasSuffix(cells[len(cells)-1], "\n") {
			err = errors.New("a quote is not closed at the end of its cell")
		}
	}
	for i, cell := range cells {
		cells[i] = trim(cell)
	}
	return cells, err
}

// filled counts the cells up to the last one that is not empty.
func filled(cells []string) int {
	n := len(cells)
	for n > 0 && cells[n-1] == "" {
		n--
	}
	return n
}

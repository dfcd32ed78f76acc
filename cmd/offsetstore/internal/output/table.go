package output

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
)

// Table is rows of cells, of which the first is the header. Rows come in through Add.
type Table [][]string

// NewTable returns a table with these columns.
func NewTable(header ...string) Table { return Table{header} }

// Add appends a row. Each cell becomes a [Line].
func (t *Table) Add(cells ...string) {
	for i, cell := range cells {
		cells[i] = Line(cell)
	}
	*t = append(*t, cells)
}

// Without removes columns, in place.
func (t Table) Without(names ...string) Table {
	for _, name := range names {
		if column := slices.Index(t[0], name); column >= 0 {
			for i := range t {
				t[i] = slices.Delete(t[i], column, column+1)
			}
		}
	}
	return t
}

// Write aligns the columns.
func (t Table) Write(to io.Writer) error {
	buffered := bufio.NewWriter(to)
	aligned := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	for _, row := range t {
		_, _ = io.WriteString(aligned, strings.Join(row, "\t")+"\n") // Flush reports a failure
	}
	return cmp.Or(aligned.Flush(), buffered.Flush())
}

// formula matches where a spreadsheet would see one. In many countries it parts cells at a semicolon.
var formula = regexp.MustCompile(`(^|[;|])([\s"]*[=+@-])`)

// WriteCSV names the columns as JSON does, and leaves empty what is unknown. An apostrophe
// keeps a cell from being a formula.
func (t Table) WriteCSV(to io.Writer) error {
	for column, name := range t[0] {
		t[0][column] = strings.ReplaceAll(strings.ToLower(name), "-", "_")
		for _, row := range t[1:] {
			if row[column] == "-" && name != "TOPIC" && name != "GROUP" {
				row[column] = ""
			}
			row[column] = formula.ReplaceAllString(row[column], "$1'$2")
		}
	}
	return csv.NewWriter(to).WriteAll(t)
}

// WriteKafkaCSV writes the rows alone, for Kafka's tool. That knows no apostrophe, so a
// formula is an error, and nothing is written.
func (t Table) WriteKafkaCSV(to io.Writer) error {
	for _, row := range t[1:] {
		if i := slices.IndexFunc(row, formula.MatchString); i >= 0 {
			return fmt.Errorf("a spreadsheet takes the %s %q for a formula, and Kafka's CSV cannot escape it; export JSON, or use copy", strings.ToLower(t[0][i]), row[i])
		}
	}
	return csv.NewWriter(to).WriteAll(t[1:])
}

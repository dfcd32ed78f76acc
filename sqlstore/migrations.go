package sqlstore

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// migration adds the columns of one part of a position. It leaves the number in
// offsetstore_schema alone, since an older program refuses a higher one.
//
// Such a program, or an edit by hand, can take an offset away and back, across a cut of the
// log or a new topic, and the row would look untouched. So a writer that sets the columns
// also adds one to a counter, and a trigger clears them after any other write.
type migration struct {
	name    string
	columns []column // the last is at its default only if nothing is set
	loss    string   // without it
}

type column struct {
	name, field            string // of Position
	postgres, sqlite, none string // its types, and its default
}

var migrations = []migration{
	{"epoch", []column{{"epoch_number", "Epoch.Number", "integer", "INTEGER", "0"}, {"epoch_offset", "Epoch.Offset", "bigint", "INTEGER", "0"}},
		"leader epochs are not stored, so a log that was cut can go unnoticed"},
	{"progress", []column{{"progress", "Progress.Data", "text", "TEXT", "''"}},
		"progress is not stored, so records that finish out of order come again after a restart"},
}

// level is how many of the migrations a table has.
type level int32

const withProgress level = 2 // all of them

func (l level) missingColumns() (n int) {
	for _, m := range migrations[l:] {
		n += len(m.columns)
	}
	return n
}

func (m migration) counter() string { return m.name + "_writes" }

func (m migration) withCounter() []column {
	return append(slices.Clone(m.columns), column{m.counter(), "", "bigint", "INTEGER", "0"})
}

// fill puts in a statement what the dialects have in common.
func (m migration) fill(statement string) string {
	var names []string
	for _, c := range m.withCounter() {
		names = append(names, "'"+c.name+"'")
	}
	last := m.columns[len(m.columns)-1]
	return strings.NewReplacer("{trigger}", "offsetstore_forget_"+m.name, "{names}", strings.Join(names, ", "), "{count}", strconv.Itoa(len(names)),
		"{isStale}", fmt.Sprintf("OLD.%s <> %s AND NEW.%s = OLD.%[3]s", last.name, last.none, m.counter())).Replace(statement)
}

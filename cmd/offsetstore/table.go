package main

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

// A table is rows of cells, of which the first is the header.

func addFormat(cmd *cobra.Command) *choice {
	return addChoice(cmd, "format", "table", "the form of the output", "table", "json", "csv")
}

func writeTable(to io.Writer, table [][]string) error {
	buffered := bufio.NewWriter(to)
	aligned := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	for _, row := range table {
		_, _ = io.WriteString(aligned, strings.Join(row, "\t")+"\n") // Flush reports a failure
	}
	return cmp.Or(aligned.Flush(), buffered.Flush())
}

// writeCSV names the columns as JSON does, and leaves empty what is unknown.
func writeCSV(to io.Writer, table [][]string) error {
	isName := make([]bool, len(table[0]))
	for column, name := range table[0] {
		isName[column] = name == "TOPIC" || name == "GROUP"
		table[0][column] = strings.ReplaceAll(strings.ToLower(name), "-", "_")
	}
	for _, row := range table[1:] {
		for column, text := range row {
			if isName[column] && strings.ContainsAny(text[:1], "=+-@") {
				row[column] = "'" + text // a spreadsheet would take it for a formula
			} else if text == "-" {
				row[column] = ""
			}
		}
	}
	return csv.NewWriter(to).WriteAll(table)
}

func writeJSON[Row row | historyRow](to io.Writer, rows []Row) error {
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", "  ")
	return encoder.Encode(rows)
}

func withoutColumns(table [][]string, names ...string) [][]string {
	for _, name := range names {
		if column := slices.Index(table[0], name); column >= 0 {
			for i := range table {
				table[i] = slices.Delete(table[i], column, column+1)
			}
		}
	}
	return table
}

var spellBreaks = strings.NewReplacer("\t", `\t`, "\n", `\n`)

// cell shows text that others have chosen.
func cell(text string) string { return spellBreaks.Replace(printable(cmp.Or(text, "-"))) }

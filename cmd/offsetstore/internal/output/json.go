package output

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
	"unicode/utf16"
)

// risky matches what encoding/json leaves raw in a string, and a terminal would act on or
// a spreadsheet start a formula at.
var risky = regexp.MustCompile(`[^\pL\pM\pN\pP\pS\p{Zs}\n]|[,;|] *[=+@-]`)

// WriteJSON writes an array, and holds one row at a time.
func WriteJSON[Row any](to io.Writer, rows iter.Seq[Row]) error {
	out, before, end := bufio.NewWriter(to), "[\n  ", "[]\n"
	for row := range rows {
		text, err := json.MarshalIndent(row, "  ", "  ")
		if err == nil {
			_, err = out.WriteString(before + risky.ReplaceAllStringFunc(string(text), escapeJSON))
		}
		if err != nil {
			return err
		}
		before, end = ",\n  ", "\n]\n"
	}
	_, _ = out.WriteString(end) // Flush reports a failure
	return out.Flush()
}

func escapeJSON(text string) string {
	var b strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		fmt.Fprintf(&b, `\u%04x`, unit)
	}
	return b.String()
}

package output

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/offsetstore/offsetstore"
)

// Printable spells out what a terminal would act on, except newlines and tabs.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(text[:size])
		} else {
			b.WriteString(unquoted(strconv.QuoteToASCII(text[:size])))
		}
		text = text[size:]
	}
	return b.String()
}

func unquoted(quoted string) string { return quoted[1 : len(quoted)-1] }

var spellBreaks = strings.NewReplacer("\t", `\t`, "\n", `\n`)

// Line shows any text on one line, and none as a dash.
func Line(text string) string { return spellBreaks.Replace(Printable(cmp.Or(text, "-"))) }

// Excerpt quotes at most so many characters of a text.
func Excerpt(text string, most int) string {
	if utf8.RuneCountInString(text) > most {
		return fmt.Sprintf("%.*q...", most, text)
	}
	return strconv.Quote(text)
}

// Bytes shows the start of a record's key or value, and a null as a dash. It is quoted where
// it could pass for that or for a formula, or has blanks at an end.
func Bytes(data []byte, most int) string {
	text := fmt.Sprintf("%.*s", most, data)
	var rest string
	if len(text) < len(data) {
		rest = fmt.Sprintf("... (%d bytes)", len(data))
	}
	if data != nil && (text == "" || strings.ContainsAny(text[:1], `=+-@"`) || strings.TrimSpace(text) != text) {
		return strconv.Quote(text) + rest
	}
	return Line(text) + rest
}

// Metadata shows the start of a position's.
func Metadata(text string) string {
	if text == "" {
		return "-"
	}
	return Excerpt(text, 48)
}

// Number shows one that may be unknown.
func Number(n *int64) string {
	if n == nil {
		return "-"
	}
	return strconv.FormatInt(*n, 10)
}

// Offset shows that of a position that may be absent.
func Offset(p *offsetstore.Position) string {
	if p == nil {
		return "-"
	}
	return Number(&p.Offset)
}

// Time rounds up, so that reset --as-of with a time that was shown finds its note.
func Time(t time.Time) string {
	return t.Add(time.Millisecond - 1).UTC().Format("2006-01-02T15:04:05.000Z")
}

// Plural counts things.
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List indents the first few lines, to follow a colon.
func List(lines []string) string { return "\n  " + strings.Join(firstFew(lines), "\n  ") }

// firstFew keeps a message about thousands of partitions readable.
func firstFew(lines []string) []string {
	const most = 20
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("and %d more", len(lines)-most))
}

// ShellWord quotes text for a command that we suggest.
func ShellWord(text string) string {
	if Line(text) != text && text != "" {
		return "$'" + strings.ReplaceAll(unquoted(strconv.QuoteToASCII(text)), "'", `\'`) + "'"
	}
	if !strings.ContainsAny(text, " \\\t\n'\"$&;|<>()*?[]{}#~!`") {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

package posfile

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxBytes = 256 << 20
	maxLine  = 64 << 10 // keeps one endless line from becoming millions of cells
)

func (r *reader) readBytes(in io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(in, int64(r.room)+1))
	if r.room -= len(data); r.room < 0 {
		return nil, errors.New("the input is over the limit of 256 MiB; split it")
	}
	return data, err
}

// readText returns the input with "\n" line endings. It lets bytes that are not
// UTF-8 through: a title may be in any code page, and the rest is checked later.
func (r *reader) readText(in io.Reader) (string, error) {
	data, err := r.readBytes(in)
	if err != nil {
		return "", err
	}
	text, _, err := transform.String(utf.BOMOverride(transform.Nop), string(data))
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	text = strings.TrimLeft(text, "\ufeff")
	if before, _, found := strings.Cut(text, "\x00"); found {
		return "", atLine(lastLine(before), errors.New("there is a NUL byte; the file is damaged, compressed, a workbook, or UTF-16 with no byte order mark; save it as text in UTF-8"))
	}
	if jsonStart.MatchString(text) {
		return text, err // which may be all one line
	}
	for l := range lines(text) {
		if len(l.text) > maxLine {
			return "", atLine(l.number, errors.New("the line is over 64 KiB"))
		}
	}
	return text, err
}

type line struct {
	number int
	text   string
	ended  bool // by a line ending, so it was not cut short
}

// lines yields those that hold more than separators, quotes, spaces and rulers.
func lines(text string) iter.Seq[line] {
	return func(yield func(line) bool) {
		var l line
		for s := range strings.Lines(text) {
			l.number++
			l.text, l.ended = strings.CutSuffix(s, "\n")
			if strings.TrimLeftFunc(s, isFiller) != "" && !yield(l) {
				return
			}
		}
	}
}

func lastLine(text string) int { return 1 + strings.Count(text, "\n") }

func atLine(number int, err error) error { return fmt.Errorf("line %d: %w", number, err) }

func isFiller(c rune) bool { return isSpace(c) || strings.ContainsRune(separators+"\"-=+:`", c) }

// isSpace includes the byte order mark, which joined files have in the middle.
func isSpace(c rune) bool { return unicode.IsSpace(c) || c == '\ufeff' || c == '\u200b' }

func trim(s string) string { return strings.TrimFunc(s, isSpace) }

var unprintable = regexp.MustCompile(`[^\pL\pM\pN\pP\pS ]+`)

// printable escapes whatever a terminal might act on.
func printable(s string) string {
	return unprintable.ReplaceAllStringFunc(strings.ToValidUTF8(s, "\ufffd"), func(s string) string { return strings.Trim(strconv.Quote(s), `"`) })
}

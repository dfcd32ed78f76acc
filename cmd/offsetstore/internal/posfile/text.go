package posfile

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// maxLine keeps one endless line from becoming millions of cells.
const maxLine = 64 << 10

// readText returns the input with "\n" line endings and no byte order mark. It
// lets bytes that are not UTF-8 through: a title may be in any code page, and
// topics and numbers are checked later.
func (r *reader) readText(in io.Reader) (string, error) {
	var buf strings.Builder
	if f, ok := in.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			if info.Size() > r.room {
				return "", errTooLarge
			}
			buf.Grow(int(info.Size()))
		}
	}
	n, err := io.Copy(&buf, io.LimitReader(in, r.room+1))
	if err != nil {
		return "", err
	}
	if r.room -= n; r.room < 0 {
		return "", errTooLarge
	}
	text := buf.String()
	switch {
	case strings.HasPrefix(text, "PK\x03\x04"), strings.HasPrefix(text, "\x1f\x8b"):
		return "", errors.New("this is a workbook or a compressed file; save it as CSV, or unpack it")
	case len(text) < 2 || strings.HasPrefix(text, "\x00\x00"):
	case text[:2] == "\xff\xfe" || text[1] == 0:
		text, err = fromUTF16(text, 1)
	case text[:2] == "\xfe\xff" || text[0] == 0:
		text, err = fromUTF16(text, 0)
	}
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	if err != nil {
		return "", atLine(lineAt(text, len(text)), err)
	}
	if i := strings.IndexByte(text, 0); i >= 0 {
		return "", atLine(lineAt(text, i), errors.New("there is a NUL byte; the file is damaged, or neither UTF-8 nor UTF-16"))
	}
	return strings.TrimLeft(text, "\ufeff"), nil
}

// fromUTF16 takes the index of each unit's high byte. With an error it returns
// the text before the damage, which x/text would replace in silence.
func fromUTF16(s string, high int) (string, error) {
	unit := func(s string) rune { return rune(s[high])<<8 | rune(s[1-high]) }
	var out strings.Builder
	out.Grow(len(s) / 2)
	for ; len(s) >= 2; s = s[2:] {
		c := unit(s)
		if utf16.IsSurrogate(c) {
			if len(s) < 4 {
				break
			}
			if c = utf16.DecodeRune(c, unit(s[2:])); c == utf8.RuneError {
				break
			}
			s = s[2:]
		}
		out.WriteRune(c)
	}
	if s != "" {
		return out.String(), errors.New("the UTF-16 is damaged or cut short")
	}
	return out.String(), nil
}

func lineAt(text string, i int) int { return 1 + strings.Count(text[:i], "\n") }

type row struct {
	line int
	text string
}

// rows yields the lines that hold more than separators, quotes and spaces.
func rows(text string) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		line := 0
		for s := range strings.SplitSeq(text, "\n") {
			line++
			if strings.TrimLeftFunc(s, isFiller) == "" {
				continue
			}
			var err error
			if len(s) > maxLine {
				err = atLine(line, fmt.Errorf("the line is over %d KiB", maxLine>>10))
			}
			// A tab at either end is an empty cell.
			s = strings.TrimFunc(s, func(c rune) bool { return c != '\t' && isSpace(c) })
			if !yield(row{line, s}, err) {
				return
			}
		}
	}
}

func isFiller(c rune) bool { return isSpace(c) || c == '"' || strings.ContainsRune(separators, c) }

// isSpace includes the byte order mark, which joined files have in the middle.
func isSpace(c rune) bool { return unicode.IsSpace(c) || c == '\ufeff' || c == '\u200b' }

func trim(s string) string { return strings.TrimFunc(s, isSpace) }

// printable escapes whatever a terminal might act on.
func printable(s string) string {
	var out strings.Builder
	for _, c := range s {
		if unicode.IsPrint(c) {
			out.WriteRune(c)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(c), "'"))
		}
	}
	return out.String()
}

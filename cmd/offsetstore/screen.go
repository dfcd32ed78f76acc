package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/offsetstore/offsetstore"
)

// screen is stdout or stderr.
type screen struct {
	*os.File
	terminal bool
	lively   bool // colour and redrawing are welcome

	progressAt time.Time // when the progress line was drawn; zero if there is none
}

func newScreen(f *os.File) *screen {
	s := &screen{File: f, terminal: term.IsTerminal(int(f.Fd()))}
	s.lively = s.terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && enableEscapes(f)
	return s
}

// progress redraws one line, for jobs that are large enough to wait for. total
// is 0 while it is not known.
func (s *screen) progress(verb string, done, total int) {
	if !s.lively || max(done, total) < 500 || time.Since(s.progressAt) < 100*time.Millisecond && total == 0 {
		return
	}
	s.progressAt = time.Now()
	if total == 0 {
		fmt.Fprintf(s, "\r\x1b[K%s %d positions", verb, done)
	} else {
		fmt.Fprintf(s, "\r\x1b[K%s %s %d/%d positions", verb, bar(int64(done), int64(total)), done, total)
	}
}

func (s *screen) clearProgress() {
	if !s.progressAt.IsZero() {
		fmt.Fprint(s, "\r\x1b[K")
		s.progressAt = time.Time{}
	}
}

const (
	red    = "31"
	green  = "32"
	yellow = "33"
	plain  = "39"
)

func (s *screen) paint(colour, text string) string {
	if !s.lively || colour == "" {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

func bar(part, whole int64) string {
	const width = 10
	filled := 0
	if part > 0 {
		filled = max(1, int(width*float64(part)/float64(whole)))
	}
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}

// orDash shows a number that may be unknown.
func orDash(n *int64) string {
	if n == nil {
		return "-"
	}
	return strconv.FormatInt(*n, 10)
}

func offsetOf(p *offsetstore.Position) string {
	if p == nil {
		return "-"
	}
	return orDash(&p.Offset)
}

// firstFew keeps a message about thousands of partitions readable.
func firstFew(lines []string) []string {
	const most = 20
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("and %d more", len(lines)-most))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// printable spells out what a terminal would act on, except newlines and tabs.
func printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(text[:size])
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

var (
	urlPassword   = regexp.MustCompile(`(:/+[^:/\s]*:).*@`)
	fieldPassword = regexp.MustCompile(`(?i)(password\s*=\s*)('[^']*'|[^\s&]+)`)
)

// redact hides passwords, which reach messages inside mistyped arguments.
func redact(text string) string {
	return fieldPassword.ReplaceAllString(urlPassword.ReplaceAllString(text, "${1}xxxxx@"), "${1}xxxxx")
}

package output

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// Screen is stdout or stderr.
type Screen struct {
	*os.File
	Terminal bool
	Lively   bool // colour and redrawing are welcome

	progressAt time.Time // when the progress line was drawn; zero if there is none
}

func newScreen(f *os.File) *Screen {
	s := &Screen{File: f, Terminal: term.IsTerminal(int(f.Fd()))}
	s.Lively = s.Terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && enableEscapes(f)
	return s
}

// Progress redraws one line, for jobs that are large enough to wait for. total
// is 0 while it is not known.
func (s *Screen) Progress(verb string, done, total int) {
	if !s.Lively || max(done, total) < 500 || time.Since(s.progressAt) < 100*time.Millisecond && total == 0 {
		return
	}
	s.progressAt = time.Now()
	if total == 0 {
		fmt.Fprintf(s, "\r\x1b[K%s %d positions", verb, done)
	} else {
		fmt.Fprintf(s, "\r\x1b[K%s %s %d/%d positions", verb, Bar(int64(done), int64(total)), done, total)
	}
}

// ClearProgress takes that line away.
func (s *Screen) ClearProgress() {
	if !s.progressAt.IsZero() {
		fmt.Fprint(s, "\r\x1b[K")
		s.progressAt = time.Time{}
	}
}

// Redraw puts a frame in place of the last one, and cuts it to the screen's height.
func (s *Screen) Redraw(frame string) error {
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if _, height, err := term.GetSize(int(s.Fd())); err == nil && height > 4 && len(lines) >= height {
		lines = append(lines[:height-2], fmt.Sprintf("... and %d more; narrow them with --topic", len(lines)-height+2))
	}
	// Home, then each line over the old one without wrapping, so nothing flickers.
	_, err := fmt.Fprint(s, "\x1b[H\x1b[?7l\x1b[K", strings.Join(lines, "\n\x1b[K"), "\n\x1b[?7h\x1b[J")
	return err
}

// The colours of Paint.
const (
	Red    = "31"
	Green  = "32"
	Yellow = "33"
	Plain  = "39"
)

// Paint colours text, where that is welcome.
func (s *Screen) Paint(colour, text string) string {
	if !s.Lively {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

// Bar draws a share.
func Bar(part, whole int64) string {
	const width = 10
	filled := 0
	if part > 0 {
		filled = max(1, int(width*float64(part)/float64(whole)))
	}
	return strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
}

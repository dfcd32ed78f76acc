// Package output shows results and messages. Text that others have chosen stays text in
// all of them, and no message holds a password.
package output

import (
	"fmt"
	"os"
	"strings"
)

// Console is the process's streams.
type Console struct {
	Out, Err *Screen
	secrets  *strings.Replacer
}

// NewConsole takes what the user has typed, to keep its passwords out of messages.
func NewConsole(typed ...string) *Console {
	return &Console{Out: newScreen(os.Stdout), Err: newScreen(os.Stderr), secrets: hiderOf(typed)}
}

// Say writes a message, as opposed to a result.
func (c *Console) Say(format string, args ...any) {
	c.Err.ClearProgress()
	fmt.Fprintln(c.Err, c.Safe(fmt.Sprintf(format, args...)))
}

// Write says a logger's line.
func (c *Console) Write(line []byte) (int, error) {
	c.Say("%s", strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}

// Safe returns a message without passwords and control characters.
func (c *Console) Safe(message string) string { return Printable(redact(c.secrets.Replace(message))) }

// WarnOfEach says the first few lines.
func (c *Console) WarnOfEach(lines []string) {
	for _, line := range firstFew(lines) {
		c.Say("warning: %s", line)
	}
}

// Table writes a result.
func (c *Console) Table(t Table) error {
	c.Err.ClearProgress()
	return t.Write(c.Out)
}

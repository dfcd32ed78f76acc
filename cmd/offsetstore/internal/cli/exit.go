// Package cli has what the command line is made of: the values of flags, and exit codes.
package cli

import "fmt"

// The exit codes, other than 0.
const (
	Failure = 1
	Usage   = 2
	Absent  = 3
)

// Exit is an error that has its own exit code.
type Exit struct {
	Code int
	Err  error
}

func (e Exit) Error() string { return e.Err.Error() }

func (e Exit) Unwrap() error { return e.Err }

// Usagef is fmt.Errorf for a mistake in the command line.
func Usagef(format string, args ...any) error { return Exit{Usage, fmt.Errorf(format, args...)} }

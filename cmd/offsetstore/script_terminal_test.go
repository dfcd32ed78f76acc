package main_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
)

// terminal [-until REGEXP [-seed STORE POSITION]] [-exits CODE] offsetstore ARG... runs the
// command on a pseudo-terminal, and gives what it drew as stdout. With -until
// it is interrupted once that matches. -seed acts after the first table.
func terminal(ts *testscript.TestScript, args []string) {
	var until *regexp.Regexp
	if args[0] == "-until" {
		until, args = regexp.MustCompile(args[1]), args[2:]
	}
	var then []string
	if args[0] == "-seed" {
		then, args = args[1:3], args[3:]
	}
	code := 0
	if args[0] == "-exits" {
		code, args = number(ts, args[1]), args[2:]
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(binDir, args[0]), args[1:]...)
	cmd.Dir = ts.MkAbs(".")
	cmd.Env = []string{"TERM=" + ts.Getenv("TERM")}
	if value := ts.Getenv("NO_COLOR"); value != "" {
		cmd.Env = append(cmd.Env, "NO_COLOR="+value)
	}
	tty, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 160})
	ts.Check(err)
	defer tty.Close()

	var screen strings.Builder
	buf := make([]byte, 1<<16)
	for err == nil {
		var n int
		n, err = tty.Read(buf)
		screen.Write(buf[:n])
		if then != nil && strings.Contains(screen.String(), "LAG") {
			seed(ts, then)
			then = nil
		}
		if until != nil && until.MatchString(screen.String()) {
			ts.Check(cmd.Process.Signal(os.Interrupt))
			until = nil
		}
	}
	_, _ = ts.Stdout().Write([]byte(strings.ReplaceAll(screen.String(), "\r\n", "\n")))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != code {
		ts.Fatalf("%v, want exit code %d", err, code)
	}
	if until != nil {
		ts.Fatalf("the command ended before it drew %s", until)
	}
}

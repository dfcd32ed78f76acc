// Offsetstore shows and changes where a Kafka consumer is, in any store of
// github.com/offsetstore/offsetstore and in Kafka itself. Run it with --help.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"
)

// version is set when a release is built.
var version string

const (
	exitFailure = 1
	exitUsage   = 2
	exitAbsent  = 3
)

// exitError is an error that has its own exit code.
type exitError struct {
	code int
	error
}

func (e exitError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	// A closed pipe must be an error, not death, so that consume still commits.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer context.AfterFunc(ctx, func() {
		stop() // a second Ctrl-C ends the process at once
		// A write to a full pipe cannot be cancelled. A last commit takes less than this.
		time.Sleep(6 * time.Second)
		os.Exit(exitFailure)
	})()

	a := &app{in: os.Stdin, out: newScreen(os.Stdout), err: newScreen(os.Stderr), brokers: map[string]*broker{}, databases: map[string]*sql.DB{}}
	defer a.close()
	root := a.rootCommand()
	cmd := root
	args, err := fromKafkaSpelling(args)
	if err == nil {
		root.SetArgs(args)
		cmd, err = root.ExecuteContextC(ctx)
	}
	if err == nil {
		return 0
	}

	code := exitFailure
	if exit := (exitError{}); errors.As(err, &exit) {
		code = exit.code
	} else if !a.started {
		code = exitUsage // cobra refused the command line
	}
	if !errors.Is(err, syscall.EPIPE) {
		a.say("offsetstore: %s", strings.TrimPrefix(err.Error(), "offsetstore: "))
	}
	if code == exitUsage {
		a.say("Run '%s --help' for usage.", cmd.CommandPath())
	}
	return code
}

func versionString() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

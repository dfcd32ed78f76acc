//go:debug x509negativeserial=1

// Offsetstore shows and changes where a Kafka consumer is, in any store of
// github.com/offsetstore/offsetstore and in Kafka itself. Run it with --help.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// version is set when a release is built.
var version string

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
		os.Exit(cli.Failure)
	})()

	a := new(app)
	a.Console = output.NewConsole(append(slices.Clip(args), os.Getenv(stores.Variable))...)
	defer a.Close()
	cmd := rootCommand(a)
	args, isKafkas, err := fromKafkaSpelling(args)
	if a.KafkaSpelling = isKafkas; err == nil {
		cmd.SetArgs(args)
		cmd, err = cmd.ExecuteContextC(ctx)
	}
	if err == nil {
		return 0
	}

	code := cli.Failure
	if exit, hasCode := errors.AsType[cli.Exit](err); hasCode {
		code = exit.Code
	} else if a.command == "" {
		code = cli.Usage // cobra refused the command line
	}
	if !errors.Is(err, syscall.EPIPE) {
		a.Console.Say("offsetstore: %s", strings.TrimPrefix(err.Error(), "offsetstore: "))
	}
	if code == cli.Usage {
		a.Console.Say("Run '%s --help' for usage.", cmd.CommandPath())
	}
	return code
}

func versionString() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

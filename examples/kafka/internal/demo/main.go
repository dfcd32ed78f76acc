package demo

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

// Main reads the command line and runs an example until it ends, or Ctrl-C or SIGTERM.
func Main(run func(ctx context.Context, brokers string, out io.Writer) error) {
	brokers := flag.String("brokers", "", "a real cluster's `HOST:PORT,...` (default: a broker in this process)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *brokers, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

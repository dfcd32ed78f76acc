package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/change"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// app is one run of the command.
type app struct {
	stores.Opener
	command string // its name, once the command line is accepted
}

// action marks the point from which an error is a failure and not wrong usage.
func (a *app) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if a.command = cmd.Name(); a.Timeout <= 0 {
			return cli.Usagef("--timeout must be more than 0")
		}
		// An unset shell variable must not turn the command on another store.
		for _, name := range []string{"store", "bootstrap-server", "command-config"} {
			if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
				return cli.Usagef("--%s is empty", name)
			}
		}
		return do(cmd.Context(), args)
	}
}

func (a *app) editor(s stores.Store) change.Editor {
	return change.Editor{Store: s, Console: a.Console, Command: a.command, ConfigPath: a.ConfigPath}
}

// readWhole returns the positions of --store, and fails if one in scope is damaged.
func (a *app) readWhole(ctx context.Context, in part.Scope) ([]offsetstore.Position, stores.Location, error) {
	s, stored, err := a.Read(ctx, stores.Reading, in)
	if err != nil {
		return nil, s.Location, err
	}
	a.Console.WarnOfEach(in.Unmatched(stored.Keys(), s.String()))
	positions, err := stored.Whole()
	change.DropForeignMetadata(a.Console, positions)
	return positions, s.Location, err
}

// readFile reads a file of positions, or stdin for "-".
func (a *app) readFile(ctx context.Context, path string, opts posfile.Options) (posfile.File, error) {
	var file posfile.File
	var err error
	opts.Progress = func(n int) { a.Console.Err.Progress("Reading", n, 0) }
	// Reading a terminal or a pipe cannot be cancelled, only left behind.
	done := make(chan struct{})
	go func() {
		defer close(done)
		file, err = posfile.Read(path, os.Stdin, opts)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		return posfile.File{}, errors.New("interrupted; nothing was changed")
	}
	for _, note := range file.Notes {
		a.Console.Say("%s", note)
	}
	return file, err
}

// parseKey reads the arguments TOPIC PARTITION.
func parseKey(args []string) (part.Key, error) {
	k, err := part.Parse(args[0], args[1])
	if err != nil {
		return k, cli.Usagef("%w", err)
	}
	return k, nil
}

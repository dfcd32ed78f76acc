package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
)

func (a *app) getCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "get TOPIC PARTITION",
		Short:   "Print one offset",
		Long:    "Print the next offset to read, as a bare number. Exit 3 if none is stored, and 1 if it cannot be read.",
		Example: "  offsetstore --store ./offsets get orders 0",
		Args:    cobra.ExactArgs(2),
		RunE: a.action(func(ctx context.Context, args []string) error {
			k, err := parseKey(args[0], args[1])
			if err != nil {
				return err
			}
			s, err := a.openStore(ctx, reading)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, a.timeout)
			defer cancel()
			p, err := s.Get(ctx, k.topic, k.partition)
			switch {
			case err != nil:
				return err
			case p == nil:
				return exitError{exitAbsent, fmt.Errorf("no offset is stored for %s in %s", k, s.location)}
			}
			_, err = fmt.Fprintln(a.out, p.Offset)
			return err
		}),
	}
}

func (a *app) setCommand() *cobra.Command {
	var metadata string
	var cmd *cobra.Command
	cmd = &cobra.Command{
		Use:   "set TOPIC PARTITION OFFSET",
		Short: "Store one offset, at once",
		Long: `Store the next offset to read, at once and without asking a broker. The store is created if
it is missing. This also mends a damaged position, and one whose topic was recreated: the
stored topic ID and leader epoch are dropped. The metadata is kept, unless --metadata is given.`,
		Example: "  offsetstore --store ./offsets set orders 0 42",
		Args:    cobra.ExactArgs(3),
		RunE: a.action(func(ctx context.Context, args []string) error {
			k, err := parseKey(args[0], args[1])
			if err != nil {
				return err
			}
			offset, err := strconv.ParseUint(args[2], 10, 63)
			if err != nil {
				return usagef("offset %q is not a number from 0 to 9223372036854775807", args[2])
			}
			p := offsetstore.Position{Topic: k.topic, Partition: k.partition, Offset: int64(offset), Metadata: metadata}
			if err := p.Validate(); err != nil {
				return usagef("--metadata: %w", err)
			}
			s, err := a.openStore(ctx, creating)
			if err != nil {
				return err
			}
			return a.set(ctx, s, p, !cmd.Flag("metadata").Changed)
		}),
	}
	cmd.Flags().StringVar(&metadata, "metadata", "", "store this `TEXT` with the offset; '' clears it")
	return cmd
}

func (a *app) set(ctx context.Context, s store, p offsetstore.Position, keepMetadata bool) error {
	positions := []offsetstore.Position{p}
	if keepMetadata {
		ctx, cancel := context.WithTimeout(ctx, a.timeout)
		defer cancel()
		old, err := s.Get(ctx, p.Topic, p.Partition)
		if old != nil {
			positions[0].Metadata = old.Metadata
		} else if err != nil && !errors.Is(err, offsetstore.ErrCorrupt) {
			return err
		}
		a.dropForeignMetadata(positions)
		a.sayKeptMetadata(positions)
	}
	return a.change(ctx, s, targetsOf(positions...), func() error { return a.commit(ctx, s, positions) })
}

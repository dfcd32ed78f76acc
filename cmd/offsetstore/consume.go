package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
	"github.com/offsetstore/offsetstore/franzstore"
)

var policies = map[string]checkpoint.Reset{"earliest": checkpoint.Earliest, "latest": checkpoint.Latest, "fail": checkpoint.Fail}

// flagNames puts the library's advice in the command's terms.
var flagNames = strings.NewReplacer("OnOutOfRange to Earliest or Latest", "--on-out-of-range to earliest or latest",
	"OnMissing to Earliest or Latest", "--on-missing to earliest or latest")

var errEnough = errors.New("enough records were printed")

func consumeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume --topic TOPIC",
		Short: "Print records, and resume after the last one next time",
		Long: `Print each record's value on a line, and store the position after the last one that was
written out. The store is created if it is missing. After kill -9 a few records may repeat.

Records left unread in a pipe count as written: with "| head" more are consumed than are
shown, so use --max-messages. On a terminal, control characters are spelled out.

It joins no group and reads every partition. It marks a store that it starts as its own, and
refuses any other that has positions. To look at a consumer's records, use peek.`,
		Example: "  offsetstore --store ./tail consume --bootstrap-server localhost:9092 --topic orders --exit-at-end",
		Args:    cobra.NoArgs,
	}
	topics := cmd.Flags().StringArray("topic", nil, "the `TOPIC` to read; may be repeated")
	exitAtEnd := cmd.Flags().Bool("exit-at-end", false, "stop when caught up with what the log held at the start; stopping earlier is a failure")
	var limit int64
	cli.AddNumber(cmd, &limit, "max-messages", "stop after this many records; 0 means no limit")
	onMissing := cli.AddChoice(cmd, "on-missing", "earliest", "where to start with nothing stored", "earliest", "latest", "fail")
	onOutOfRange := cli.AddChoice(cmd, "on-out-of-range", "fail", "where to start when the stored offset is not in the log", "earliest", "latest", "fail")
	force := cmd.Flags().Bool("force", false, "move the positions although they are another consumer's")

	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if limit < 0 {
			return cli.Usagef("--max-messages is negative")
		}
		s, b, err := openToConsume(ctx, a, *topics)
		if err != nil {
			return err
		}
		cfg := franzstore.Config{Topics: *topics, Client: b.Opts, StopAtEnd: *exitAtEnd, Checkpoint: checkpoint.Config{
			Interval: 200 * time.Millisecond, OnMissing: policies[*onMissing], OnOutOfRange: policies[*onOutOfRange],
			Logger: slog.New(slog.NewTextHandler(a.Console, nil)),
		}}
		return a.editor(s).Consume(ctx, *topics, *force, func(store offsetstore.Store) error {
			return printRecords(ctx, a.Console.Out, store, cfg, limit)
		})
	})
	return cmd
}

// openToConsume checks all that it can before a store is created.
func openToConsume(ctx context.Context, a *app, topics []string) (s stores.Store, _ *cluster.Broker, _ error) {
	if len(topics) == 0 {
		return s, nil, cli.Usagef("say what to read, with --topic")
	}
	for _, topic := range topics {
		if err := part.CheckTopic(topic); err != nil {
			return s, nil, cli.Usagef("topic %q: %w", topic, err)
		}
	}
	l, b, err := a.WithBroker(ctx, "consume")
	if err != nil {
		return s, nil, err
	}
	existing, err := b.Logs(ctx, topics)
	for _, topic := range topics {
		err = cmp.Or(err, existing.MustHave(topic))
	}
	if err != nil {
		return s, nil, err
	}
	if s, err = a.OpenAt(ctx, l, stores.Creating); errors.Is(err, offsetstore.ErrLocked) {
		err = fmt.Errorf("%w\npeek shows records beside it, and moves nothing", err)
	}
	return s, b, err
}

func printRecords(ctx context.Context, out *output.Screen, store offsetstore.Store, cfg franzstore.Config, limit int64) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var line []byte
	err := franzstore.Consume(ctx, store, cfg, func(ctx context.Context, r *kgo.Record) error {
		if line = append(append(line[:0], r.Value...), '\n'); out.Terminal {
			line = []byte(output.Printable(string(line)))
		}
		// Unbuffered: returning nil says that the record has left this process.
		if _, err := out.Write(line); errors.Is(err, syscall.EPIPE) {
			stop(errEnough) // the reader has had enough, which is no failure
			return ctx.Err()
		} else if err != nil {
			return err
		}
		if limit--; limit == 0 {
			stop(errEnough)
		}
		return nil
	})
	//nolint:errorlint // a failed last commit is joined to the cause
	switch err {
	case nil, errEnough:
		return nil
	case context.Cause(ctx):
		return fmt.Errorf("stopped before the end (%w); the next run goes on from here", err)
	}
	return errors.New(flagNames.Replace(err.Error()))
}

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

var policies = map[string]checkpoint.Reset{"earliest": checkpoint.Earliest, "latest": checkpoint.Latest, "fail": checkpoint.Fail}

// flagNames puts the library's advice in the command's terms.
var flagNames = strings.NewReplacer("OnOutOfRange to Earliest or Latest", "--on-out-of-range to earliest or latest",
	"OnMissing to Earliest or Latest", "--on-missing to earliest or latest")

var errEnough = errors.New("enough records were printed")

func (a *app) consumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume --topic TOPIC",
		Short: "Print records, and resume after the last one next time",
		Long: `Print each record's value on a line, and store the position after the last one that was
written out. The store is created if it is missing. After kill -9 a few records may repeat.

Records left unread in a pipe count as written: with "| head" more are consumed than are
shown, so use --max-messages. On a terminal, control characters are spelled out.

It joins no group and reads every partition. Give it a store or --group of its own, or it
moves another consumer's positions.`,
		Example: "  offsetstore --store ./tail consume --bootstrap-server localhost:9092 --topic orders --exit-at-end",
		Args:    cobra.NoArgs,
	}
	topics := cmd.Flags().StringArray("topic", nil, "the `TOPIC` to read; may be repeated")
	exitAtEnd := cmd.Flags().Bool("exit-at-end", false, "stop when caught up with what the log held at the start")
	var limit decimal
	cmd.Flags().Var(&limit, "max-messages", "stop after this many records; 0 means no limit")
	onMissing := addChoice(cmd, "on-missing", "earliest", "where to start with nothing stored", "earliest", "latest", "fail")
	onOutOfRange := addChoice(cmd, "on-out-of-range", "fail", "where to start when the stored offset is not in the log", "earliest", "latest", "fail")

	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		s, b, err := a.prepareConsume(ctx, *topics, limit)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(ctx)
		stop := func() { cancel(errEnough) }
		defer stop()
		cfg := franzstore.Config{Topics: *topics, Client: b.opts, StopAtEnd: *exitAtEnd, Checkpoint: checkpoint.Config{
			Interval: 200 * time.Millisecond, OnMissing: policies[onMissing.value], OnOutOfRange: policies[onOutOfRange.value],
			Logger: slog.New(slog.NewTextHandler(a.err, nil)),
		}}
		var line []byte
		err = franzstore.Consume(ctx, s.Store, cfg, func(ctx context.Context, r *kgo.Record) error {
			if line = append(append(line[:0], r.Value...), '\n'); a.out.terminal {
				line = []byte(printable(string(line)))
			}
			// Unbuffered: returning nil says that the record has left this process.
			if _, err := a.out.Write(line); errors.Is(err, syscall.EPIPE) {
				stop() // the reader has had enough, which is no failure
				return ctx.Err()
			} else if err != nil {
				return err
			}
			if limit--; limit == 0 {
				stop()
			}
			return nil
		})
		if err != nil && err != errEnough { //nolint:errorlint // a failed last commit is joined to it
			return errors.New(flagNames.Replace(err.Error()))
		}
		return nil
	})
	return cmd
}

// prepareConsume checks all that it can before a store is created.
func (a *app) prepareConsume(ctx context.Context, topics []string, limit decimal) (s store, b *broker, err error) {
	switch {
	case len(topics) == 0:
		return s, nil, usagef("say what to read, with --topic")
	case limit < 0:
		return s, nil, usagef("--max-messages is negative")
	}
	for _, topic := range topics {
		if err := checkTopic(topic); err != nil {
			return s, nil, usagef("topic %q: %w", topic, err)
		}
	}
	l, err := a.location()
	if err == nil {
		err = a.needBroker(l, "consume")
	}
	if err == nil {
		b, err = a.brokerFor(ctx, l)
	}
	if err != nil {
		return s, nil, err
	}
	existing, err := b.logs(ctx, topics)
	if err != nil {
		return s, nil, err
	}
	for _, topic := range topics {
		if existing.isGone(key{topic, 0}) {
			return s, nil, fmt.Errorf("topic %s does not exist in Kafka", topic)
		}
	}
	s, err = a.open(ctx, l, creating)
	return s, b, err
}

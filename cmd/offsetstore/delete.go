package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
)

func (a *app) deleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete --topic TOPIC[:P,...]",
		Short: "Remove positions, at once",
		Long: `Remove positions, at once, and show what they were. A consumer then starts those partitions
as if for the first time.`,
		Example: "  offsetstore --store ./offsets delete --topic orders:0,1",
		Args:    cobra.NoArgs,
	}
	in := addScope(cmd, "remove these")
	dryRun := cmd.Flags().Bool("dry-run", false, "only show what would be removed")
	execute := acceptExecute(cmd)
	cmd.MarkFlagsMutuallyExclusive("execute", "dry-run")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if len(in) == 0 {
			return usagef("say what to remove, with --topic")
		}
		*execute = *execute && !*dryRun
		s, err := a.openStore(ctx, changingIf(*execute))
		if err != nil {
			return err
		}
		stored, err := a.read(ctx, s, in)
		if err != nil {
			return err
		}
		return a.remove(ctx, s, stored, stored.keys(), *execute, "Run it without that flag")
	})
	return cmd
}

// acceptExecute lets a command that acts at once be given --execute out of habit.
func acceptExecute(cmd *cobra.Command) (execute *bool) {
	execute = cmd.Flags().Bool("execute", true, "")
	_ = cmd.Flags().MarkHidden("execute")
	return execute
}

func (a *app) pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove the positions whose topic or partition is gone",
		Long: `Positions never expire by themselves. prune shows those whose topic or partition the broker
does not have, and removes them with --execute. Check that it is the right cluster.`,
		Example: "  offsetstore --store ./offsets prune --bootstrap-server localhost:9092 --execute",
		Args:    cobra.NoArgs,
	}
	in, execute := addScope(cmd, "look only at these"), addExecute(cmd)
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		s, b, err := a.openWithBroker(ctx, "prune", changingIf(*execute))
		if err != nil {
			return err
		}
		stored, err := a.read(ctx, s, in)
		if err != nil {
			return err
		}
		gone, err := a.findGone(ctx, b, stored.keys())
		if err != nil {
			return err
		}
		return a.remove(ctx, s, stored, gone, *execute, "Add --execute")
	})
	return cmd
}

// findGone looks twice, since a broker that is starting up knows no topic.
func (a *app) findGone(ctx context.Context, b *broker, keys []key) ([]key, error) {
	for look := 0; look < 2 && len(keys) > 0; look++ {
		time.Sleep(time.Duration(look) * time.Second)
		existing, err := b.logs(ctx, topicsOf(keys))
		if err != nil {
			return nil, err
		}
		var doubts []string
		for _, k := range keys {
			if err := existing.trouble(k); err != nil {
				doubts = append(doubts, fmt.Sprintf("%s is left as it is: %v", k, err))
			}
		}
		a.warnOfEach(doubts)
		keys = slices.DeleteFunc(keys, func(k key) bool { return !existing.isGone(k) })
	}
	return keys, nil
}

func (a *app) openWithBroker(ctx context.Context, job string, mode access) (s store, b *broker, err error) {
	l, err := a.location()
	if err == nil {
		err = a.needBroker(l, job)
	}
	if err == nil {
		s, err = a.open(ctx, l, mode)
	}
	if err == nil {
		b, err = a.brokerFor(ctx, l)
	}
	return s, b, err
}

// remove shows what it has removed, also when it then fails.
func (a *app) remove(ctx context.Context, s store, stored contents, keys []key, execute bool, howToExecute string) (err error) {
	done := len(keys)
	if execute && len(keys) > 0 {
		to := targets{}
		for _, k := range keys {
			to[k] = nil
		}
		err = a.change(ctx, s, to, func() (err error) {
			done, err = a.deleteAll(ctx, s, keys)
			return err
		})
	}
	table := [][]string{{"TOPIC", "PARTITION", "OFFSET"}}
	for _, k := range keys[:done] {
		table = append(table, []string{k.topic, strconv.Itoa(int(k.partition)), stored.offset(k)})
	}
	a.err.clearProgress()
	count := plural(len(table)-1, "position")
	switch {
	case len(keys) == 0:
		a.say("There is nothing to remove in %s.", s.location)
		return nil
	case len(table) == 1:
		return err
	case execute:
		defer a.say("Removed %s from %s.", count, s.location)
	default:
		defer a.say("Dry run: nothing was changed. %s to remove %s from %s.", howToExecute, count, s.location)
	}
	return errors.Join(err, writeTable(a.out, table))
}

// deleteAll returns how many it has removed.
func (a *app) deleteAll(ctx context.Context, s store, keys []key) (int, error) {
	for i, k := range keys {
		if i%100 == 0 {
			a.err.progress("Removing", i, len(keys))
		}
		ctx, cancel := a.bounded(ctx, s, 1)
		err := s.Delete(ctx, k.topic, k.partition)
		if cancel(); err != nil {
			return i, err
		}
	}
	return len(keys), nil
}

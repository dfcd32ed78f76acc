package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --max-lag N",
		Short: "Fail if the consumer lags or cannot resume, for cron and probes",
		Long: `Print the rows of describe --missing. Exit 1, and say why on stderr, if a lag is over N, a status
is not ok, or nothing is stored. Name with --topic the topics that must be there: one that
has no position at all is not known otherwise.`,
		Example: "  offsetstore --store ./offsets check --bootstrap-server localhost:9092 --max-lag 1000 >/dev/null",
		Args:    cobra.NoArgs,
	}
	d := a.newDescriber(cmd)
	var maxLag decimal
	cmd.Flags().Var(&maxLag, "max-lag", "the most unread offsets that a partition may have (default: any number)")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		if maxLag < 0 {
			return usagef("--max-lag is negative")
		}
		d.missing = true
		if err := d.prepare(ctx, "check"); err != nil {
			return err
		}
		rows, err := d.rows(ctx)
		if err != nil {
			return err
		}
		faults := d.unmatched(rows)
		for _, r := range rows {
			switch {
			case r.warning != nil:
				faults = append(faults, fmt.Sprintf("%s: %s: %v", r.name(), *r.Status, r.warning))
			case *r.Status == statusMissing:
				faults = append(faults, fmt.Sprintf("%s: missing: nothing is stored, and the log holds %s offsets", r.name(), orDash(r.Lag)))
			case *r.Status != statusOK:
				faults = append(faults, fmt.Sprintf("%s: %s, at offset %s", r.name(), *r.Status, orDash(r.Offset)))
			case cmd.Flag("max-lag").Changed && *r.Lag > int64(maxLag):
				faults = append(faults, fmt.Sprintf("%s: lag %d is over %d", r.name(), *r.Lag, maxLag))
			}
		}
		if err = d.write(a.out, rows); len(faults) > 0 {
			return errors.New("the check has failed:\n  " + strings.Join(firstFew(faults), "\n  "))
		}
		return err
	})
	return cmd
}

// unmatched names what was asked for and has no position, which is often a typo.
func (d *describer) unmatched(rows []row) (faults []string) {
	if !slices.ContainsFunc(rows, func(r row) bool { return *r.Status != statusMissing }) {
		faults = append(faults, fmt.Sprintf("nothing is stored in %s", d.where))
	}
	shown := map[key]bool{}
	for _, r := range rows {
		shown[key{r.Topic, r.Partition}], shown[key{r.Topic, wholeTopic}] = true, true
	}
	for _, topic := range slices.Sorted(maps.Keys(d.scope)) {
		if !shown[key{topic, wholeTopic}] {
			faults = append(faults, fmt.Sprintf("--topic %s matches no position", topic))
			continue
		}
		for _, partition := range d.scope[topic] {
			if k := (key{topic, partition}); !shown[k] {
				faults = append(faults, fmt.Sprintf("--topic %s matches no position", k))
			}
		}
	}
	return faults
}

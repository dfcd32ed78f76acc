package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/report"
)

const kafkaColumnsFlag = "kafka-columns"

func describeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe",
		Short: "Show the positions and, with a broker, their lag",
		Long: `Show the positions. With a broker, also each log's start and end, the lag, and a status:
  ok            the consumer can resume here
  out-of-range  the offset is below the log's start or past its end, or the log was cut below it
  recreated     the offset belongs to an earlier topic of this name
  gone          the topic or partition does not exist
  corrupt       the position cannot be read
  unavailable   Kafka does not answer for the partition
  missing       nothing is stored; shown with --missing
Lag counts only offsets that are still in the log.`,
		Example: `  offsetstore --store ./offsets describe
  offsetstore --store ./offsets describe --bootstrap-server localhost:9092 --watch
  offsetstore --store postgres://db/app --group billing describe --format json`,
		Args: cobra.NoArgs,
	}
	d, flags := &report.Describer{Scope: cli.AddScope(cmd, "only these")}, cmd.Flags()
	format, allGroups := cli.AddFormat(cmd, "table", "json", "csv"), cli.AddAllGroups(cmd)
	watch := flags.Bool("watch", false, "keep showing them, with lag bars, the rate and the time to catch up")
	interval := flags.Duration("interval", 2*time.Second, "the time between updates of --watch")
	flags.BoolVar(&d.Missing, "missing", false, "also the partitions with nothing stored, of the topics that are stored or named")
	flags.BoolVar(&d.Age, "age", false, "add how old each partition's oldest unread record is")
	flags.BoolVar(&d.Verbose, "verbose", false, "add the leader epoch and the records finished ahead to the table, or each member's partitions")
	members := flags.Bool("members", false, "show the group's members in Kafka, and no positions")
	state := flags.Bool("state", false, "show the group's state in Kafka, and no positions")
	flags.BoolVar(&d.KafkaColumns, kafkaColumnsFlag, false, "")
	flags.Bool("offsets", false, "") // Kafka's name for what is the default there too
	_, _ = flags.MarkHidden(kafkaColumnsFlag), flags.MarkHidden("offsets")
	for _, other := range []string{"offsets", "watch", "missing", "age", "format", "topic"} {
		cmd.MarkFlagsMutuallyExclusive("members", "state", other)
	}
	cmd.MarkFlagsMutuallyExclusive("all-groups", "watch")

	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		d.Format, d.AllGroups = *format, *allGroups
		var needsBroker string
		switch {
		case *interval <= 0:
			return cli.Usagef("--interval must be more than 0")
		case *members || *state:
			return d.DescribeGroups(ctx, &a.Opener, *members)
		case d.Missing:
			needsBroker = "--missing"
		case d.Age:
			needsBroker = "--age"
		}
		if err := d.Open(ctx, &a.Opener, needsBroker); err != nil {
			return err
		}
		if *watch {
			return d.Describe(ctx, *interval)
		}
		return d.Describe(ctx, 0)
	})
	return cmd
}

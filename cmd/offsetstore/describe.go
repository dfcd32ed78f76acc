package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
)

const kafkaColumnsFlag = "kafka-columns"

// row is one line of describe. The JSON names are a promise to scripts.
type row struct {
	Group     string  `json:"group,omitempty"` // with --all-groups
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Offset    *int64  `json:"offset"`
	LogStart  *int64  `json:"log_start"`
	LogEnd    *int64  `json:"log_end"`
	Lag       *int64  `json:"lag"`
	Status    *string `json:"status"`

	stored  offsetstore.Position
	warning error
}

func (r row) name() string {
	if r.Group != "" {
		return fmt.Sprintf("%s of group %q", key{r.Topic, r.Partition}, r.Group)
	}
	return key{r.Topic, r.Partition}.String()
}

func (r row) isMissing() bool { return r.Status != nil && *r.Status == statusMissing }

// describer makes and shows the rows.
type describer struct {
	*app
	scope                          scope
	format                         *choice
	allGroups                      *bool
	missing, verbose, kafkaColumns bool

	sources []store
	where   string // names the sources
	broker  *broker
	hidden  []row // the missing partitions that the last call of rows has left out
}

func (a *app) newDescriber(cmd *cobra.Command) *describer {
	return &describer{app: a, scope: addScope(cmd, "only these"), format: addFormat(cmd), allGroups: addAllGroups(cmd)}
}

func (a *app) describeCommand() *cobra.Command {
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
	d, flags := a.newDescriber(cmd), cmd.Flags()
	watch := flags.Bool("watch", false, "keep showing them, with lag bars, the rate and the time to catch up")
	interval := flags.Duration("interval", 2*time.Second, "the time between updates of --watch")
	flags.BoolVar(&d.missing, "missing", false, "also the partitions with nothing stored, of the topics that are stored or named")
	flags.BoolVar(&d.verbose, "verbose", false, "add the leader epoch to the table, or each member's partitions")
	members := flags.Bool("members", false, "show the group's members in Kafka, and no positions")
	state := flags.Bool("state", false, "show the group's state in Kafka, and no positions")
	flags.BoolVar(&d.kafkaColumns, kafkaColumnsFlag, false, "")
	flags.Bool("offsets", false, "") // Kafka's name for what is the default there too
	_, _ = flags.MarkHidden(kafkaColumnsFlag), flags.MarkHidden("offsets")
	for _, other := range []string{"offsets", "watch", "missing", "format", "topic"} {
		cmd.MarkFlagsMutuallyExclusive("members", "state", other)
	}
	cmd.MarkFlagsMutuallyExclusive("all-groups", "watch")

	cmd.RunE = a.action(func(ctx context.Context, _ []string) error {
		switch {
		case *interval <= 0:
			return usagef("--interval must be more than 0")
		case *members || *state:
			return d.describeGroups(ctx, *members)
		}
		if err := d.prepare(ctx, "--missing"); err != nil {
			return err
		}
		rows, err := d.rows(ctx)
		if err != nil {
			return err
		}
		d.warnOf(rows)
		if *watch {
			return d.watch(ctx, rows, *interval)
		}
		if len(rows) == 0 && len(d.scope) > 0 {
			a.say("No position in %s matches --topic.", d.where)
		} else if len(rows) == 0 {
			a.say("No positions are stored in %s.", d.where)
		}
		return d.write(a.out, rows)
	})
	return cmd
}

func (d *describer) describeGroups(ctx context.Context, members bool) error {
	locations, err := d.locations(ctx, *d.allGroups)
	if err != nil {
		return err
	}
	groups, err := d.askGroups(ctx, locations, map[bool]string{true: "--members", false: "--state"}[members])
	if err != nil {
		return err
	}
	for _, g := range groups {
		if g.state == stateDead && !*d.allGroups {
			return fmt.Errorf("there is no group %q in Kafka; a consumer that joins no group has no members or state", g.name)
		}
		if members && len(g.members) == 0 {
			d.say("Group %q has no members.", g.name)
		}
	}
	if members {
		return writeTable(d.out, membersTable(groups, d.verbose))
	}
	return writeTable(d.out, stateTable(groups))
}

// prepare opens the stores and the broker. job is what wants the missing partitions.
func (d *describer) prepare(ctx context.Context, job string) error {
	locations, err := d.locations(ctx, *d.allGroups)
	if err != nil {
		return err
	}
	d.where = "any group"
	for _, l := range locations {
		if err := d.needBroker(l, job); err != nil && d.missing {
			return err
		}
		s, err := d.open(ctx, l, reading)
		if err != nil {
			return err
		}
		if d.broker, err = d.brokerFor(ctx, l); err != nil {
			return err
		}
		d.sources = append(d.sources, s)
		if !*d.allGroups {
			d.where = l.String()
		}
	}
	return nil
}

func (d *describer) warnOf(rows []row) {
	for _, r := range rows {
		if r.warning != nil {
			d.say("warning: %v", r.warning)
		}
	}
	if len(d.hidden) > 0 {
		d.say("Nothing is stored for %s, such as %s; --missing shows them.", plural(len(d.hidden), "partition"), d.hidden[0].name())
	}
}

func (d *describer) rows(ctx context.Context) ([]row, error) {
	rows := []row{}
	d.hidden = nil
	for _, s := range d.sources {
		all, err := d.rowsOf(ctx, s)
		if err != nil {
			return nil, err
		}
		for _, r := range all {
			if *d.allGroups {
				r.Group = s.group
			}
			if r.isMissing() && !d.missing {
				d.hidden = append(d.hidden, r)
			} else {
				rows = append(rows, r)
			}
		}
	}
	return rows, nil
}

func (d *describer) rowsOf(ctx context.Context, s store) ([]row, error) {
	// The store first: bounds taken earlier make a good offset look past the end.
	stored, err := d.read(ctx, s, d.scope)
	if err != nil {
		return nil, err
	}
	keys := stored.keys()
	var known logs
	if d.broker != nil {
		topics := topicsOf(keys)
		if !*d.allGroups { // or each group would miss the other groups' topics
			topics = slices.AppendSeq(topics, maps.Keys(d.scope))
		}
		if known, err = d.broker.logs(ctx, topics, stored.positions); err != nil {
			return nil, err
		}
		for k := range known {
			if k.partition = max(k.partition, 0); d.scope.has(k) && (d.missing || known.trouble(k) == nil) {
				keys = append(keys, k)
			}
		}
		slices.SortFunc(keys, compareKeys)
	}
	var rows []row
	for _, k := range slices.Compact(keys) {
		rows = append(rows, newRow(k, s, stored, known))
	}
	return rows, nil
}

// newRow takes nil logs if there is no broker.
func newRow(k key, s store, stored contents, known logs) row {
	p, found := stored.positions[k]
	r := row{Topic: k.topic, Partition: k.partition, stored: p, warning: known.trouble(k)}
	log, exists := known[k]
	if exists && r.warning == nil {
		r.LogStart, r.LogEnd = &log.start, &log.end
	}
	if found {
		r.Offset = &p.Offset
	}
	switch damage := stored.damaged[k]; {
	case damage != nil && (s.kind != kafkaKind || errors.Is(damage, offsetstore.ErrCorrupt)):
		r.Status, r.warning = new(statusCorrupt), damage
	case damage != nil:
		r.Status, r.warning = new(statusUnavailable), damage
	case known == nil:
	case r.warning != nil:
		r.Status = new(statusUnavailable)
	case !found:
		r.Status, r.Lag = new(statusMissing), new(log.end-log.start)
	case !exists:
		r.Status = new(statusGone)
	case known.status(p) == statusRecreated:
		r.Status, r.Lag = new(statusRecreated), new(log.end-log.start) // nothing of this topic has been read
	default:
		next := p.Offset
		if at, isCut := known.cut(p); isCut {
			next = at
			r.warning = fmt.Errorf("%s: the log was cut at offset %d, below the stored offset %d; reset --topic %s --to-current resumes at the cut", k, at, p.Offset, k)
		}
		r.Status, r.Lag = new(known.status(p)), new(max(0, log.end-max(next, log.start)))
	}
	return r
}

func (d *describer) write(w io.Writer, rows []row) error {
	switch d.format.value {
	case "json":
		return writeJSON(w, rows)
	case "csv":
		table := withoutColumns(d.allColumns(rows), "LEADER-EPOCH", "METADATA")
		if !*d.allGroups {
			table = withoutColumns(table, "GROUP")
		}
		return writeCSV(w, table)
	}
	return d.writeTable(w, d.table(rows))
}

func (d *describer) allColumns(rows []row) [][]string {
	table := [][]string{{"GROUP", "TOPIC", "PARTITION", "LEADER-EPOCH", "OFFSET", "LOG-START", "LOG-END", "LAG", "STATUS", "METADATA"}}
	for _, r := range rows {
		status, epoch := "-", "-"
		if r.Status != nil {
			status = *r.Status
		}
		if r.stored.Epoch != (offsetstore.Epoch{}) {
			epoch = strconv.Itoa(int(r.stored.Epoch.Number))
		}
		table = append(table, []string{
			cell(r.Group + d.group), r.Topic, strconv.Itoa(int(r.Partition)), epoch,
			orDash(r.Offset), orDash(r.LogStart), orDash(r.LogEnd), orDash(r.Lag), status, showMetadata(r.stored.Metadata),
		})
	}
	return table
}

// table has only the columns that can hold something.
func (d *describer) table(rows []row) [][]string {
	alone := d.broker == nil && !d.kafkaColumns
	table := d.allColumns(rows)
	if d.kafkaColumns {
		table[0][slices.Index(table[0], "OFFSET")], table[0][slices.Index(table[0], "LOG-END")] = "CURRENT-OFFSET", "LOG-END-OFFSET"
	}
	for name, unwanted := range map[string]bool{
		"GROUP":        !d.kafkaColumns && !*d.allGroups,
		"LEADER-EPOCH": !d.verbose,
		"LOG-START":    alone || d.kafkaColumns,
		"LOG-END":      alone,
		"LAG":          alone,
		"STATUS":       alone && !slices.ContainsFunc(rows, func(r row) bool { return r.Offset == nil }),
		"METADATA":     d.kafkaColumns || !slices.ContainsFunc(rows, func(r row) bool { return r.stored.Metadata != "" }),
	} {
		if unwanted {
			table = withoutColumns(table, name)
		}
	}
	return table
}

func showMetadata(text string) string {
	const most = 48
	switch {
	case text == "":
		return "-"
	case utf8.RuneCountInString(text) > most:
		return fmt.Sprintf("%.*q...", most, text)
	}
	return strconv.Quote(text)
}

// writeTable paints every cell of the status column, so that their codes are equally long.
func (d *describer) writeTable(w io.Writer, table [][]string) error {
	colours := map[string]string{"STATUS": plain, "-": plain, statusOK: green, statusGone: yellow, statusMissing: yellow}
	if column := slices.Index(table[0], "STATUS"); column >= 0 {
		for _, row := range table {
			row[column] = d.out.paint(cmp.Or(colours[row[column]], red), row[column])
		}
	}
	return writeTable(w, table)
}

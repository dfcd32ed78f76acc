package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

const kafkaColumnsFlag = "kafka-columns"

// row is one line of describe. The JSON names are a promise to scripts.
type row struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Offset    *int64  `json:"offset"`
	LogStart  *int64  `json:"log_start"`
	LogEnd    *int64  `json:"log_end"`
	Lag       *int64  `json:"lag"`
	Status    *string `json:"status"`

	metadata string
	warning  error
}

// describer makes and shows the rows.
type describer struct {
	*app
	source       store
	broker       *broker
	scope        scope
	format       *choice
	kafkaColumns bool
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
Lag counts only offsets that are still in the log.`,
		Example: `  offsetstore --store ./offsets describe
  offsetstore --store ./offsets describe --bootstrap-server localhost:9092 --watch
  offsetstore --store postgres://db/app --group billing describe --format json`,
		Args: cobra.NoArgs,
	}
	d := &describer{app: a, scope: addScope(cmd, "show only these"), format: addChoice(cmd, "format", "table", "the form of the output", "table", "json", "csv")}
	watch := cmd.Flags().Bool("watch", false, "keep showing them, with lag bars, the rate and the time to catch up")
	interval := cmd.Flags().Duration("interval", 2*time.Second, "the time between updates of --watch")
	cmd.Flags().BoolVar(&d.kafkaColumns, kafkaColumnsFlag, false, "")
	cmd.Flags().Bool("offsets", false, "") // Kafka's name for what is the default there too
	_, _ = cmd.Flags().MarkHidden(kafkaColumnsFlag), cmd.Flags().MarkHidden("offsets")

	cmd.RunE = a.action(func(ctx context.Context, _ []string) (err error) {
		if *interval <= 0 {
			return usagef("--interval must be more than 0")
		}
		if d.source, err = a.openStore(ctx, reading); err != nil {
			return err
		}
		if d.broker, err = a.brokerFor(ctx, d.source.location); err != nil {
			return err
		}
		rows, err := d.rows(ctx)
		if err != nil {
			return err
		}
		for _, r := range rows {
			if r.warning != nil {
				a.say("warning: %v", r.warning)
			}
		}
		if *watch {
			return d.watch(ctx, rows, *interval)
		}
		if len(rows) == 0 && len(d.scope) > 0 {
			a.say("No position in %s matches --topic.", d.source.location)
		} else if len(rows) == 0 {
			a.say("No positions are stored in %s.", d.source.location)
		}
		return d.write(a.out, rows)
	})
	return cmd
}

func (d *describer) rows(ctx context.Context) ([]row, error) {
	// The store first: bounds taken earlier make a good offset look past the end.
	stored, err := d.read(ctx, d.source, d.scope)
	if err != nil {
		return nil, err
	}
	keys := stored.keys()
	var known logs
	if d.broker != nil {
		if known, err = d.broker.logs(ctx, topicsOf(keys)); err != nil {
			return nil, err
		}
		if err := d.broker.findCuts(ctx, known, stored.positions); err != nil {
			return nil, err
		}
	}
	rows := make([]row, len(keys))
	for i, k := range keys {
		r := &rows[i]
		r.Topic, r.Partition = k.topic, k.partition
		log, exists := known[k]
		if exists {
			r.LogStart, r.LogEnd = &log.start, &log.end
		}
		if err := stored.damaged[k]; err != nil {
			r.Status, r.warning = new(statusCorrupt), err
			continue
		}
		p := stored.positions[k]
		if r.Offset, r.metadata = &p.Offset, p.Metadata; d.broker == nil {
			continue
		}
		switch r.Status = new(known.status(p)); *r.Status {
		case statusGone:
		case statusRecreated:
			r.Lag = new(log.end - log.start) // nothing of this topic has been read
		default:
			next := p.Offset
			if at, isCut := known.cut(p); isCut {
				next = at
				r.warning = fmt.Errorf("%s: the log was cut at offset %d, below the stored offset %d; reset --topic %s:%d --to-current resumes at the cut",
					k, at, p.Offset, k.topic, k.partition)
			}
			r.Lag = new(max(0, log.end-max(next, log.start)))
		}
	}
	return rows, nil
}

func (d *describer) write(w io.Writer, rows []row) error {
	switch d.format.value {
	case "json":
		enc := json.NewEncoder(w)
		enc.SetIndent("", "  ")
		return enc.Encode(rows)
	case "csv":
		records := [][]string{{"topic", "partition", "offset", "log_start", "log_end", "lag", "status"}}
		for _, r := range rows {
			cells := r.cells()
			for i := 2; i < len(cells); i++ {
				cells[i] = strings.TrimPrefix(cells[i], "-")
			}
			if strings.HasPrefix(r.Topic, "-") {
				cells[0] = "'" + r.Topic // a spreadsheet would take it for a formula
			}
			records = append(records, cells)
		}
		return csv.NewWriter(w).WriteAll(records)
	}
	return d.writeTable(w, d.table(rows))
}

func (r row) cells() []string {
	status := "-"
	if r.Status != nil {
		status = *r.Status
	}
	return []string{r.Topic, strconv.Itoa(int(r.Partition)), orDash(r.Offset), orDash(r.LogStart), orDash(r.LogEnd), orDash(r.Lag), status}
}

// table has only the columns that can hold something.
func (d *describer) table(rows []row) [][]string {
	damaged := slices.ContainsFunc(rows, func(r row) bool { return r.Offset == nil })
	annotated := !d.kafkaColumns && slices.ContainsFunc(rows, func(r row) bool { return r.metadata != "" })
	pick := func(group string, c []string, metadata string) []string {
		switch {
		case d.kafkaColumns:
			c = []string{group, c[0], c[1], c[2], c[4], c[5], c[6]}
		case d.broker == nil && damaged:
			c = append(c[:3], c[6])
		case d.broker == nil:
			c = c[:3]
		}
		if annotated {
			c = append(c, metadata)
		}
		return c
	}
	header := []string{"TOPIC", "PARTITION", "OFFSET", "LOG-START", "LOG-END", "LAG", "STATUS"}
	if d.kafkaColumns {
		header[2], header[4] = "CURRENT-OFFSET", "LOG-END-OFFSET"
	}
	table := [][]string{pick("GROUP", header, "METADATA")}
	for _, r := range rows {
		table = append(table, pick(printable(cmp.Or(d.group, "-")), r.cells(), showMetadata(r.metadata)))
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

func (d *describer) writeTable(w io.Writer, table [][]string) error {
	colours := map[string]string{statusOK: green, statusGone: yellow, statusOutOfRange: red, statusRecreated: red, statusCorrupt: red}
	return writeTable(w, table, func(column int, cell string) string {
		if table[0][column] != "STATUS" {
			return cell
		}
		return d.out.paint(colours[cell], cell)
	})
}

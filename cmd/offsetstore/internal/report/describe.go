package report

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
)

// Describe shows the rows once or, with an interval, until ctx ends.
func (d *Describer) Describe(ctx context.Context, interval time.Duration) error {
	rows, err := d.rows(ctx)
	if err != nil {
		return err
	}
	for _, r := range rows {
		if r.warning != nil {
			d.console.Say("warning: %v", r.warning)
		}
	}
	if len(d.hidden) > 0 {
		d.console.Say("Nothing is stored for %s, such as %s; --missing shows them.", output.Plural(len(d.hidden), "partition"), d.hidden[0].name())
	}
	switch {
	case interval > 0:
		return d.watch(ctx, rows, interval)
	case len(rows) == 0 && len(d.Scope) > 0:
		d.console.Say("No position in %s matches --topic.", d.where)
	case len(rows) == 0:
		d.console.Say("No positions are stored in %s.", d.where)
	}
	return d.write(rows)
}

func (d *Describer) write(rows []Row) error {
	switch d.Format {
	case "json":
		return output.WriteJSON(d.console.Out, slices.Values(rows))
	case "csv":
		table := d.allColumns(rows).Without("LEADER-EPOCH", "FINISHED-AHEAD", "AGE", "METADATA")
		if !d.AllGroups {
			table.Without("GROUP")
		}
		if !d.Age {
			table.Without("AGE-SECONDS")
		}
		return table.WriteCSV(d.console.Out)
	}
	return d.paint(d.table(rows)).Write(d.console.Out)
}

func (d *Describer) allColumns(rows []Row) output.Table {
	table := output.NewTable("GROUP", "TOPIC", "PARTITION", "LEADER-EPOCH", "OFFSET", "FINISHED-AHEAD", "LOG-START", "LOG-END", "LAG", "AGE", "STATUS", "AGE-SECONDS", "METADATA")
	for _, r := range rows {
		var epoch, age, status, seconds string
		if r.stored.Epoch != (offsetstore.Epoch{}) {
			epoch = strconv.Itoa(int(r.stored.Epoch.Number))
		}
		if r.age != nil && r.Seconds != nil {
			age, seconds = r.age.duration().String(), output.Number(r.Seconds)
		}
		if r.Status != nil {
			status = *r.Status
		}
		table.Add(cmp.Or(r.Group, d.sources[0].Group), r.Topic, r.key().Number(), epoch, output.Number(r.Offset), output.Number(r.finishedAhead()),
			output.Number(r.LogStart), output.Number(r.LogEnd), output.Number(r.Lag), age, status, seconds, output.Metadata(r.stored.Metadata))
	}
	return table
}

func (a age) duration() time.Duration { return time.Duration(*a.Seconds) * time.Second }

// table has only the columns that can hold something.
func (d *Describer) table(rows []Row) output.Table {
	alone := d.broker == nil && !d.KafkaColumns
	table := d.allColumns(rows).Without("AGE-SECONDS")
	if d.KafkaColumns {
		table[0][slices.Index(table[0], "OFFSET")], table[0][slices.Index(table[0], "LOG-END")] = "CURRENT-OFFSET", "LOG-END-OFFSET"
	}
	for name, unwanted := range map[string]bool{
		"GROUP":          !d.KafkaColumns && !d.AllGroups,
		"LEADER-EPOCH":   !d.Verbose,
		"FINISHED-AHEAD": !d.Verbose || !slices.ContainsFunc(rows, func(r Row) bool { return r.stored.Progress.Data != "" }),
		"LOG-START":      alone || d.KafkaColumns,
		"LOG-END":        alone,
		"LAG":            alone,
		"AGE":            !d.Age,
		"STATUS":         alone && !slices.ContainsFunc(rows, func(r Row) bool { return r.Status != nil }),
		"METADATA":       d.KafkaColumns || !slices.ContainsFunc(rows, func(r Row) bool { return r.stored.Metadata != "" }),
	} {
		if unwanted {
			table.Without(name)
		}
	}
	return table
}

// paint colours every cell of the status column, so that their codes are equally long.
func (d *Describer) paint(table output.Table) output.Table {
	colours := map[string]string{"STATUS": output.Plain, "-": output.Plain, cluster.OK: output.Green, cluster.Gone: output.Yellow, missing: output.Yellow}
	if column := slices.Index(table[0], "STATUS"); column >= 0 {
		for _, row := range table {
			row[column] = d.console.Out.Paint(cmp.Or(colours[row[column]], output.Red), row[column])
		}
	}
	return table
}

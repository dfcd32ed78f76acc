package report

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// rateWindow evens out a consumer's commits, which come in steps.
const rateWindow = 30 * time.Second

type sample struct {
	at   time.Time
	rows map[part.Key]Row
}

// watch shows rows, and then newer ones until ctx ends. A later failure is shown
// and does not end it, since an outage is when people watch.
func (d *Describer) watch(ctx context.Context, rows []Row, interval time.Duration) error {
	var samples []sample
	var failure error
	for {
		if failure == nil {
			now := sample{time.Now(), make(map[part.Key]Row, len(rows))}
			for _, r := range rows {
				now.rows[r.key()] = r
			}
			for samples = append(samples, now); len(samples) > 2 && now.at.Sub(samples[0].at) > rateWindow; {
				samples = samples[1:]
			}
		}
		if err := d.frame(rows, samples, failure); err != nil {
			return err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
		var newer []Row
		if newer, failure = d.rows(ctx); ctx.Err() != nil {
			return nil
		} else if failure == nil {
			rows = newer
		}
	}
}

func (d *Describer) frame(rows []Row, samples []sample, failure error) error {
	redraw := d.console.Out.Lively && d.Format == "table"
	if failure != nil && !redraw {
		d.console.Say("warning: %v", failure)
		return nil
	}
	if d.Format != "table" {
		return d.write(rows)
	}

	first, last := samples[0], samples[len(samples)-1]
	var frame bytes.Buffer
	var worst, total int64
	for _, r := range rows {
		if r.Lag != nil {
			worst, total = max(worst, *r.Lag), total+*r.Lag
		}
	}
	title := fmt.Sprintf("%s  %s", last.at.Format(time.TimeOnly), d.where)
	if d.broker != nil {
		title += fmt.Sprintf("  total lag %d", total)
	}
	fmt.Fprintln(&frame, output.Line(title))
	if failure != nil {
		fmt.Fprintln(&frame, d.console.Out.Paint(output.Red, "not updated: "+d.console.Safe(failure.Error())))
	}

	table := d.table(rows)
	if table[0] = append(table[0], "RATE"); d.broker != nil {
		table[0] = append(table[0], "CATCH-UP", "BACKLOG")
	}
	for i, r := range rows {
		rate, catchUp := pace(first.rows[r.key()], r, last.at.Sub(first.at))
		if table[i+1] = append(table[i+1], rate); d.broker == nil {
			continue
		}
		backlog := "-"
		if r.Lag != nil {
			backlog = output.Bar(*r.Lag, worst)
		}
		table[i+1] = append(table[i+1], catchUp, backlog)
	}
	// The bars must fit 80 columns, and these columns hardly change.
	if err := d.paint(table.Without("LOG-START", "METADATA")).Write(&frame); err != nil {
		return err
	}
	if !redraw {
		_, err := fmt.Fprintln(d.console.Out, frame.String())
		return err
	}
	return d.console.Out.Redraw(frame.String())
}

// pace returns how fast the offset moves, and when the lag will be gone.
func pace(before, now Row, elapsed time.Duration) (rate, catchUp string) {
	rate, catchUp = "-", "-"
	if now.Lag != nil && *now.Lag == 0 {
		catchUp = "0s"
	}
	if elapsed <= 0 || before.Offset == nil || now.Offset == nil || *now.Offset < *before.Offset {
		return rate, catchUp
	}
	rate = fmt.Sprintf("%.1f/s", float64(*now.Offset-*before.Offset)/elapsed.Seconds())
	if before.Lag == nil || now.Lag == nil || *now.Lag == 0 {
		return rate, catchUp
	}
	gained := *before.Lag - *now.Lag
	seconds := elapsed.Seconds() * float64(*now.Lag) / float64(gained)
	if gained <= 0 || seconds > 365*24*3600 {
		return rate, "never"
	}
	return rate, (time.Duration(math.Ceil(seconds)) * time.Second).String()
}

package main

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"golang.org/x/term"
)

// rateWindow evens out a consumer's commits, which come in steps.
const rateWindow = 30 * time.Second

type sample struct {
	at   time.Time
	rows map[key]row
}

// watch shows rows, and then newer ones until ctx ends. A later failure is shown
// and does not end it, since an outage is when people watch.
func (d *describer) watch(ctx context.Context, rows []row, interval time.Duration) error {
	var history []sample
	var failure error
	for {
		if failure == nil {
			now := sample{time.Now(), make(map[key]row, len(rows))}
			for _, r := range rows {
				now.rows[key{r.Topic, r.Partition}] = r
			}
			for history = append(history, now); len(history) > 2 && now.at.Sub(history[0].at) > rateWindow; {
				history = history[1:]
			}
		}
		if err := d.frame(rows, history, failure); err != nil {
			return err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return nil
		}
		var newer []row
		if newer, failure = d.rows(ctx); ctx.Err() != nil {
			return nil
		} else if failure == nil {
			rows = newer
		}
	}
}

func (d *describer) frame(rows []row, history []sample, failure error) error {
	redraw := d.out.lively && d.format.value == "table"
	if failure != nil && !redraw {
		d.say("warning: %v", failure)
		return nil
	}
	if d.format.value != "table" {
		return d.write(d.out, rows)
	}

	first, last := history[0], history[len(history)-1]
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
	fmt.Fprintln(&frame, printable(title))
	if failure != nil {
		fmt.Fprintln(&frame, d.out.paint(red, "not updated: "+printable(redact(failure.Error()))))
	}

	table := d.table(rows)
	if table[0] = append(table[0], "RATE"); d.broker != nil {
		table[0] = append(table[0], "CATCH-UP", "BACKLOG")
	}
	for i, r := range rows {
		rate, catchUp := pace(first.rows[key{r.Topic, r.Partition}], r, last.at.Sub(first.at))
		if table[i+1] = append(table[i+1], rate); d.broker == nil {
			continue
		}
		backlog := "-"
		if r.Lag != nil {
			backlog = bar(*r.Lag, worst)
		}
		table[i+1] = append(table[i+1], catchUp, backlog)
	}
	// The bars must fit 80 columns, and these columns hardly change.
	if err := d.writeTable(&frame, withoutColumns(table, "LOG-START", "METADATA")); err != nil {
		return err
	}
	if !redraw {
		_, err := fmt.Fprintln(d.out, frame.String())
		return err
	}

	lines := strings.Split(strings.TrimSuffix(frame.String(), "\n"), "\n")
	if _, height, err := term.GetSize(int(d.out.Fd())); err == nil && height > 4 && len(lines) >= height {
		lines = append(lines[:height-2], fmt.Sprintf("... and %d more; narrow them with --topic", len(lines)-height+2))
	}
	// Home, then each line over the old one without wrapping, so nothing flickers.
	_, err := fmt.Fprint(d.out, "\x1b[H\x1b[?7l\x1b[K", strings.Join(lines, "\n\x1b[K"), "\n\x1b[?7h\x1b[J")
	return err
}

// pace returns how fast the offset moves, and when the lag will be gone.
func pace(before, now row, elapsed time.Duration) (rate, catchUp string) {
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

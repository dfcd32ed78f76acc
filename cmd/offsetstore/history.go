package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
)

// historyRow is one line of history. The JSON names are a promise to scripts.
type historyRow struct {
	Time      string `json:"time"`
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    *int64 `json:"offset"`
	Why       string `json:"why"`
	TopicID   string `json:"topic_id,omitempty"`
	Epoch     *int32 `json:"epoch,omitempty"`
	Metadata  string `json:"metadata,omitempty"`
}

func (a *app) historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Show when each position was where, and why",
		Long: `Show when each position was where, oldest first, in UTC. A consumer notes that it has started,
is running or has stopped. A command notes the positions before and after its change.
Give a line's time to reset --as-of to go back to it.`,
		Example: "  offsetstore --store ./offsets history --topic orders:0 --since 2h",
		Args:    cobra.NoArgs,
	}
	in, format := addScope(cmd, "show only these"), addFormat(cmd)
	sinceText := cmd.Flags().String("since", "", "only from this `TIME` on, or from a duration ago")
	cmd.RunE = a.action(func(ctx context.Context, _ []string) (err error) {
		var since time.Time
		if *sinceText != "" {
			if since, err = parseMoment(*sinceText); err != nil {
				return err
			}
		}
		s, err := a.openWithHistory(ctx, reading)
		if err != nil {
			return err
		}
		var notes []history.Note
		err = a.readNotes(ctx, s, func(n history.Note) {
			if !shownAt(n).Before(since) && (n.Why == history.Lost || in.has(keyOf(n.Position))) {
				notes = append(notes, n)
			}
		})
		if err != nil {
			return err
		}
		return a.writeHistory(s, notes, format.value)
	})
	return cmd
}

func (a *app) writeHistory(s store, notes []history.Note, format string) error {
	// A consumer that stopped after someone else's write is shown at its own last one.
	slices.SortFunc(notes, history.Note.Compare)
	notes = slices.CompactFunc(notes, func(a, b history.Note) bool { return a.Compare(b) == 0 })
	previous := map[key]*history.Note{}
	for i, n := range notes {
		if before := previous[keyOf(n.Position)]; before != nil && before.Why == history.Stopped && n.At.Before(before.Until) {
			before.Until = before.At
		}
		previous[keyOf(n.Position)] = &notes[i]
	}
	slices.SortFunc(notes, func(a, b history.Note) int { return cmp.Or(shownAt(a).Compare(shownAt(b)), a.Compare(b)) })
	rows, table := []historyRow{}, [][]string{{"TIME", "TOPIC", "PARTITION", "OFFSET", "WHY"}}
	for _, n := range notes {
		if n.Why == history.Lost {
			a.say("warning: %s", describeLoss(n))
			continue
		}
		r := historyRow{Time: formatTime(shownAt(n)), Topic: n.Topic, Partition: n.Partition, Why: n.Why, TopicID: n.TopicID, Metadata: n.Metadata}
		if !n.Absent {
			r.Offset = new(n.Offset)
		}
		if n.Epoch != (offsetstore.Epoch{}) {
			r.Epoch = new(n.Epoch.Number)
		}
		rows, table = append(rows, r), append(table, []string{r.Time, r.Topic, strconv.Itoa(int(r.Partition)), orDash(r.Offset), printable(r.Why)})
	}
	if len(rows) == 0 {
		a.say("Nothing of that is in the history of %s. A consumer on a Checkpointer writes it, and so does this command; a bare Save does not.", s.location)
	}
	switch format {
	case "json":
		return writeJSON(a.out, rows)
	case "csv":
		return writeCSV(a.out, table)
	}
	return writeTable(a.out, table)
}

func shownAt(n history.Note) time.Time {
	if n.Until.After(n.At) {
		return n.Until
	}
	return n.At
}

// formatTime rounds up, so that reset --as-of with a time that was shown finds its note.
func formatTime(t time.Time) string {
	return t.Add(time.Millisecond - 1).UTC().Format("2006-01-02T15:04:05.000Z")
}

func describeLoss(n history.Note) string {
	return fmt.Sprintf("the history from %s to %s is damaged or was not written", formatTime(n.At.Add(-time.Millisecond)), formatTime(n.Until))
}

func (a *app) openWithHistory(ctx context.Context, mode access) (store, error) {
	l, err := a.location()
	if err == nil {
		err = needHistory(l)
	}
	if err != nil {
		return store{}, err
	}
	return a.open(ctx, l, mode)
}

func needHistory(l location) error {
	if l.kind == kafkaKind {
		return fmt.Errorf("there is no history of %s; each change there prints the commands that take it back", l)
	}
	return nil
}

func (a *app) readNotes(ctx context.Context, s store, visit func(history.Note)) error {
	ctx, cancel := a.bounded(ctx, s, 30_000)
	defer cancel()
	return history.Read(ctx, s.history(), visit)
}

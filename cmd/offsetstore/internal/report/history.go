package report

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/change"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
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

// History shows the notes in scope, from a time on.
func History(ctx context.Context, console *output.Console, s stores.Store, in part.Scope, since time.Time, format string) error {
	var notes []history.Note
	err := s.ReadNotes(ctx, func(n history.Note) {
		if !change.ShownAt(n).Before(since) && (n.Why == history.Lost || in.Has(part.Of(n.Position))) {
			notes = append(notes, n)
		}
	})
	if err != nil {
		return err
	}
	var rows []historyRow
	table := output.NewTable("TIME", "TOPIC", "PARTITION", "OFFSET", "WHY")
	for _, n := range asShown(notes) {
		if n.Why == history.Lost {
			console.Say("warning: %s", change.DescribeLoss(n))
			continue
		}
		r := historyRow{Time: output.Time(change.ShownAt(n)), Topic: n.Topic, Partition: n.Partition, Why: n.Why, TopicID: n.TopicID, Metadata: n.Metadata}
		if !n.Absent {
			r.Offset = new(n.Offset)
		}
		if n.Epoch != (offsetstore.Epoch{}) {
			r.Epoch = new(n.Epoch.Number)
		}
		rows = append(rows, r)
		table.Add(r.Time, r.Topic, part.Of(n.Position).Number(), output.Number(r.Offset), r.Why)
	}
	if len(rows) == 0 {
		console.Say("Nothing of that is in the history of %s. A consumer on a Checkpointer writes it, and so does this command; a bare Save does not.", s.Location)
	}
	switch format {
	case "json":
		return output.WriteJSON(console.Out, slices.Values(rows))
	case "csv":
		return table.WriteCSV(console.Out)
	}
	return console.Table(table)
}

// asShown orders notes. A consumer that stopped after someone else's write is shown at its own last one.
func asShown(notes []history.Note) []history.Note {
	notes = change.InOrder(notes)
	previous := map[part.Key]*history.Note{}
	for i, n := range notes {
		if before := previous[part.Of(n.Position)]; before != nil && before.Why == history.Stopped && n.At.Before(before.Until) {
			before.Until = before.At
		}
		previous[part.Of(n.Position)] = &notes[i]
	}
	slices.SortFunc(notes, func(a, b history.Note) int { return cmp.Or(change.ShownAt(a).Compare(change.ShownAt(b)), a.Compare(b)) })
	return notes
}

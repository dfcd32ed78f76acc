package history

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

const (
	day = 24 * time.Hour

	// How long each grain lasts, unless room runs out first.
	asNotedFor = 6 * time.Hour
	hourlyFor  = 7 * day
	dailyFor   = 90 * day

	// room is for the pages as noted, and again for the thinned ones.
	room = 12 << 20
)

// Thin drops the notes that age or the lack of room asks for. Call it after [Append].
// It may be cut short at any point.
func Thin(ctx context.Context, store offsetstore.HistoryStore) error {
	for {
		pages, err := listPages(ctx, store)
		if err != nil {
			return err
		}
		due, into := nextMerge(pages, time.Now())
		if len(due) == 0 {
			return nil
		}
		if err := merge(ctx, store, due, into); errors.Is(err, fs.ErrNotExist) {
			return nil // another writer is at it
		} else if err != nil {
			return err
		}
	}
}

// nextMerge returns the oldest pages that are due, and the grain that they get.
func nextMerge(pages []page, now time.Time) ([]page, grain) {
	noted, hours := only(pages, asNoted), only(pages, hourly)
	thinned := slices.DeleteFunc(pages, func(p page) bool { return p.grain == asNoted })
	if hour, end := firstPeriod(noted, time.Hour); len(hour) > 0 && (now.Sub(end) > asNotedFor || sizeOf(noted) > room) {
		return hour, hourly
	}
	crowded := sizeOf(thinned) > room
	if wholeDay, end := firstPeriod(hours, day); len(wholeDay) > 0 && (now.Sub(end) > hourlyFor || crowded && now.Sub(end) > day) {
		return wholeDay, daily
	}
	if len(thinned) > 1 && (now.Sub(thinned[1].to) > dailyFor || crowded) {
		return thinned[:2], newest
	}
	return nil, ""
}

func only(pages []page, g grain) []page {
	return slices.DeleteFunc(slices.Clone(pages), func(p page) bool { return p.grain != g })
}

// firstPeriod returns the pages that end in the same hour or day as the first.
func firstPeriod(pages []page, period time.Duration) (_ []page, end time.Time) {
	if len(pages) == 0 {
		return nil, end
	}
	end = pages[0].to.Truncate(period).Add(period)
	n, _ := slices.BinarySearchFunc(pages, end, func(p page, end time.Time) int { return p.to.Compare(end) })
	return pages[:n], end
}

func sizeOf(pages []page) (size int64) {
	for _, p := range pages {
		size += p.size
	}
	return size
}

func merge(ctx context.Context, store offsetstore.HistoryStore, pages []page, into grain) error {
	byPartition := map[core.Key][]Note{}
	for i, p := range pages {
		notes, err := readPage(ctx, store, p)
		if err != nil {
			return err
		}
		for _, n := range notes {
			k := core.Key{Topic: n.Topic, Partition: n.Partition}
			byPartition[k] = append(byPartition[k], n)
		}
		if i%8 == 7 || i == len(pages)-1 { // on the way too, to bound the memory
			for k, notes := range byPartition {
				byPartition[k] = thin(notes, into)
			}
		}
	}
	var kept []Note
	for _, notes := range byPartition {
		kept = append(kept, notes...)
	}
	if len(kept) > 0 {
		if err := writePage(ctx, store, into, kept); err != nil {
			return err
		}
	}
	// The oldest first, so that a crash never leaves a note without the move back after it.
	for _, p := range pages {
		if err := store.WriteHistory(ctx, p.name, nil); err != nil {
			return fail("thin", err)
		}
	}
	return nil
}

// thin takes one partition's notes. It drops only a consumer's on the way forwards, so
// the note before a gap is never ahead of one that was dropped. The first after a command's
// stays, to show that a consumer made the moves that follow.
func thin(notes []Note, into grain) (kept []Note) {
	slices.SortFunc(notes, Note.Compare)
	notes = slices.CompactFunc(notes, func(a, b Note) bool { return a.Compare(b) == 0 })
	if into == newest {
		return notes[len(notes)-1:]
	}
	for i, n := range notes {
		if i == 0 || i == len(notes)-1 || !n.ByConsumer() || !notes[i-1].ByConsumer() || !isForwards(notes[i-1], n) || !isForwards(n, notes[i+1]) {
			kept = append(kept, n)
		}
	}
	return kept
}

func isForwards(from, to Note) bool {
	return !from.Absent && !to.Absent && from.TopicID == to.TopicID && from.Offset <= to.Offset
}

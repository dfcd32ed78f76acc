package feed

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// chunk is what is left in a queue of one partition's fetch.
type chunk struct {
	records []*kgo.Record // without transaction markers
	next    int64         // the position after them, and after any markers or gap
	epochs  []Epoch       // nil once they were handed out
	arrived time.Time

	size, perRecord int
	poll            *lease // nil for copies that were set aside
}

// Epoch is the leader epoch of the record or marker at an offset.
type Epoch struct {
	Offset int64
	Number int32
}

func newChunk(fetch source.Fetch, poll *lease) chunk {
	c := chunk{records: fetch.Records, arrived: time.Now(), poll: poll}
	if len(c.records) == 0 {
		return c
	}
	c.next, c.epochs = c.records[len(c.records)-1].Offset+1, epochsOf(c.records)
	var parent, stamped context.Context
	var hasMarkers bool
	for _, r := range c.records {
		c.size += SizeOf(r)
		hasMarkers = hasMarkers || r.Attrs.IsControl()
		if stamped == nil || r.Context != parent {
			parent = r.Context
			stamped = newStamp(parent, fetch.HighWatermark)
		}
		r.Context = stamped
	}
	if c.perRecord = c.size / len(c.records); hasMarkers {
		c.records = slices.DeleteFunc(slices.Clone(c.records), func(r *kgo.Record) bool { return r.Attrs.IsControl() })
	}
	return c
}

// epochsOf returns the first and the last offset of each epoch.
func epochsOf(records []*kgo.Record) (epochs []Epoch) {
	for len(records) > 0 {
		first := records[0]
		n := len(records)
		if records[n-1].LeaderEpoch != first.LeaderEpoch {
			n = slices.IndexFunc(records, func(r *kgo.Record) bool { return r.LeaderEpoch != first.LeaderEpoch })
		}
		epochs = append(epochs, Epoch{first.Offset, first.LeaderEpoch}, Epoch{records[n-1].Offset, first.LeaderEpoch})
		records = records[n:]
	}
	return epochs
}

// copied returns the chunk with records of its own.
func (c chunk) copied() chunk {
	c.records, c.size, c.poll = slices.Clone(c.records), 0, nil
	for i, r := range c.records {
		c.records[i] = Copy(r)
		c.size += SizeOf(r)
	}
	return c
}

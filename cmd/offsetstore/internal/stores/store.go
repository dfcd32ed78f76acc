package stores

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/history"
)

// Store is an open store.
type Store struct {
	offsetstore.Store
	Location
	Broker *cluster.Broker // only for Kafka's own offsets

	timeout time.Duration
}

// History is nil for Kafka's own offsets.
func (s Store) History() offsetstore.HistoryStore {
	history, _ := s.Store.(offsetstore.HistoryStore)
	return history
}

// Bounded applies --timeout to a server's work on n positions, once more for
// every 10,000. A directory answers by itself.
func (s Store) Bounded(ctx context.Context, n int) (context.Context, context.CancelFunc) {
	if s.IsDirectory() {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, s.timeout*time.Duration(1+n/10_000))
}

// unknownSize stands for n where a read may bring any number of positions.
const unknownSize = 30_000

// Position returns one, or nil.
func (s Store) Position(ctx context.Context, k part.Key) (*offsetstore.Position, error) {
	ctx, cancel := s.Bounded(ctx, 1)
	defer cancel()
	return s.Get(ctx, k.Topic, k.Partition)
}

// ReadNotes visits the history's, in no order.
func (s Store) ReadNotes(ctx context.Context, visit func(history.Note)) error {
	ctx, cancel := s.Bounded(ctx, unknownSize)
	defer cancel()
	return history.Read(ctx, s.History(), visit)
}

// Pages returns the sizes of the history's pages.
func (s Store) Pages(ctx context.Context) (map[string]int64, error) {
	ctx, cancel := s.Bounded(ctx, 0)
	defer cancel()
	return s.History().ListHistory(ctx)
}

// ReadPage returns one of them.
func (s Store) ReadPage(ctx context.Context, page string) ([]byte, error) {
	ctx, cancel := s.Bounded(ctx, unknownSize)
	defer cancel()
	return s.History().ReadHistory(ctx, page)
}

// WritePage stores one, or removes it if there is no data.
func (s Store) WritePage(ctx context.Context, page string, data []byte) error {
	ctx, cancel := s.Bounded(ctx, len(data)/20)
	defer cancel()
	return s.History().WriteHistory(ctx, page, data)
}

// Contents is what a store holds.
type Contents struct {
	Positions map[part.Key]offsetstore.Position
	Damaged   map[part.Key]*offsetstore.Error // one whose progress alone is damaged is in Positions too
}

// Read lists the positions in scope. Damage to a partition is part of the result.
func (s Store) Read(ctx context.Context, in part.Scope) (Contents, error) {
	ctx, cancel := s.Bounded(ctx, unknownSize)
	defer cancel()
	var positions []offsetstore.Position
	var err error
	cluster.Persist(ctx, s.timeout, func() bool {
		positions, err = s.List(ctx)
		return !kerr.IsRetriable(err)
	})
	c := Contents{make(map[part.Key]offsetstore.Position, len(positions)), map[part.Key]*offsetstore.Error{}}
	for _, p := range positions {
		if k := part.Of(p); in.Has(k) {
			c.Positions[k] = p
			if _, err := checkpoint.FinishedAhead(p); err != nil {
				c.Damaged[k] = &offsetstore.Error{Op: "list", Topic: p.Topic, Partition: p.Partition, Err: err}
			}
		}
	}
	return c, c.noteDamage(err, in)
}

// noteDamage takes the partitions' errors out of err, and returns the rest.
func (c Contents) noteDamage(err error, in part.Scope) error {
	switch err := err.(type) { //nolint:errorlint // walks a joined error itself, to find every part
	case *offsetstore.Error:
		if k := part.In(err.Topic, err.Partition); in.Has(k) {
			c.Damaged[k] = err
		}
		return nil
	case interface{ Unwrap() []error }:
		var rest []error
		for _, inner := range err.Unwrap() {
			rest = append(rest, c.noteDamage(inner, in))
		}
		return errors.Join(rest...)
	}
	return err
}

// Keys returns the partitions that have a position, readable or not, in order.
func (c Contents) Keys() []part.Key {
	return part.Sorted(slices.AppendSeq(slices.Collect(maps.Keys(c.Positions)), maps.Keys(c.Damaged)))
}

// Whole returns the positions in order, and fails if any is missing from them.
func (c Contents) Whole() ([]offsetstore.Position, error) {
	var positions []offsetstore.Position
	for _, k := range c.Keys() {
		if err := c.Damaged[k]; err != nil {
			return nil, fmt.Errorf("%w\nRun verify to see all damage, and repair to mend it; --topic leaves topics out", err)
		}
		positions = append(positions, c.Positions[k])
	}
	return positions, nil
}

// Corrupt is shown for a position that cannot be read.
const Corrupt = "corrupt"

// Offset shows what is stored for k.
func (c Contents) Offset(k part.Key) string {
	if c.Damaged[k] != nil {
		return Corrupt
	}
	return output.Offset(c.Position(k))
}

// Position returns nil for one that is absent or damaged.
func (c Contents) Position(k part.Key) *offsetstore.Position {
	if p, found := c.Positions[k]; found {
		return &p
	}
	return nil
}

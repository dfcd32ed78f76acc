package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/franzstore"
)

// skip is what undo needs to know of one.
type skip struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

func (s skip) key() part.Key { return part.In(s.Topic, s.Partition) }

func (s skip) String() string { return fmt.Sprintf("offset %d of %s", s.Offset, s.key()) }

// marking is one change of a record's mark.
type marking struct {
	skip
	skipped bool
	log     checkpoint.BoundsFunc // nil without a broker
	epoch   int32                 // of the record, or -1
}

var (
	errPassed    = errors.New("the consumer has passed it")
	errUnchanged = errors.New("it is marked so already")
)

// Skip marks one record as finished. b may be nil.
func (e Editor) Skip(ctx context.Context, k part.Key, offset int64, b *cluster.Broker, execute bool) error {
	s, m := e.Store, marking{skip: skip{k.Topic, k.Partition, offset}, skipped: true, epoch: -1}
	if s.History() == nil { // in Kafka, only progress shows that the consumer would heed a mark
		if stored, err := s.Position(ctx, k); stored == nil || stored.Progress.Data == "" {
			return cmp.Or(err, fmt.Errorf("%s cannot keep the mark of a skipped record; if it is the next to be read, reset --to-offset %d passes it", s.Location, offset+1))
		}
	}
	if b == nil {
		e.Console.Say("Without --bootstrap-server it is not checked that the log has this record. A consumer drops a mark past the log's end.")
	} else if err := m.findRecord(ctx, b); err != nil {
		return err
	}
	switch err := e.rehearse(ctx, m); {
	case errors.Is(err, errUnchanged):
		e.Console.Say("Nothing was changed: %s is finished already.", m)
		return nil
	case err != nil:
		return fmt.Errorf("cannot skip %s: %w", m, err)
	case !execute:
		e.Console.Say("Dry run: nothing was changed. Add --execute to skip %s in %s.", m, s.Location)
		return nil
	}

	if s.History() == nil {
		if err := e.mark(ctx, s.Store, m); err != nil {
			return fmt.Errorf("cannot skip %s: %w", m, err)
		}
		e.Console.Say("Skipped %s in %s. There is no undo, but reset --to-current drops all marks.", m, s.Location)
		return nil
	}
	page, trouble := push(ctx, s, changePrefix, change{Command: e.Command, At: time.Now(), Skip: &m.skip})
	if trouble != nil {
		_ = trim(ctx, s, changePrefix, 0) // an earlier change must not pass for the last
	}
	err := e.mark(ctx, s.Store, m)
	ctx = context.WithoutCancel(ctx)
	if trouble == nil && (errors.Is(err, errPassed) || errors.Is(err, errUnchanged) || errors.Is(err, offsetstore.ErrInvalid)) {
		_ = s.WritePage(ctx, page, nil) // after any other error the mark may be stored
	}
	if err != nil {
		return fmt.Errorf("cannot skip %s: %w", m, err)
	}
	if _ = trim(ctx, s, changePrefix, maxChanges); trouble != nil {
		e.Console.Say("warning: undo cannot take this change back: %v", trouble)
	}
	e.Console.Say("Skipped %s in %s.", m, s.Location)
	return nil
}

func (m *marking) findRecord(ctx context.Context, b *cluster.Broker) error {
	k := m.key()
	logs, err := b.Logs(ctx, []string{k.Topic})
	log := logs[k]
	switch err = cmp.Or(err, logs.Trouble(k)); {
	case err != nil:
		return err
	case logs.IsGone(k):
		return cluster.NoSuchPartition(k)
	case m.Offset < log.Start || m.Offset >= log.End:
		return fmt.Errorf("cannot skip %s: the log starts at %d and ends at %d", m, log.Start, log.End)
	}
	ask := franzstore.Bounds(b.Client, k.Topic, k.Partition)
	m.log = func(ctx context.Context) (checkpoint.Bounds, error) {
		all, err := ask(ctx) // without what makes a consumer's first start
		return checkpoint.Bounds{Start: all.Start, End: all.End, TopicID: all.TopicID, Epochs: all.Epochs}, err
	}
	r, err := b.RecordAt(ctx, k, m.Offset)
	if r == nil {
		return cmp.Or(err, fmt.Errorf("cannot skip %s: the log has no record there, but a gap or a transaction's marker", m))
	}
	m.epoch = r.LeaderEpoch
	return nil
}

// rehearse marks a copy, so that what is refused disturbs no consumer.
func (e Editor) rehearse(ctx context.Context, m marking) error {
	stored, err := e.Store.Position(ctx, m.key())
	if stored == nil {
		return cmp.Or(err, errors.New("nothing is stored for the partition"))
	}
	trial := offsetstore.NewMemoryStore()
	if err := trial.Commit(ctx, *stored); err != nil {
		return err
	}
	return e.mark(ctx, trial, m)
}

// mark claims the partition and writes with that token, as a consumer does. So it cannot put
// back an offset that a running member has moved meanwhile.
func (e Editor) mark(ctx context.Context, store offsetstore.Store, m marking) (err error) {
	ctx, cancel := e.Store.Bounded(ctx, 0)
	defer cancel()
	for pause := (checkpoint.Backoff{}); ; {
		// The member that our claim has fenced may claim again before our write.
		if err = m.try(ctx, store); !errors.Is(err, offsetstore.ErrFenced) || !pause.Sleep(ctx) {
			return err
		}
	}
}

func (m marking) try(ctx context.Context, store offsetstore.Store) error {
	c, err := checkpoint.New(store, checkpoint.Config{Interval: -1, OnMissing: checkpoint.Fail, NoHistory: true, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer func() { _ = c.Close(ctx) }() // it has nothing left to write
	p, err := c.Assign(ctx, m.Topic, m.Partition, m.log)
	if err != nil {
		return err
	}
	defer p.Lose()
	finished, err := checkpoint.FinishedAhead(p.Stored())
	switch {
	case err != nil:
		return err
	case m.Offset < p.Next():
		return fmt.Errorf("%w, and is at %d", errPassed, p.Next())
	case part.NextUnfinished(finished, m.Offset) > m.Offset == m.skipped:
		return errUnchanged
	}
	p.NoteEpoch(m.Offset, m.epoch)
	return p.SetSkipped(ctx, m.Offset, m.skipped)
}

// undoSkip moves no offset, so it can do nothing for a record that has been passed.
func (e Editor) undoSkip(ctx context.Context, page string, c change, execute, force bool) error {
	m, what := marking{skip: *c.Skip, epoch: -1}, fmt.Sprintf("the skip of %s, of %s", c.Skip, output.Time(c.At))
	err := e.rehearse(ctx, m)
	if err == nil && execute {
		err = e.mark(ctx, e.Store.Store, m)
	}
	switch {
	case errors.Is(err, errUnchanged):
		e.Console.Say("The mark is gone already.")
	case err != nil && force:
		e.Console.Say("warning: the record stays skipped: %v", err)
	case err != nil:
		return fmt.Errorf("cannot take back %s: %w\nreset --topic %s --to-offset %d reads it and all that follow again; undo --force only forgets the skip", what, err, m.key(), m.Offset)
	}
	if !execute {
		e.Console.Say("Dry run: nothing was changed. Add --execute to take back %s.", what)
		return nil
	}
	if err == nil {
		defer e.Console.Say("Took back %s in %s.", what, e.Store.Location)
	}
	return e.Store.WritePage(context.WithoutCancel(ctx), page, nil)
}

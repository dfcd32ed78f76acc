package change

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// Plan is what reset, import and copy would write.
type Plan struct {
	Old       stores.Contents
	New       []offsetstore.Position
	Execute   bool
	AsCSV     bool
	WithGroup bool // in a column of its own, where several are changed
}

// Apply writes a plan if it is to be executed, and shows it. The write comes
// first, so that a closed pipe cannot stop it halfway.
func (e Editor) Apply(ctx context.Context, p Plan) error {
	DropForeignMetadata(e.Console, p.New)
	var shown bytes.Buffer // now, since a refusal to print must come before the write
	if err := e.show(&shown, p); err != nil {
		return err
	}
	if count := output.Plural(len(p.New), "position"); p.Execute {
		if err := e.store(ctx, p.New); err != nil {
			return err
		}
		defer e.Console.Say("Stored %s in %s.", count, e.Store.Location)
	} else {
		e.warnIfActive(ctx)
		defer e.Console.Say("Dry run: nothing was changed. Add --execute to store %s in %s.", count, e.Store.Location)
	}
	e.Console.Err.ClearProgress()
	_, err := shown.WriteTo(e.Console.Out)
	return err
}

func (e Editor) show(to io.Writer, p Plan) error {
	table := output.NewTable("GROUP", "TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET")
	for _, n := range p.New {
		k := part.Of(n)
		table.Add(e.Store.Group, k.Topic, k.Number(), p.Old.Offset(k), output.Offset(&n))
	}
	if !p.WithGroup {
		table.Without("GROUP")
	}
	if p.AsCSV {
		return table.Without("OLD-OFFSET").WriteKafkaCSV(to)
	}
	return table.Write(to)
}

// BringIn applies positions that come from elsewhere. Unless they are complete they keep the
// topic ID and metadata that are stored, and the epoch, which a store drops if the offset has moved.
func (e Editor) BringIn(ctx context.Context, positions []offsetstore.Position, complete, execute bool) error {
	old, err := e.Store.Read(ctx, nil)
	if err != nil {
		return err
	}
	for i, p := range positions {
		if stored := old.Positions[part.Of(p)]; !complete {
			positions[i].TopicID, positions[i].Metadata, positions[i].Epoch = stored.TopicID, stored.Metadata, stored.Epoch
		} else if p.Metadata == kafkaMark { // the copy is not consume's
			positions[i].Metadata = ""
		}
	}
	if e.Store.Broker != nil && slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.Progress.Data != "" }) {
		e.Console.Say("Unless the consumer uses GroupOffsets, the records that are finished ahead of a position will come again.")
	}
	e.warnIfMirror(ctx, topicsOf(positions))
	if err := e.refuseRecreated(ctx, positions); err != nil {
		return err
	}
	return e.Apply(ctx, Plan{Old: old, New: positions, Execute: execute})
}

// Import is BringIn for a file. Only copy, which is the way out to Kafka, may write over a mirror.
func (e Editor) Import(ctx context.Context, file posfile.File, execute bool) error {
	if err := e.RefuseMirror(ctx, topicsOf(file.Positions)); err != nil {
		return err
	}
	return e.BringIn(ctx, file.Positions, file.Complete, execute)
}

// Set stores one position at once.
func (e Editor) Set(ctx context.Context, p offsetstore.Position, keepMetadata bool) error {
	if err := e.RefuseMirror(ctx, []string{p.Topic}); err != nil {
		return err
	}
	positions := []offsetstore.Position{p}
	if keepMetadata {
		old, err := e.Store.Position(ctx, part.Of(p))
		if old != nil {
			positions[0].Metadata = old.Metadata
		} else if err != nil && !errors.Is(err, offsetstore.ErrCorrupt) {
			return err
		}
		DropForeignMetadata(e.Console, positions)
		e.SayKeptMetadata(positions)
	}
	return e.store(ctx, positions)
}

func (e Editor) store(ctx context.Context, positions []offsetstore.Position) error {
	return e.record(ctx, targetsOf(positions), func() error { return e.commit(ctx, positions) })
}

// commit writes in one batch where that is all-or-nothing, and else in steps.
func (e Editor) commit(ctx context.Context, positions []offsetstore.Position) error {
	step, allOrNothing := 500, e.Store.Kind != stores.Files && e.Store.Kind != stores.Kafka
	if allOrNothing {
		step = max(1, len(positions))
	}
	done := 0
	for batch := range slices.Chunk(positions, step) {
		e.Console.Err.Progress("Writing", done, len(positions))
		ctx, cancel := e.Store.Bounded(ctx, len(batch))
		err := e.Store.Commit(ctx, batch...)
		switch cancel(); {
		case err == nil:
			done += len(batch)
		case allOrNothing || len(positions) == 1 || done == 0 && errors.Is(err, offsetstore.ErrLocked):
			return err
		default:
			return fmt.Errorf("%w\nSome of the %d positions may be stored; describe shows which", err, len(positions))
		}
	}
	e.Console.Err.Progress("Writing", done, len(positions))
	return nil
}

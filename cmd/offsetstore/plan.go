package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/posfile"
)

// plan is what reset, import and copy would write.
type plan struct {
	to      store
	old     contents
	new     []offsetstore.Position
	execute bool
	asCSV   bool
	group   string // for a column of its own, where several are changed
}

// apply writes the plan if it is to be executed, and shows it. The write comes
// first, so that a closed pipe cannot stop it halfway.
func (a *app) apply(ctx context.Context, p plan) error {
	a.dropForeignMetadata(p.new)
	if p.asCSV {
		// A refusal to print must come before the write.
		if err := posfile.WriteCSV(io.Discard, p.new); err != nil {
			return err
		}
	}
	if p.execute {
		if err := a.change(ctx, p.to, targetsOf(p.new...), func() error { return a.commit(ctx, p.to, p.new) }); err != nil {
			return err
		}
		defer a.say("Stored %s in %s.", plural(len(p.new), "position"), p.to.location)
	} else {
		a.warnIfActive(ctx, p.to.location)
		defer a.say("Dry run: nothing was changed. Add --execute to store %s in %s.", plural(len(p.new), "position"), p.to.location)
	}
	a.err.clearProgress()
	if p.asCSV && p.group == "" {
		return posfile.WriteCSV(a.out, p.new)
	}
	table := [][]string{{"GROUP", "TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"}}
	for _, n := range p.new {
		table = append(table, []string{cell(p.group), n.Topic, strconv.Itoa(int(n.Partition)), p.old.offset(keyOf(n)), orDash(&n.Offset)})
	}
	switch {
	case p.asCSV: // Kafka's form for several groups
		return csv.NewWriter(a.out).WriteAll(withoutColumns(table, "OLD-OFFSET")[1:])
	case p.group == "":
		table = withoutColumns(table, "GROUP")
	}
	return writeTable(a.out, table)
}

// sayKeptMetadata is for positions that move without their metadata changing.
func (a *app) sayKeptMetadata(positions []offsetstore.Position) {
	kept := slices.DeleteFunc(slices.Clone(positions), func(p offsetstore.Position) bool { return p.Metadata == "" })
	if len(kept) > 0 {
		a.say("The metadata of %s is kept, such as %s of %s. If the consumer has its real position there, change it with set --metadata.",
			plural(len(kept), "position"), showMetadata(kept[0].Metadata), keyOf(kept[0]))
	}
}

// commit writes in one batch where that is all-or-nothing, and else in steps.
func (a *app) commit(ctx context.Context, s store, positions []offsetstore.Position) error {
	step, atomic := 500, s.kind != filesKind && s.kind != kafkaKind
	if atomic {
		step = max(1, len(positions))
	}
	done := 0
	for batch := range slices.Chunk(positions, step) {
		a.err.progress("Writing", done, len(positions))
		ctx, cancel := a.bounded(ctx, s, len(batch))
		err := s.Commit(ctx, batch...)
		switch cancel(); {
		case err == nil:
			done += len(batch)
		case atomic || len(positions) == 1 || done == 0 && errors.Is(err, offsetstore.ErrLocked):
			return err
		default:
			return fmt.Errorf("%w\nSome of the %d positions may be stored; describe shows which", err, len(positions))
		}
	}
	a.err.progress("Writing", done, len(positions))
	return nil
}

// bringIn plans positions that come from elsewhere, for a store that may be new.
// Unless they are complete they keep the topic ID and metadata that are stored,
// and the epoch, which a store drops if the offset has moved.
func (a *app) bringIn(ctx context.Context, to location, positions []offsetstore.Position, complete, execute bool) (err error) {
	p := plan{to: store{location: to}, new: positions, execute: execute}
	switch {
	case execute:
		p.to, err = a.open(ctx, to, creating)
	case to.missing() || to.foreign():
		a.say("The store %s does not exist yet, and would be created.", to.address)
	default:
		if p.to, err = a.open(ctx, to, reading); (to.kind == postgresKind || to.kind == sqliteKind) && errors.Is(err, fs.ErrNotExist) {
			a.say("The database has no tables for positions yet, and they would be created.")
			p.to, err = store{location: to}, nil
		}
	}
	if err == nil && p.to.Store != nil {
		p.old, err = a.read(ctx, p.to, nil)
	}
	if err != nil {
		return err
	}
	for i := 0; !complete && i < len(positions); i++ {
		old := p.old.positions[keyOf(positions[i])]
		positions[i].TopicID, positions[i].Metadata, positions[i].Epoch = old.TopicID, old.Metadata, old.Epoch
	}
	if to.kind == kafkaKind && slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.TopicID != "" }) {
		if err := a.refuseRecreated(ctx, to, positions); err != nil {
			return err
		}
		a.say("Kafka keeps no topic IDs, so those are left out.")
	}
	return a.apply(ctx, p)
}

// refuseRecreated keeps an earlier topic's offset out of Kafka, where it would
// lose the ID that tells it from a good one.
func (a *app) refuseRecreated(ctx context.Context, to location, positions []offsetstore.Position) error {
	b, err := a.dial(ctx, to.address)
	if err != nil {
		return err
	}
	keys := make([]key, len(positions))
	for i, p := range positions {
		keys[i] = keyOf(p)
	}
	existing, err := b.logs(ctx, topicsOf(keys))
	for _, p := range positions {
		if err == nil && existing.status(p) == statusRecreated {
			err = errEarlierTopic(keyOf(p), "reset or delete it first")
		}
		err = cmp.Or(err, existing.trouble(keyOf(p)))
	}
	return err
}

func errEarlierTopic(k key, wayOut string) error {
	return fmt.Errorf("the offset of %s belongs to an earlier topic of that name, which was recreated; %s", k, wayOut)
}

// warnIfActive tells a dry run what the real one will meet.
func (a *app) warnIfActive(ctx context.Context, l location) {
	if b := a.brokers[l.address]; l.kind == kafkaKind && b != nil {
		if g, _ := b.describeGroup(ctx, l.group); len(g.members) > 0 {
			a.say("warning: group %q is active, and Kafka will refuse the change until its members stop", l.group)
		}
	}
}

package change

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
	"github.com/offsetstore/offsetstore/history"
)

// The consume command moves positions as it reads, and nothing undoes that. So it marks a
// store that it starts, and keeps off any other.

// mark is consume's page.
type mark struct {
	Topics []string `json:"topics"`
	// LastNote is the time of the last note by a consumer. A later one is another's, unless
	// consume is Running, as it also is after a kill.
	LastNote time.Time `json:"last_note"`
	Running  bool      `json:"running,omitempty"`
}

// kafkaMark is the metadata of consume's commits to Kafka, which has no pages.
const kafkaMark = "offsetstore consume;"

// Consume gives run the store, unless that has positions which are not consume's own.
// With force it runs on any, and that store stays another's.
func (e Editor) Consume(ctx context.Context, topics []string, force bool, run func(offsetstore.Store) error) error {
	if err := e.RefuseMirror(ctx, topics); err != nil {
		return err
	}
	s := e.Store
	stored, err := s.Read(ctx, nil)
	if err != nil {
		return err
	}
	var m mark
	own := len(stored.Keys()) == 0
	if !own {
		m, own, err = ownMark(ctx, s, stored)
	}
	switch {
	case !own && force:
		return run(s.Store)
	case err != nil:
		return fmt.Errorf("cannot tell whether %s is another consumer's: %w\npeek shows records and moves nothing; --force consumes all the same", s.Location, err)
	case !own:
		return fmt.Errorf("%s has another consumer's positions, and consume would move them past records that it has not handled\n"+
			"To look at records and move nothing, use peek --topic %s. Or give consume a store of its own, or --force", s.Location, topics[0])
	case s.History() == nil:
		return run(markingStore{s.Store})
	}

	m = mark{Topics: slices.Compact(slices.Sorted(slices.Values(append(m.Topics, topics...)))), Running: true}
	if err := m.store(ctx, s); err != nil {
		e.Console.Say("warning: the store cannot be marked as consume's own, so the next run may need --force: %v", err)
		return run(s.Store)
	}
	err = run(s.Store)
	m.Running = false
	if err := m.store(context.WithoutCancel(ctx), s); err != nil {
		e.Console.Say("warning: the next run may need --force: %v", err)
	}
	return err
}

func (m mark) store(ctx context.Context, s stores.Store) error {
	err := s.ReadNotes(ctx, func(n history.Note) {
		if n.ByConsumer() && n.At.After(m.LastNote) {
			m.LastNote = n.At
		}
	})
	if err == nil {
		_, err = push(ctx, s, markPrefix, m)
	}
	if err != nil {
		return err
	}
	return trim(ctx, s, markPrefix, 1)
}

// ownMark reports whether consume has started the store, and no other consumer has come since.
func ownMark(ctx context.Context, s stores.Store, stored stores.Contents) (_ mark, own bool, _ error) {
	if s.History() == nil {
		return mark{}, !slices.ContainsFunc(stored.Keys(), func(k part.Key) bool { return stored.Positions[k].Metadata != kafkaMark }), nil
	}
	page, m, err := top[mark](ctx, s, markPrefix)
	if page == "" {
		return m, false, err
	}
	own = true
	changed, started := map[part.Key]bool{}, map[part.Key]time.Time{}
	err = s.ReadNotes(ctx, func(n history.Note) {
		switch k := part.Of(n.Position); {
		case !n.ByConsumer():
			changed[k] = true
		case !n.At.After(m.LastNote):
		case !m.Running || n.Why == history.Stopped:
			own = false
		case n.Why == history.Started: // one that is killed leaves one start, and no stop
			own = own && cmp.Or(started[k], n.At).Equal(n.At)
			started[k] = n.At
		}
	})
	isStrange := func(k part.Key) bool { return !slices.Contains(m.Topics, k.Topic) && !changed[k] }
	return m, own && err == nil && !slices.ContainsFunc(stored.Keys(), isStrange), err
}

type markingStore struct{ offsetstore.Store }

func (s markingStore) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	positions = slices.Clone(positions)
	for i := range positions {
		positions[i].Metadata = kafkaMark
	}
	return s.Store.Commit(ctx, positions...)
}

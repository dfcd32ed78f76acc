package change

import (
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
	// LastNote is the time of the last note that consume wrote. A later one is another
	// consumer's. It is nil while consume runs, and so after a kill.
	LastNote *time.Time `json:"last_note"`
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

	m = mark{Topics: slices.Compact(slices.Sorted(slices.Values(append(m.Topics, topics...))))}
	if err := m.store(ctx, s); err != nil {
		e.Console.Say("warning: the store cannot be marked as consume's own, so the next run may need --force: %v", err)
		return run(s.Store)
	}
	err = run(s.Store)
	// Should this fail, the store stays marked as after a kill.
	ctx = context.WithoutCancel(ctx)
	if last, _, unread := surveyNotes(ctx, s); unread == nil {
		m.LastNote = &last
		_ = m.store(ctx, s)
	}
	return err
}

func (m mark) store(ctx context.Context, s stores.Store) error {
	if _, err := push(ctx, s, markPrefix, m); err != nil {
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
	last, changed, err := surveyNotes(ctx, s)
	isStrange := func(k part.Key) bool { return !slices.Contains(m.Topics, k.Topic) && !changed[k] }
	return m, err == nil && (m.LastNote == nil || !last.After(*m.LastNote)) && !slices.ContainsFunc(stored.Keys(), isStrange), err
}

// surveyNotes returns the time of the last note by a consumer, and what a command has changed.
func surveyNotes(ctx context.Context, s stores.Store) (last time.Time, changed map[part.Key]bool, _ error) {
	changed = map[part.Key]bool{}
	err := s.ReadNotes(ctx, func(n history.Note) {
		if !n.ByConsumer() {
			changed[part.Of(n.Position)] = true
		} else if n.At.After(last) {
			last = n.At
		}
	})
	return last, changed, err
}

type markingStore struct{ offsetstore.Store }

func (s markingStore) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	positions = slices.Clone(positions)
	for i := range positions {
		positions[i].Metadata = kafkaMark
	}
	return s.Store.Commit(ctx, positions...)
}

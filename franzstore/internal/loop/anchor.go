package loop

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Under Latest, a member must tell a partition that was added while its group ran,
// which starts at its beginning, from one that the group has not got to yet. The
// store tells: an added one is numbered above all that are stored. That holds because
// a topic's first position is always that of its highest partition, its anchor, and
// because added partitions are stored in ascending order. Every member sees to both
// before it claims its own, whoever will own those that it stores.

func (l *loop) needsAnchors() bool {
	return l.cfg.Group != "" && l.cfg.Checkpoint.OnMissing == checkpoint.Latest
}

// keepAnchors settles each topic as it becomes known, and again when it grows.
func (l *loop) keepAnchors() {
	var pause Backoff
	for {
		unsettled := map[string]topic{}
		err := l.topics.until(l.ctx, func(known map[string]*topic) bool {
			for name, t := range known {
				if t.settled < t.now.Partitions {
					unsettled[name] = *t
				}
			}
			return len(unsettled) > 0
		})
		if err != nil || !l.settle(unsettled) && !pause.Sleep(l.ctx) {
			return
		}
	}
}

// settle reports whether it is done with all the topics.
func (l *loop) settle(unsettled map[string]topic) bool {
	ctx, cancel := context.WithTimeout(l.ctx, l.patience)
	defer cancel()
	positions, err := l.store.List(ctx)
	unlisted := errors.Is(err, errors.ErrUnsupported) // a store for one member, which then goes by its own start
	if err != nil && len(positions) == 0 && !unlisted {
		if l.ctx.Err() == nil {
			l.fail(err)
		}
		return false
	}
	stored := map[string]int32{}
	for _, p := range positions {
		stored[p.Topic] = max(stored[p.Topic], p.Partition+1)
	}

	var tasks sync.WaitGroup
	failed := make(chan struct{}, 1)
	for name, t := range unsettled {
		tasks.Go(func() {
			original, next := t.original.Partitions, stored[name]
			switch {
			case unlisted:
				next = t.now.Partitions
			case t.settled > 0 || original == 0:
			case next > 0:
				original = min(original, next)
			case l.storeStart(ctx, Key{name, original - 1}, l.cp.Assign):
				next = original
			default:
				signal(failed)
				return
			}
			for next = max(next, t.settled); ; next++ {
				l.topics.update(func(known map[string]*topic) {
					known[name].original.Partitions, known[name].settled = original, next
				})
				if next >= t.now.Partitions {
					return
				}
				if !l.storeStart(ctx, Key{name, next}, l.cp.AssignNew) {
					signal(failed)
					return
				}
			}
		})
	}
	tasks.Wait()
	return len(failed) == 0
}

type assignFunc func(ctx context.Context, topic string, partition int32, bounds checkpoint.BoundsFunc) (*checkpoint.Partition, error)

// storeStart gives a partition its first position, and reports whether it has one.
func (l *loop) storeStart(ctx context.Context, key Key, assign assignFunc) bool {
	if stored, _ := l.store.Get(ctx, key.Topic, key.Partition); stored != nil {
		return true // a claim would only fence its owner
	}
	part, err := assign(ctx, key.Topic, key.Partition, func(ctx context.Context) (checkpoint.Bounds, error) { return l.src.Bounds(ctx, key) })
	switch {
	case err == nil:
		part.Lose()
	case l.ctx.Err() != nil, errors.Is(err, offsetstore.ErrFenced): // another member is at it
	case IsPermanent(err):
		l.fail(err)
	default:
		l.log.warn("under Latest, other partitions wait for this one's first position; still trying", key.Topic, fmt.Errorf("partition %d: %w", key.Partition, err))
	}
	return err == nil
}

package loop

import (
	"context"
	"errors"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Under Latest, a member must tell a partition that was added while its group ran,
// which starts at its beginning, from one that the group has not got to yet. The
// store tells: an added one is numbered above all that are stored. That holds because
// a topic's first position is always that of its highest partition, its anchor. No
// other is claimed before the anchor is stored, whoever will own it.

func (l *loop) needsAnchors() bool {
	return l.cfg.Group != "" && l.cfg.Checkpoint.OnMissing == checkpoint.Latest
}

// keepAnchors settles each topic as it becomes known.
func (l *loop) keepAnchors() {
	var pause backoff
	for {
		pending := map[string]int32{}
		err := l.topics.until(l.ctx, func(known map[string]*topic) bool {
			for name, t := range known {
				if t.pending {
					pending[name] = t.original.Partitions
				}
			}
			return len(pending) > 0
		})
		if err != nil || !l.anchor(pending) && !pause.sleep(l.ctx) {
			return
		}
	}
}

// anchor takes topics with their numbers of partitions, and reports whether all are settled.
func (l *loop) anchor(pending map[string]int32) bool {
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
	for name, partitions := range pending {
		tasks.Go(func() {
			if stored[name] > 0 {
				partitions = min(partitions, stored[name])
			} else if !unlisted && !l.storeAnchor(ctx, Key{name, partitions - 1}) {
				signal(failed)
				return
			}
			l.topics.update(func(known map[string]*topic) {
				known[name].original.Partitions, known[name].pending = partitions, false
			})
		})
	}
	tasks.Wait()
	return len(failed) == 0
}

func (l *loop) storeAnchor(ctx context.Context, key Key) bool {
	part, err := l.cp.Assign(ctx, key.Topic, key.Partition, func(ctx context.Context) (checkpoint.Bounds, error) { return l.src.Bounds(ctx, key) })
	switch {
	case err == nil:
		part.Lose()
	case l.ctx.Err() != nil, errors.Is(err, offsetstore.ErrFenced): // another member is at it
	case isPermanent(err):
		l.fail(err)
	default:
		l.log.warn("a new group cannot start on a topic before its highest partition has a position; still trying", key.Topic, err)
	}
	return err == nil
}

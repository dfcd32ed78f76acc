package consume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

var (
	errLost  = errors.New("the partition was lost")
	errMoved = fmt.Errorf("%w: someone else has changed the stored position", offsetstore.ErrFenced)
)

// member connects the loop to a consumer group.
type member[R any] struct {
	l       *loop[R]
	stopped chan struct{} // the loop's last commit is over
	cancel  context.CancelFunc
	tasks   sync.WaitGroup
}

// join starts the membership, which outlasts the loop's context: the partitions
// must stay ours until the last commit.
func (l *loop[R]) join() *member[R] {
	m := &member[R]{l: l, stopped: make(chan struct{})}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(context.WithoutCancel(l.ctx))
	m.tasks.Go(func() {
		if err := l.src.Join(ctx, l.cfg.Group, l.cfg.Topics, m); err != nil && ctx.Err() == nil {
			l.fail(fmt.Errorf("join group %q: %w", l.cfg.Group, err))
		}
	})
	if l.claims {
		m.tasks.Go(l.audit)
	}
	return m
}

// catchUpWithGroup moves this member's idea of the first partitions back to the
// group's. One that is numbered above all that the group has stored was added
// while the group ran, and Latest must not skip its records.
func (l *loop[R]) catchUpWithGroup() {
	if l.cfg.Checkpoint.OnMissing != checkpoint.Latest {
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, requestTimeout)
	defer cancel()
	positions, err := l.store.List(ctx)
	if err != nil && len(positions) == 0 && !errors.Is(err, errors.ErrUnsupported) && l.ctx.Err() == nil {
		l.fail(err)
	}
	known := map[string]int32{}
	for _, p := range positions {
		known[p.Topic] = max(known[p.Topic], p.Partition+1)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, count := range known {
		if topic, ours := l.initial[name]; ours {
			topic.Partitions = min(topic.Partitions, count)
			l.initial[name] = topic
		}
	}
}

func (m *member[R]) leave() {
	close(m.stopped)
	m.cancel()
	m.tasks.Wait()
}

func (m *member[R]) Assigned(keys []Key) { m.l.take(keys, false) }

func (m *member[R]) Revoked(keys []Key) {
	m.l.drop(keys, errRevoked)
	if m.l.ctx.Err() != nil {
		<-m.stopped // the owners have left their commits to the last one
		return
	}
	m.l.mirror.flush()
	m.l.mirror.forget(keys)
}

func (m *member[R]) Lost(keys []Key) {
	for _, key := range keys {
		if o := m.l.owner(key); o != nil {
			o.lose()
		}
	}
	m.l.drop(keys, errLost)
	m.l.mirror.forget(keys)
}

func (m *member[R]) Failed(err error) {
	switch err = fmt.Errorf("group %q: %w", m.l.cfg.Group, err); {
	case m.l.ctx.Err() != nil:
	case errors.As(err, new(Fatal)):
		m.l.fail(err)
	default:
		m.l.log.warn("the consumer group reported an error; joining again", "", err)
	}
}

// confirm comes before every claim but an assignment's first. The last claim
// wins, so a member that has been put out of the group must not make one.
func (l *loop[R]) confirm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := l.src.Confirm(ctx); err != nil {
		return brokerError{fmt.Errorf("the coordinator does not confirm that the partition is still ours: %w", err)}
	}
	return nil
}

// audit restarts a partition whose stored position someone else has changed. A
// busy partition finds out by its next write, but an idle one writes nothing.
func (l *loop[R]) audit() {
	suspects := map[*assignment]int64{}
	for sleep(l.ctx, time.Second) {
		ctx, cancel := context.WithTimeout(l.ctx, requestTimeout)
		positions, err := l.store.List(ctx)
		cancel()
		if err != nil && l.ctx.Err() == nil {
			l.log.warn("cannot read all stored positions, so an operator's write may go unseen until the next commit", "", err)
		}
		stored := make(map[Key]int64, len(positions))
		for _, p := range positions {
			stored[Key{p.Topic, p.Partition}] = p.Offset
		}
		before := suspects
		suspects = map[*assignment]int64{}
		for _, o := range l.allOwners() {
			a := o.getCurrent()
			if a == nil {
				continue
			}
			ours := a.stored.Load()
			if offset, found := stored[o.key]; found && offset == ours || !found && err != nil {
				continue
			}
			// Once could be a write of our own that is on its way.
			if earlier, suspect := before[a]; suspect && earlier == ours {
				a.interrupt(errMoved)
			}
			suspects[a] = ours
		}
	}
}

func (l *loop[R]) allOwners() []*owner {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.owned))
}

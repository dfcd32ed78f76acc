package loop

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// join makes the loop a member of its group.
func (l *loop) join() (leave func()) {
	topics := l.topics.wanted()
	leave, err := l.src.Join(l.cfg.Group, topics, member{l})
	if err != nil {
		l.fail(fmt.Errorf("join group %q: %w", l.cfg.Group, err))
		return func() {}
	}
	if l.shared {
		l.tasks.Go(l.audit)
	}
	l.tasks.Go(func() { l.followTopics(topics) })
	return leave
}

// followTopics keeps the member's topics the same as the loop's. It also makes the member
// forget one that was recreated with fewer partitions, which it would go on sharing out.
func (l *loop) followTopics(topics []string) {
	most := map[string]int32{}
	var shrunk []string
	hasChanged := func(known map[string]Topic) bool {
		for _, name := range topics {
			if now := known[name].Partitions; now > 0 && now < most[name] {
				shrunk = append(shrunk, name)
			}
			most[name] = cmp.Or(known[name].Partitions, most[name])
		}
		return len(shrunk) > 0 || !slices.Equal(topics, l.topics.names)
	}
	for l.topics.until(l.ctx, hasChanged) == nil {
		topics = l.topics.wanted()
		if len(shrunk) > 0 {
			l.src.Subscribe(slices.DeleteFunc(slices.Clone(topics), func(name string) bool { return slices.Contains(shrunk, name) }))
		}
		l.src.Subscribe(topics)
		shrunk = nil
	}
}

// member is the loop as a Listener.
type member struct{ l *loop }

func (m member) Assigned(keys []Key) {
	m.l.groupDown.note(nil)
	m.l.startPartitions(keys)
}

func (m member) Revoked(keys []Key) {
	m.l.dropPartitions(keys, func(p *partition) { p.revoke() })
	if len(keys) > 0 {
		m.l.mirror.flush()
		m.l.mirror.forget(keys)
	}
}

func (m member) Lost(keys []Key) {
	m.l.dropPartitions(keys, func(p *partition) {
		if r := p.run.Load(); r != nil {
			m.l.delivery.lose(r)
		}
		p.lose()
	})
	m.l.mirror.forget(keys)
}

func (m member) Failed(err error) {
	err = fmt.Errorf("group %q: %w", m.l.cfg.Group, err)
	switch {
	case m.l.ctx.Err() != nil:
	case checkpoint.IsPermanent(err):
		m.l.fail(err)
	default:
		m.l.groupDown.note(err)
		m.l.log.warn("the consumer group reported an error; joining again", "", err)
	}
}

var errMoved = fmt.Errorf("%w: someone else has changed the stored position", offsetstore.ErrFenced)

// auditRate is how many positions a member reads in a second, at most.
const auditRate = 100

// audit restarts a partition whose stored position someone else has changed. A
// busy partition finds out by its next write, but an idle one writes nothing.
func (l *loop) audit() {
	var todo []Key
	for sleep(l.ctx, time.Second) {
		if len(todo) == 0 {
			for _, p := range l.cp.Stats().Partitions {
				todo = append(todo, Key{p.Topic, p.Partition})
			}
		}
		n := min(auditRate, len(todo))
		if err := l.auditSome(todo[:n]); err != nil && l.ctx.Err() == nil {
			l.log.warn("cannot read a stored position, so an operator's write may go unseen until the next commit", "", err)
		}
		todo = todo[n:]
	}
}

func (l *loop) auditSome(keys []Key) (failure error) {
	ctx, cancel := context.WithTimeout(l.ctx, storePatience)
	defer cancel()
	moved := func(r *run) (ours int64, differs bool) {
		ours = r.part.Stored().Offset
		stored, err := l.store.Get(ctx, r.Topic, r.Partition)
		failure = cmp.Or(failure, err)
		return ours, err == nil && (stored == nil || stored.Offset != ours)
	}
	suspects := map[*run]int64{}
	for _, key := range keys {
		if r := l.runOf(key); r != nil {
			if ours, differs := moved(r); differs {
				suspects[r] = ours
			}
		}
	}
	// Once could be a write of our own that is on its way.
	if len(suspects) > 0 && sleep(ctx, time.Second) {
		for r, before := range suspects {
			if ours, differs := moved(r); differs && ours == before {
				r.interrupt(errMoved)
			}
		}
	}
	return failure
}

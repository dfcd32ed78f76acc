package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
)

// join makes the loop a member of its group, once the cluster has answered.
func (l *loop) join() (leave func()) {
	if l.topics.awaitAnswer(l.ctx) != nil {
		return func() {}
	}
	l.warnOfKafkaOffsets()
	if l.needsAnchors() {
		l.tasks.Go(l.keepAnchors)
		l.awaitAnchors()
	}
	topics := l.topics.wanted()
	leave, err := l.src.Join(l.cfg.Group, topics, member{l})
	if err != nil {
		l.fail(fmt.Errorf("join group %q: %w", l.cfg.Group, err))
		return func() {}
	}
	if l.store.claimer != nil {
		l.tasks.Go(l.audit)
	}
	if l.cfg.TopicPattern != nil {
		l.tasks.Go(func() { l.followPattern(topics) })
	}
	return leave
}

// warnOfKafkaOffsets is for a group that has kept its positions in Kafka so far. It
// comes before the join, while the store still shows what is missing.
func (l *loop) warnOfKafkaOffsets() {
	if l.cfg.KafkaOffsets == nil {
		return
	}
	ctx, cancel := context.WithTimeout(l.ctx, grace)
	defer cancel()
	inKafka, _ := l.cfg.KafkaOffsets(ctx) // the join meets the same errors
	if len(inKafka) == 0 {
		return
	}
	stored := map[Key]bool{}
	listed, _ := l.store.List(ctx) // it only saves reads
	for _, p := range listed {
		stored[KeyOf(p)] = true
	}
	topics := l.topics.wanted()
	ignored := slices.DeleteFunc(inKafka, func(p offsetstore.Position) bool {
		if stored[KeyOf(p)] || !slices.Contains(topics, p.Topic) {
			return true
		}
		found, err := l.store.Store.Get(ctx, p.Topic, p.Partition)
		return found != nil || err != nil
	})
	if len(ignored) > 0 {
		l.log.logger.Warn("offsetstore: the group has offsets in Kafka for partitions with nothing stored; they are ignored, and OnMissing applies. "+
			"To start from them, stop the group and run `offsetstore copy` from Kafka to the store",
			"group", l.cfg.Group, "partitions", len(ignored), "topic", ignored[0].Topic, "partition", ignored[0].Partition, "offset", ignored[0].Offset)
	}
}

// followPattern keeps the member's topics the same as the loop's.
func (l *loop) followPattern(topics []string) {
	for l.topics.until(l.ctx, func(map[string]*topic) bool { return !slices.Equal(topics, l.topics.names) }) == nil {
		topics = l.topics.wanted()
		l.src.Subscribe(topics)
	}
}

// awaitAnchors comes before the join, so that their claims seldom fence an owner.
func (l *loop) awaitAnchors() {
	ctx, cancel := context.WithTimeout(l.ctx, arrivalPatience)
	defer cancel()
	_ = l.topics.until(ctx, func(known map[string]*topic) bool { // or else the other topics go ahead
		for _, t := range known {
			if t.settled < t.now.Partitions {
				return false
			}
		}
		return true
	})
}

// member is the loop as a Listener.
type member struct{ l *loop }

func (m member) Assigned(keys []Key) {
	m.l.groupDown.note(nil)
	m.l.startPartitions(keys, false)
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
	case errors.As(err, new(Fatal)):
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
	moved := func(key Key) (ours int64, differs bool) {
		ours = l.store.position(key).Offset
		stored, err := l.store.Store.Get(ctx, key.Topic, key.Partition)
		failure = cmp.Or(failure, err)
		return ours, err == nil && (stored == nil || stored.Offset != ours)
	}
	suspects := map[*run]int64{}
	for _, key := range keys {
		if r := l.runOf(key); r != nil {
			if ours, differs := moved(key); differs {
				suspects[r] = ours
			}
		}
	}
	// Once could be a write of our own that is on its way.
	if len(suspects) > 0 && sleep(ctx, time.Second) {
		for r, before := range suspects {
			if ours, differs := moved(r.Key); differs && ours == before {
				r.interrupt(errMoved)
			}
		}
	}
	return failure
}

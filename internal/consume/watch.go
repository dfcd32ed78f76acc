package consume

import (
	"context"
	"errors"
	"maps"
	"strings"
	"time"
)

var errRecreated = errors.New("the topic has a new ID")

// watch follows the topics' metadata until the loop ends.
func (l *loop[R]) watch() {
	answered := false
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, watchInterval) {
		ctx, cancel := context.WithTimeout(l.ctx, requestTimeout)
		topics, err := l.src.Topics(ctx, l.cfg.Topics)
		cancel()
		switch {
		case l.ctx.Err() != nil:
			if !answered && err != nil {
				l.log.warn("stopped before the Kafka broker had answered", strings.Join(l.cfg.Topics, ","), err)
			}
		case isPermanent(err):
			l.fail(err)
		case err != nil:
			l.log.warn("cannot reach the Kafka broker; still trying", strings.Join(l.cfg.Topics, ","), err)
		default:
			answered = true
			l.reconcile(topics)
			if len(topics) == len(l.cfg.Topics) {
				pause = watchInterval
			}
		}
		if !sleep(l.ctx, pause) {
			return
		}
	}
}

// reconcile makes the owners match the partitions that exist, or leaves that to
// the group.
func (l *loop[R]) reconcile(topics map[string]Topic) {
	var added, gone []Key
	l.mu.Lock()
	first := l.initial == nil
	if first {
		l.initial = map[string]Topic{}
		maps.Copy(l.initial, topics)
	}
	for key, o := range l.owned {
		if topic, exists := topics[key.Topic]; exists && key.Partition >= topic.Partitions && l.cfg.Group == "" {
			gone = append(gone, key)
		} else if exists {
			o.interruptUnless(topic.ID)
		}
	}
	for name, topic := range topics {
		for partition := range topic.Partitions {
			if key := (Key{name, partition}); l.owned[key] == nil {
				added = append(added, key)
			}
		}
	}
	l.mu.Unlock()

	for _, name := range l.cfg.Topics {
		if _, exists := topics[name]; !exists {
			l.log.warn("the topic does not exist; waiting for it", name, nil)
		}
	}
	switch {
	case l.cfg.Group == "":
		l.drop(gone, errRevoked)
		l.take(added, first)
	case first:
		l.catchUpWithGroup()
		l.member = l.join()
	}
}

// isNew reports whether the partition did not exist when the loop started.
func (l *loop[R]) isNew(key Key, topicID string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	initial := l.initial[key.Topic]
	return key.Partition >= initial.Partitions || differ(initial.ID, topicID)
}

// differ reports whether two topic IDs are both known and not the same.
func differ(a, b string) bool { return a != "" && b != "" && a != b }

package loop

import (
	"context"
	"math"
	"strings"
	"sync"
	"time"
)

// topics is what the loop has heard of its topics.
type topics struct {
	mu      sync.Mutex
	known   map[string]*topic
	changed chan struct{} // closed at the next change
}

type topic struct {
	now Topic
	// original is the topic as it was at the consumer's start or, under Latest in a
	// group, at the group's. Partitions beyond it are new.
	original Topic
	settled  int32 // the partitions below it may be claimed; see anchor.go
}

func newTopics() *topics { return &topics{known: map[string]*topic{}, changed: make(chan struct{})} }

// update changes what is known, and wakes those who wait.
func (t *topics) update(change func(known map[string]*topic)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(t.known)
	close(t.changed)
	t.changed = make(chan struct{})
}

// until waits for a condition of what is known.
func (t *topics) until(ctx context.Context, holds func(known map[string]*topic) bool) error {
	for {
		t.mu.Lock()
		ok, changed := holds(t.known), t.changed
		t.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// await returns once the partition's topic exists, which costs no request. isNew
// means that the partition came after the start, and so did all its records.
func (t *topics) await(ctx context.Context, key Key) (isNew bool, err error) {
	err = t.until(ctx, func(known map[string]*topic) bool {
		t := known[key.Topic]
		if t == nil || key.Partition >= t.settled || t.now.Partitions == 0 {
			return false
		}
		isNew = key.Partition >= t.original.Partitions || differ(t.original.ID, t.now.ID)
		return true
	})
	return isNew, err
}

// differ reports whether two topic IDs are both known and not the same.
func differ(a, b string) bool { return a != "" && b != "" && a != b }

// watchTopics follows the topics' metadata until the loop ends.
func (l *loop) watchTopics() {
	var pause backoff
	for answered := false; ; {
		asked := time.Now()
		ctx, cancel := context.WithTimeout(l.ctx, requestTimeout)
		answer, err := l.src.Topics(ctx, l.cfg.Topics)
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
			if l.learn(answer, pause.pause == longestPause) {
				pause.pause = longestPause
			}
			l.reconcile(answer, asked, !answered)
			answered = true
		}
		if !pause.sleep(l.ctx) {
			return
		}
	}
}

// learn takes an answer in, and reports whether all topics exist.
func (l *loop) learn(answer map[string]Topic, overdue bool) (complete bool) {
	var missing, unheard []string
	l.topics.update(func(known map[string]*topic) {
		for _, name := range l.cfg.Topics {
			now, heard := answer[name]
			switch {
			case !heard && known[name] == nil:
				unheard = append(unheard, name)
			case !heard:
			case known[name] == nil:
				known[name] = &topic{now: now, original: now}
				if !l.needsAnchors() {
					known[name].settled = math.MaxInt32
				}
			default:
				known[name].now = now
			}
			if heard && now.Partitions == 0 {
				missing = append(missing, name)
			}
		}
	})
	for _, name := range missing {
		l.log.warn("the topic does not exist; waiting for it", name, nil)
	}
	if overdue && len(unheard) > 0 {
		l.log.warn("the brokers cannot say whether the topic exists; still asking", strings.Join(unheard, ","), nil)
	}
	return len(missing) == 0 && len(unheard) == 0
}

// reconcile ends the runs whose topic has gone, and without a group makes the
// partitions match those that exist.
func (l *loop) reconcile(answer map[string]Topic, asked time.Time, atStart bool) {
	var added, gone []Key
	l.mu.Lock()
	for key, p := range l.partitions {
		now, heard := answer[key.Topic]
		// A run that began since may know better than this answer.
		if r := p.run.Load(); heard && r != nil && r.began.Before(asked) && (now.Partitions == 0 || differ(r.topicID, now.ID)) {
			r.interrupt(errOtherTopic)
		}
		if now.Partitions > 0 && key.Partition >= now.Partitions {
			gone = append(gone, key)
		}
	}
	for name, now := range answer {
		for partition := range now.Partitions {
			if key := (Key{name, partition}); l.partitions[key] == nil {
				added = append(added, key)
			}
		}
	}
	l.mu.Unlock()
	if l.cfg.Group == "" {
		l.dropPartitions(gone, func(p *partition) { p.revoke() })
		l.startPartitions(added, atStart)
	}
}

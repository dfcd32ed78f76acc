package loop

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// topics is what the loop has heard of its topics.
type topics struct {
	mu       sync.Mutex
	names    []string // sorted: those of Config.Topics, and those that match and exist
	answered bool
	known    map[string]Topic
	changed  chan struct{} // closed at the next change

	// atStart is the first answer. It is set once, before answered.
	atStart map[string]Topic
}

func newTopics(names []string) *topics {
	return &topics{names: names, known: map[string]Topic{}, changed: make(chan struct{})}
}

// wanted returns the topics to read, in a slice that is never changed.
func (t *topics) wanted() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.names
}

func (t *topics) hasAnswer() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.answered
}

func (t *topics) awaitAnswer(ctx context.Context) error {
	return t.until(ctx, func(map[string]Topic) bool { return t.answered })
}

// update changes what is known, and wakes those who wait.
func (t *topics) update(change func(known map[string]Topic)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(t.known)
	close(t.changed)
	t.changed = make(chan struct{})
}

// until waits for a condition of what is known.
func (t *topics) until(ctx context.Context, holds func(known map[string]Topic) bool) error {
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

// await returns once a topic exists, which costs no request.
func (t *topics) await(ctx context.Context, name string) error {
	return t.until(ctx, func(known map[string]Topic) bool { return known[name].Partitions > 0 })
}

// differ reports whether two topic IDs are both known and not the same.
func differ(a, b string) bool { return a != "" && b != "" && a != b }

const (
	lookEvery  = 2 * time.Second // at the topics, once all exist
	matchEvery = 3 * time.Second // the least time between two listings of all topics, for TopicPattern
	settleTime = 3 * time.Second // for a topic that was just created to reach every broker
)

// watchTopics follows the topics' metadata until the loop ends.
func (l *loop) watchTopics() {
	var pause checkpoint.Backoff
	var matched time.Time
	var heard time.Time // when the cluster first answered
	for err := error(nil); ; {
		complete := false
		asked, answered := time.Now(), l.topics.hasAnswer()
		l.brokersDown.note(cmp.Or(err, errWaiting))
		ctx, cancel := context.WithTimeout(l.ctx, requestTimeout)
		var answer map[string]Topic
		err = nil
		if l.cfg.TopicPattern != nil && (!answered || !l.cfg.StopAtEnd && time.Since(matched) >= matchEvery) {
			matched, err = asked, l.match(ctx)
		}
		names := l.topics.wanted()
		if err == nil {
			answer, err = l.src.Topics(ctx, names)
		}
		cancel()
		l.brokersDown.note(err)
		switch {
		case l.ctx.Err() != nil:
			if !answered && err != nil {
				l.log.warn("stopped before the Kafka broker had answered", strings.Join(names, ","), err)
			}
		case checkpoint.IsPermanent(err):
			l.fail(err)
		case err != nil:
			l.log.warn("cannot reach the Kafka broker; still trying", strings.Join(names, ","), err)
		default:
			if l.ends != nil {
				l.takeEnds(answer)
			}
			heard = cmp.Or(heard, asked)
			complete = l.learn(names, answer, time.Since(heard) > settleTime)
			l.reconcile(answer, asked)
		}
		wait := lookEvery
		if !complete {
			wait = pause.Next()
		}
		if !sleep(l.ctx, wait) {
			return
		}
	}
}

// match adds the topics that TopicPattern matches.
func (l *loop) match(ctx context.Context) error {
	names, err := l.src.TopicNames(ctx)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !l.cfg.TopicPattern.MatchString(name) })
	t := l.topics
	t.update(func(map[string]Topic) {
		t.names = slices.Compact(slices.Sorted(slices.Values(append(names, t.names...))))
	})
	if len(t.wanted()) == 0 {
		l.log.warn("no topic matches TopicPattern", l.cfg.TopicPattern.String(), nil)
	}
	return nil
}

// isNamed tells a topic that is waited for from one that only matches.
func (l *loop) isNamed(topic string) bool {
	_, named := slices.BinarySearch(l.cfg.Topics, topic)
	return named
}

// learn takes an answer in, and reports whether all topics exist.
func (l *loop) learn(names []string, answer map[string]Topic, overdue bool) (complete bool) {
	var missing, unheard, deleted []string
	t := l.topics
	t.update(func(known map[string]Topic) {
		for _, name := range names {
			now, heard := answer[name]
			if _, before := known[name]; heard {
				known[name] = now
			} else if !before {
				unheard = append(unheard, name)
			}
			switch {
			case !heard || now.Partitions > 0:
			case l.isNamed(name):
				missing = append(missing, name)
			default:
				deleted = append(deleted, name)
			}
		}
		if !t.answered {
			t.atStart, t.answered = WithUnheard(answer, names), true
		}
		t.names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(deleted, name) })
	})
	for _, name := range deleted {
		if l.ends != nil {
			l.ends.forget(name)
		}
	}
	for _, name := range missing {
		if l.ends != nil && overdue {
			l.fail(fmt.Errorf("offsetstore: topic %q has no end to stop at: %w", name, kerr.UnknownTopicOrPartition))
		}
		l.log.warn("the topic does not exist; waiting for it", name, nil)
	}
	if overdue && len(unheard) > 0 {
		l.log.warn("the brokers cannot say whether the topic exists; still asking", strings.Join(unheard, ","), nil)
	}
	return len(missing) == 0 && len(unheard) == 0
}

// WithUnheard adds to an answer the topics of which the cluster was not sure.
func WithUnheard(answer map[string]Topic, names []string) map[string]Topic {
	all := map[string]Topic{}
	for _, name := range names {
		all[name] = Topic{Partitions: -1}
	}
	maps.Copy(all, answer)
	return all
}

// reconcile ends the runs whose topic has gone, and without a group makes the
// partitions match those that exist.
func (l *loop) reconcile(answer map[string]Topic, asked time.Time) {
	var added, gone []Key
	l.mu.Lock()
	for key, p := range l.partitions {
		now, heard := answer[key.Topic]
		// A run that began since may know better than this answer.
		if r := p.run.Load(); heard && r != nil && r.began.Before(asked) && (now.Partitions == 0 || differ(r.topicID, now.ID)) {
			r.interrupt(ErrOtherTopic)
		}
		if heard && key.Partition >= now.Partitions && (now.Partitions > 0 || !l.isNamed(key.Topic)) {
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
		l.startPartitions(added)
	}
}

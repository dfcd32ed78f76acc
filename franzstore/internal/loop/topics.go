package loop

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// topics is what the loop has heard of its topics.
type topics struct {
	mu       sync.Mutex
	names    []string // sorted: those of Config.Topics, and those that match and exist
	answered bool
	known    map[string]*topic
	changed  chan struct{} // closed at the next change
}

type topic struct {
	now Topic
	// original is the topic as it was at the consumer's start or, under Latest in a
	// group, at the group's. Partitions beyond it are new.
	original Topic
	settled  int32 // the partitions below it may be claimed; see anchor.go
}

func newTopics(names []string) *topics {
	return &topics{names: names, known: map[string]*topic{}, changed: make(chan struct{})}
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
	return t.until(ctx, func(map[string]*topic) bool { return t.answered })
}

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

// matchEvery is the least time between two listings of all topics, for TopicPattern.
const matchEvery = 3 * time.Second

// watchTopics follows the topics' metadata until the loop ends.
func (l *loop) watchTopics() {
	var pause Backoff
	var matched time.Time
	for err := error(nil); ; {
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
		case IsPermanent(err):
			l.fail(err)
		case err != nil:
			l.log.warn("cannot reach the Kafka broker; still trying", strings.Join(names, ","), err)
		default:
			if l.ends != nil {
				l.takeEnds(answer)
			}
			if l.learn(names, answer, pause.Last == longestPause) {
				pause.Last = longestPause
			}
			l.reconcile(answer, asked, !answered)
		}
		if !pause.Sleep(l.ctx) {
			return
		}
	}
}

// match adds the topics that TopicPattern matches. One that was not there at the first
// answer is known as a topic that did not exist, so all its partitions are new.
func (l *loop) match(ctx context.Context) error {
	names, err := l.src.TopicNames(ctx)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !l.cfg.TopicPattern.MatchString(name) })
	t := l.topics
	t.update(func(known map[string]*topic) {
		for _, name := range names {
			if _, wanted := slices.BinarySearch(t.names, name); t.answered && !wanted && known[name] == nil {
				known[name] = l.newTopic(Topic{})
			}
		}
		t.names = slices.Compact(slices.Sorted(slices.Values(append(names, t.names...))))
	})
	if len(t.wanted()) == 0 {
		l.log.warn("no topic matches TopicPattern", l.cfg.TopicPattern.String(), nil)
	}
	return nil
}

func (l *loop) newTopic(now Topic) *topic {
	if l.needsAnchors() {
		return &topic{now: now, original: now}
	}
	return &topic{now: now, original: now, settled: math.MaxInt32}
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
	t.update(func(known map[string]*topic) {
		for _, name := range names {
			now, heard := answer[name]
			switch {
			case !heard && known[name] == nil:
				unheard = append(unheard, name)
			case !heard:
			case known[name] == nil:
				known[name] = l.newTopic(now)
			default:
				known[name].now = now
			}
			switch {
			case !heard || now.Partitions > 0:
			case l.isNamed(name):
				missing = append(missing, name)
			default:
				deleted = append(deleted, name)
			}
		}
		t.answered = true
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

// reconcile ends the runs whose topic has gone, and without a group makes the
// partitions match those that exist.
func (l *loop) reconcile(answer map[string]Topic, asked time.Time, atStart bool) {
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
		l.startPartitions(added, atStart)
	}
}

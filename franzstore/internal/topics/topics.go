// Package topics follows which topics and partitions exist. It knows nothing of positions or handlers.
package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/alarm"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// Cluster is the part of Kafka that a Watcher needs.
type Cluster interface {
	Topics(ctx context.Context, names []string) (map[string]source.Topic, error)
	TopicNames(ctx context.Context) ([]string, error)
}

// Config says which topics are wanted.
type Config struct {
	Named     []string // sorted
	Pattern   *regexp.Regexp
	MatchOnce bool // topics that match later are not wanted
}

// View is one answer of the cluster. It is never changed.
type View struct {
	Names   []string                // sorted: those that are named, and those that match and exist
	Topics  map[string]source.Topic // without those of which the cluster was not sure
	Missing []string                // named ones that do not exist
	Asked   time.Time
	Settled bool // a topic that was created just before the start has had the time to show

	next chan struct{} // closed once there is a newer one
}

// IsGone reports whether a partition is known not to exist, or is no longer wanted.
func (v *View) IsGone(key source.Key) bool {
	topic, heard := v.Topics[key.Topic]
	_, wanted := slices.BinarySearch(v.Names, key.Topic)
	return !wanted || heard && key.Partition >= topic.Partitions
}

// Watcher asks the cluster again and again.
type Watcher struct {
	cfg     Config
	cluster Cluster
	log     *alarm.Log

	first, latest        atomic.Pointer[View]
	answered             chan struct{}
	brokersDown, missing alarm.Trouble
}

// New returns a Watcher, which asks nothing until Run.
func New(cfg Config, cluster Cluster, log *alarm.Log) *Watcher {
	return &Watcher{cfg: cfg, cluster: cluster, log: log, answered: make(chan struct{})}
}

// First waits for the first answer. It is nil if ctx ends before that, as is Next.
func (w *Watcher) First(ctx context.Context) *View {
	wait.For(ctx, w.answered)
	return w.first.Load()
}

// Latest is nil until the first answer.
func (w *Watcher) Latest() *View { return w.latest.Load() }

// Next waits for an answer that is newer than v, and returns the latest.
func (w *Watcher) Next(ctx context.Context, v *View) *View {
	if !wait.For(ctx, v.next) {
		return nil
	}
	return w.Latest()
}

// Trouble says what has been wrong for longer than patience.
func (w *Watcher) Trouble(patience time.Duration) error {
	if w.Latest() == nil {
		return errors.Join(errors.New("the consumer has not started"), w.brokersDown.Beyond(0, "the brokers have not answered"))
	}
	return errors.Join(w.brokersDown.Beyond(patience, "the brokers have not answered"), w.missing.Beyond(patience, "a topic has been waited for"))
}

const (
	lookEvery  = 2 * time.Second // at the topics, once all exist
	matchEvery = 3 * time.Second // the least time between two listings of all topics, for a pattern
	// SettleTime is for a topic that was just created to reach every broker.
	SettleTime = 3 * time.Second
)

// Run returns nil when ctx ends, or an error that waiting will not cure.
func (w *Watcher) Run(ctx context.Context) error {
	var pause checkpoint.Backoff
	var matched time.Time
	var err error
	for names := w.cfg.Named; ; {
		asked, isFirst, complete := time.Now(), w.Latest() == nil, false
		w.brokersDown.Set(cmp.Or(err, alarm.ErrWaiting))
		match := w.cfg.Pattern != nil && (isFirst || !w.cfg.MatchOnce && time.Since(matched) >= matchEvery)
		if match {
			matched = asked
		}
		var answer map[string]source.Topic
		names, answer, err = w.ask(ctx, names, match)
		w.brokersDown.Set(err)
		switch {
		case ctx.Err() != nil:
			if isFirst && err != nil {
				w.log.Warn("stopped before the Kafka broker had answered", strings.Join(names, ","), err)
			}
			return nil
		case checkpoint.IsPermanent(err):
			return err
		case err != nil:
			w.log.Warn("cannot reach the Kafka broker; still trying", strings.Join(names, ","), err)
		default:
			names, complete = w.publish(names, answer, asked)
		}
		if complete {
			wait.Sleep(ctx, lookEvery)
		} else {
			pause.Sleep(ctx)
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

func (w *Watcher) ask(ctx context.Context, names []string, match bool) ([]string, map[string]source.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, source.RequestTimeout)
	defer cancel()
	if match {
		all, err := w.cluster.TopicNames(ctx)
		if err != nil {
			return names, nil, err
		}
		all = slices.DeleteFunc(all, func(name string) bool { return !w.cfg.Pattern.MatchString(name) })
		if names = slices.Compact(slices.Sorted(slices.Values(append(all, names...)))); len(names) == 0 {
			w.log.Warn("no topic matches TopicPattern", w.cfg.Pattern.String(), nil)
		}
	}
	answer, err := w.cluster.Topics(ctx, names)
	return names, answer, err
}

// publish returns the names that are still wanted, and whether all of them exist.
func (w *Watcher) publish(names []string, answer map[string]source.Topic, asked time.Time) (_ []string, complete bool) {
	before := w.Latest()
	v := &View{Topics: answer, Asked: asked, next: make(chan struct{})}
	v.Settled = before != nil && time.Since(w.first.Load().Asked) > SettleTime
	var unheard []string
	for _, name := range names {
		topic, heard := answer[name]
		_, named := slices.BinarySearch(w.cfg.Named, name)
		switch {
		case !heard:
			unheard = append(unheard, name)
		case topic.Partitions > 0:
		case named:
			v.Missing = append(v.Missing, name)
			w.log.Warn("the topic does not exist; waiting for it", name, nil)
		default:
			continue
		}
		v.Names = append(v.Names, name)
	}
	switch {
	case len(v.Missing) > 0:
		w.missing.Set(fmt.Errorf("%q does not exist", v.Missing[0]))
	case len(unheard) > 0:
		w.missing.Set(fmt.Errorf("the brokers cannot say whether %q exists", unheard[0]))
		if lasted, _ := w.missing.Get(); lasted > SettleTime {
			w.log.Warn("the brokers cannot say whether the topic exists; still asking", strings.Join(unheard, ","), nil)
		}
	default:
		w.missing.Set(nil)
	}
	if w.latest.Store(v); before == nil {
		w.first.Store(v)
		close(w.answered)
	} else {
		close(before.next)
	}
	return v.Names, len(v.Missing)+len(unheard) == 0
}

// WithUnheard adds to an answer the topics of which the cluster was not sure.
func WithUnheard(answer map[string]source.Topic, names []string) map[string]source.Topic {
	all := map[string]source.Topic{}
	for _, name := range names {
		all[name] = source.Topic{Partitions: -1}
	}
	maps.Copy(all, answer)
	return all
}

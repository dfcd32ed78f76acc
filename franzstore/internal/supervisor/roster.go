package supervisor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/topics"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// roster has the partitions that this consumer is to read.
type roster struct {
	c         *consumer
	lettingGo chan struct{} // a lock, held from the end of partitions until their commit is over

	mu         sync.Mutex
	partitions map[source.Key]*partition
}

func newRoster(c *consumer) *roster {
	return &roster{c: c, lettingGo: make(chan struct{}, 1), partitions: map[source.Key]*partition{}}
}

func (ro *roster) get(key source.Key) *partition {
	ro.mu.Lock()
	defer ro.mu.Unlock()
	return ro.partitions[key]
}

func (ro *roster) all() []*partition {
	ro.mu.Lock()
	defer ro.mu.Unlock()
	return slices.Collect(maps.Values(ro.partitions))
}

// arrivalTimeout keeps a partition whose broker is slow from holding up those that came with it.
const arrivalTimeout = 2 * time.Second

// start passes over those that are running. None is fetched until each has its position, or
// arrivalTimeout is up. So a bad one stops the consumer before any record is handled, and
// the first fetch has them all.
func (ro *roster) start(keys []source.Key) {
	c := ro.c
	ro.mu.Lock()
	defer ro.mu.Unlock()
	keys = slices.DeleteFunc(keys, func(key source.Key) bool { return ro.partitions[key] != nil })
	if c.ctx.Err() != nil || len(keys) == 0 {
		return
	}
	var unclaimed atomic.Int64
	unclaimed.Store(int64(len(keys)))
	release := c.feed.Gather()
	timer := time.AfterFunc(arrivalTimeout, release)
	for _, key := range keys {
		p := &partition{Key: key, c: c, done: make(chan struct{}), seekTurn: make(chan struct{}, 1)}
		wait.Signal(p.seekTurn)
		p.ctx, p.cancel = context.WithCancel(c.ctx)
		ro.partitions[key] = p
		claimed := sync.OnceFunc(func() {
			if unclaimed.Add(-1) == 0 {
				timer.Stop()
				release()
			}
		})
		go func() {
			defer close(p.done)
			defer claimed()
			c.result.fail(p.live(claimed))
		}()
	}
}

// follow ends the runs whose topic has gone, and without a group makes the partitions
// match those that exist.
func (ro *roster) follow(v *topics.View) {
	var added, gone []source.Key
	for _, p := range ro.all() {
		now, heard := v.Topics[p.Topic]
		// A run that began since may know better than this answer.
		if r := p.run(); heard && r != nil && r.began.Before(v.Asked) && (now.Partitions == 0 || source.IsOtherTopic(r.topicID, now.ID)) {
			r.stream.End(delivery.Restarted, source.ErrOtherTopic)
		}
		if v.IsGone(p.Key) && !slices.Contains(v.Missing, p.Topic) {
			gone = append(gone, p.Key)
		}
	}
	if ro.c.cfg.Group != "" {
		return
	}
	for name, now := range v.Topics {
		for partition := range now.Partitions {
			added = append(added, source.Key{Topic: name, Partition: partition})
		}
	}
	ro.drop(gone, delivery.Revoked)
	ro.start(added)
}

// drop ends partitions while the consumer goes on.
func (ro *roster) drop(keys []source.Key, end delivery.End) {
	var leaving []*partition
	for _, key := range keys {
		if p := ro.get(key); p != nil {
			p.leave(end)
			leaving = append(leaving, p)
		}
	}
	err := ro.remove(leaving)
	if failure := withoutEnded(err); failure != nil {
		ro.c.result.failCommit(failure)
	} else if err != nil {
		ro.c.log.Warn("a partition had ended before its last commit, so its last records will be repeated", "", err)
	}
}

// close returns the error of the last commit, once the consumer's context has ended.
func (ro *roster) close() error { return ro.remove(ro.all()) }

// remove waits for partitions that were told to end, and commits them.
func (ro *roster) remove(leaving []*partition) error {
	ro.lettingGo <- struct{}{}
	defer func() { <-ro.lettingGo }()
	var runs []*run
	for _, p := range leaving {
		if <-p.done; ro.get(p.Key) != p {
			continue // a revoke and the stop have met
		}
		if r := p.run(); r != nil {
			runs = append(runs, r)
		}
		ro.mu.Lock()
		delete(ro.partitions, p.Key)
		ro.mu.Unlock()
	}
	return ro.letGo(runs...)
}

// letGo commits runs that have ended, in one batch. It tries for as long as the store is
// waited for, but no longer than the grace once the consumer has stopped. Hooks get time on top.
func (ro *roster) letGo(runs ...*run) error {
	if len(runs) == 0 {
		return nil
	}
	parts := make([]*checkpoint.Partition, len(runs))
	for i, r := range runs {
		parts[i] = r.part
	}
	c, patience := ro.c, ro.c.patience
	if c.ctx.Err() != nil {
		patience = delivery.Grace
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), patience+c.hooks.allowance)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer context.AfterFunc(c.ctx, func() { c.hooks.sleepBeside(ctx, delivery.Grace); giveUp(context.DeadlineExceeded) })()
	return c.cp.Revoke(ctx, parts...)
}

package loop

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// partition is one that this consumer is to read.
type partition struct {
	Key
	untilRevoked context.Context // ends when it is revoked, or the loop stops
	revoke       context.CancelFunc
	untilLost    context.Context // and also when it is lost
	lose         context.CancelFunc
	done         chan struct{}

	// run is nil between runs. The last one stays, for whoever ended the partition
	// to commit together with the others.
	run atomic.Pointer[run]

	brokenTransactions int     // since the last that committed
	down               trouble // a run has failed, and none has worked since
	refusedAt          *int64  // the position at which the store last ended a run
}

// arrivalPatience keeps a partition whose broker is slow from holding up those that
// came with it.
const arrivalPatience = 2 * time.Second

// startPartitions passes over those that are running. None is fetched until each has
// its position, or arrivalPatience is up. So a bad one stops the consumer before any record is
// handled, and the first fetch has them all.
func (l *loop) startPartitions(keys []Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	keys = slices.DeleteFunc(keys, func(key Key) bool { return l.partitions[key] != nil })
	if l.ctx.Err() != nil || len(keys) == 0 {
		return
	}
	var untried atomic.Int64
	untried.Store(int64(len(keys)))
	release := l.feed.gather()
	timer := time.AfterFunc(arrivalPatience, release)
	for _, key := range keys {
		p := &partition{Key: key, done: make(chan struct{})}
		p.untilRevoked, p.revoke = context.WithCancel(l.ctx)
		p.untilLost = p.untilRevoked
		if l.cfg.Group != "" {
			p.untilLost, p.lose = context.WithCancel(p.untilRevoked)
		}
		l.partitions[key] = p
		go func() {
			defer close(p.done)
			tried := sync.OnceFunc(func() {
				if untried.Add(-1) == 0 {
					timer.Stop()
					release()
				}
			})
			defer tried()
			l.repeatRuns(p, tried)
		}()
	}
}

// repeatRuns goes on until the partition is taken away or the loop has to fail.
func (l *loop) repeatRuns(p *partition, claimed func()) {
	ctx := p.untilLost
	if !l.awaitSubscription(ctx) {
		return
	}
	last, err := l.prepare(ctx, p.Key)
	if err != nil {
		return
	}
	part, err := l.claims.Claim(ctx, p.Topic, p.Partition)
	for err == nil {
		r := l.newRun(p, part, last)
		claimed()
		if err = r.consume(); ctx.Err() != nil {
			break
		}
		if err = l.endRun(p, r, err); errors.Is(err, checkpoint.ErrRecordsLost) {
			break
		}
		part, err = l.claims.Reclaim(ctx, part, err)
	}
	if errors.Is(err, checkpoint.ErrRecordsLost) || l.ctx.Err() == nil && (ctx.Err() == nil || checkpoint.IsPermanent(err)) {
		l.fail(err)
	}
}

// prepare waits for the partition's topic, and returns where StopAtEnd stops it, or nil.
func (l *loop) prepare(ctx context.Context, key Key) (*end, error) {
	if err := l.topics.await(ctx, key.Topic); err != nil || l.ends == nil {
		return nil, err
	}
	return l.ends.await(ctx, key)
}

// confirm is checkpoint.Subscription.Confirm.
func (l *loop) confirm(ctx context.Context) error {
	if l.cfg.Group == "" {
		return nil
	}
	return l.src.Confirm(ctx)
}

// endRun commits a run that cause has ended. It returns what the next claim is to judge:
// cause if that is permanent, else why the partition had ended by itself, else cause. nil
// means that nothing was wrong.
func (l *loop) endRun(p *partition, r *run, cause error) error {
	defer p.run.Store(nil)
	if r.hasWorked() {
		p.down.note(nil)
	}
	p.refusedAt = nil
	if errors.As(cause, new(checkpoint.StoreError)) {
		p.refusedAt = new(r.part.Next())
	}
	if errors.Is(cause, errRedeliver) {
		cause = nil
	} else if !errors.As(cause, new(*offsetstore.Error)) {
		cause = p.Wrap("read", cause)
	}

	err := l.letGo(r)
	if failure := withoutEnded(err); failure != nil {
		if checkpoint.IsPermanent(cause) && !errors.Is(cause, checkpoint.ErrRecordsLost) {
			l.fail(cause)
		}
		l.failCommit(failure) // it has been tried for long enough
		return nil
	}
	if !checkpoint.IsPermanent(cause) {
		cause = cmp.Or(err, cause)
	}
	if cause != nil {
		p.down.note(cause)
	}
	return cause
}

// dropPartitions ends partitions while the loop goes on.
func (l *loop) dropPartitions(keys []Key, end func(*partition)) {
	for _, key := range keys {
		if p := l.partition(key); p != nil {
			end(p)
		}
	}
	l.lettingGo <- struct{}{}
	defer func() { <-l.lettingGo }()
	err := l.letGo(l.endPartitions(keys)...)
	if failure := withoutEnded(err); failure != nil {
		l.failCommit(failure)
	} else if err != nil {
		l.log.warn("a partition had ended before its last commit, so its last records will be repeated", "", err)
	}
}

// endPartitions waits for partitions that were told to end, and returns their runs.
func (l *loop) endPartitions(keys []Key) (runs []*run) {
	for _, key := range keys {
		p := l.partition(key)
		if p == nil {
			continue
		}
		<-p.done
		p.revoke() // frees a lost one's context
		if r := p.run.Load(); r != nil {
			runs = append(runs, r)
		}
		l.mu.Lock()
		delete(l.partitions, key)
		l.mu.Unlock()
	}
	return runs
}

// letGo commits runs that have ended, in one batch. It tries for as long as the
// store is waited for, but no longer than grace once the loop has stopped.
func (l *loop) letGo(runs ...*run) error {
	if len(runs) == 0 {
		return nil
	}
	parts := make([]*checkpoint.Partition, len(runs))
	for i, r := range runs {
		parts[i] = r.part
	}
	patience := l.patience
	if l.ctx.Err() != nil {
		patience = grace
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), patience)
	defer cancel()
	if patience > grace {
		defer context.AfterFunc(l.ctx, func() { sleep(ctx, grace); cancel() })()
	}
	return l.cp.Revoke(ctx, parts...)
}

// withoutEnded returns a last commit's error less the partitions that had ended by themselves.
func withoutEnded(err error) error { return Without(err, checkpoint.ErrRevoked) }

func (l *loop) partition(key Key) *partition {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.partitions[key]
}

func (l *loop) runOf(key Key) *run {
	if p := l.partition(key); p != nil {
		return p.run.Load()
	}
	return nil
}

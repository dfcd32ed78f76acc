package loop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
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
	down               trouble // it has no run that works
	refusedAt          *int64  // the position at which the store last ended a run
}

// arrivalPatience keeps a partition whose broker is slow from holding up those that
// came with it.
const arrivalPatience = 2 * time.Second

// startPartitions passes over those that are running. None is fetched until each has
// had a try at its position. So a bad one stops the consumer before any record is
// handled, and the first fetch has them all. atStart makes a failing store an error
// at once.
func (l *loop) startPartitions(keys []Key, atStart bool) {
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
			l.repeatRuns(p, atStart, tried)
		}()
	}
}

// repeatRuns goes on until the partition is taken away or the loop has to fail.
func (l *loop) repeatRuns(p *partition, atStart bool, tried func()) {
	var pause Backoff
	var storeDown time.Time // since when the store has been failing
	runFailed := false      // so an assignment alone does not show that the partition works
	p.down.note(errWaiting)
	for first := true; ; first = false {
		r, err := l.assign(p, first)
		assigned := err == nil
		if assigned {
			tried()
			if !runFailed {
				p.down.note(nil)
			}
			err = r.consume()
			runFailed = !errors.Is(err, errRedeliver)
			if r.hasWorked() {
				p.down.note(nil)
			}
			p.refusedAt = nil
			if errors.As(err, new(storeError)) {
				p.refusedAt = new(r.part.Next())
			}
			if r.part.Next() != r.from {
				storeDown = time.Time{}
			}
			if time.Since(r.began) > 2*longestPause {
				pause = Backoff{}
			}
			if p.untilLost.Err() == nil {
				err = l.endRun(p, r, err)
			}
		}

		p.down.note(err)
		storeFailed := errors.As(err, new(storeError))
		if !storeFailed {
			storeDown = time.Time{}
		} else if storeDown.IsZero() {
			storeDown = time.Now()
		}
		fenced := errors.Is(err, offsetstore.ErrFenced)
		switch {
		case errors.Is(err, checkpoint.ErrRecordsLost):
			l.fail(err)
			return
		case l.ctx.Err() != nil, p.untilLost.Err() != nil && !IsPermanent(err):
			return
		case errors.Is(err, errRedeliver):
		case fenced && l.cfg.Group != "":
			storeDown = time.Time{}
			l.log.warn("another member or an operator wrote a position; resuming from the store if the partition is still ours", p.Topic, err)
		case fenced, IsPermanent(err), storeFailed && (first && atStart && !assigned || time.Since(storeDown) > l.patience):
			l.fail(err)
			return
		case storeFailed:
			l.log.warn("the store is failing; still trying", p.Topic, err)
		case assigned || !first: // a broker often needs a moment with a new partition
			l.log.warn("reading a partition failed; checking its position and trying again", p.Topic, fmt.Errorf("partition %d: %w", p.Partition, err))
		}
		tried()
		if !pause.Sleep(p.untilLost) {
			return
		}
	}
}

// storeError is a failure of the store, which is not waited out for ever as one
// of the cluster is.
type storeError struct{ error }

func (e storeError) Unwrap() error { return e.error }

// assign reads or claims the position, and checks it against the log.
func (l *loop) assign(p *partition, first bool) (*run, error) {
	ctx := p.untilLost
	isNew, err := l.topics.await(ctx, p.Key)
	if err != nil {
		return nil, err
	}
	if !first {
		if err := l.mayClaimAgain(ctx, p.Key); err != nil {
			return nil, err
		}
	}
	var last *end
	if l.ends != nil && l.ends.isBinding(p.Key) {
		if last, err = l.ends.await(ctx, p.Key); err != nil {
			return nil, err
		}
	}
	var bounds checkpoint.Bounds
	var clusterErr error
	ask := func(ctx context.Context) (checkpoint.Bounds, error) {
		if ctx.Value(assigningKey{}) == nil { // the Monitor asks
			return l.src.Bounds(ctx, p.Key)
		}
		bounds, clusterErr = l.src.Bounds(ctx, p.Key)
		if bounds.Epochs != nil {
			bounds.Epochs = watchedEpochs{bounds, &clusterErr}
		}
		return bounds, clusterErr
	}
	assign := l.cp.Assign
	if isNew {
		assign = l.cp.AssignNew
	}
	part, err := assign(context.WithValue(ctx, assigningKey{}, true), p.Topic, p.Partition, ask)
	switch {
	case err == nil:
		return l.newRun(p, part, bounds, last.within(bounds)), nil
	case clusterErr != nil || bounds.End == math.MaxInt64:
		return nil, err
	}
	return nil, storeError{err}
}

type assigningKey struct{}

// watchedEpochs tells assign that a failure was the cluster's.
type watchedEpochs struct {
	of      checkpoint.Bounds
	failure *error
}

func (w watchedEpochs) EndOf(ctx context.Context, epoch int32) (end int64, err error) {
	end, *w.failure = w.of.Epochs.EndOf(ctx, epoch)
	return end, *w.failure
}

// mayClaimAgain comes before every claim but a partition's first. A claim is of no
// use while the log does not answer. And the last claim wins, so a member that has
// been put out of the group must not make one.
func (l *loop) mayClaimAgain(ctx context.Context, key Key) error {
	if _, err := l.src.Bounds(ctx, key); err != nil || l.cfg.Group == "" {
		return err
	}
	if err := l.src.Confirm(ctx); err != nil {
		return fmt.Errorf("the coordinator does not confirm that the partition is still ours: %w", err)
	}
	return nil
}

// endRun commits a run that cause has ended, and returns what matters more.
func (l *loop) endRun(p *partition, r *run, cause error) error {
	defer p.run.Store(nil)
	err := l.letGo(r)
	if failure := withoutFenced(err); failure != nil {
		if IsPermanent(cause) && !errors.Is(cause, checkpoint.ErrRecordsLost) {
			l.fail(cause)
		}
		l.failCommit(failure) // it has been tried for long enough
		return cause
	}
	if IsPermanent(cause) {
		return cause
	}
	return cmp.Or(err, cause)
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
	if failure := withoutFenced(err); failure != nil {
		l.failCommit(failure)
	} else if err != nil {
		l.log.warn("a partition was claimed by another before its last commit, so its last records will be repeated", "", err)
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

// withoutFenced returns a joined error less the partitions that were fenced.
func withoutFenced(err error) error {
	joined, ok := err.(interface{ Unwrap() []error })
	switch {
	case !errors.Is(err, offsetstore.ErrFenced):
		return err
	case !ok:
		return nil
	}
	var rest []error
	for _, err := range joined.Unwrap() {
		rest = append(rest, withoutFenced(err))
	}
	return Join(rest)
}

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

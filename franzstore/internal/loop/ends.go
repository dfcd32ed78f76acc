package loop

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// ends is where the logs ended at the start, for StopAtEnd. That is past any open
// transaction, which is therefore waited for.
type ends struct {
	changed chan struct{}
	reached atomic.Bool // all are met

	mu     sync.Mutex
	topics map[string][]*end // by partition
	unmet  map[Key]*end      // those at which no position is known to be stored
	lifted bool              // runs may go past their ends
}

type end struct {
	known   chan struct{} // closed once the rest is set
	offset  int64
	topicID string
}

// within returns how far to read a log that may have been cut or replaced since. For
// nil that is for ever.
func (e *end) within(now checkpoint.Bounds) int64 {
	switch {
	case e == nil:
		return math.MaxInt64
	case differ(e.topicID, now.TopicID):
		return 0
	}
	return min(e.offset, now.End)
}

func newEnds() *ends {
	return &ends{changed: make(chan struct{}, 1), topics: map[string][]*end{}, unmet: map[Key]*end{}}
}

// takeEnds asks for the ends of the topics that it has not seen before.
func (l *loop) takeEnds(answer map[string]Topic) {
	e := l.ends
	e.mu.Lock()
	defer e.mu.Unlock()
	for name, topic := range answer {
		if e.topics[name] != nil {
			continue
		}
		for partition := range topic.Partitions {
			key, at := Key{name, partition}, &end{known: make(chan struct{})}
			e.topics[name], e.unmet[key] = append(e.topics[name], at), at
			l.tasks.Go(func() { l.askForEnd(key, at) })
		}
	}
	signal(e.changed)
}

func (l *loop) askForEnd(key Key, at *end) {
	for began, pause := time.Now(), (checkpoint.Backoff{}); ; {
		bounds, err := l.src.Bounds(l.ctx, key)
		if err == nil && bounds.End == math.MaxInt64 {
			err = errors.New("its leader cannot tell yet")
		}
		switch {
		case err == nil:
			at.offset, at.topicID = bounds.End, bounds.TopicID
			close(at.known)
			return
		case checkpoint.IsPermanent(err):
			l.fail(key.Wrap("find the end of", err))
		case time.Since(began) > settleTime && l.ctx.Err() == nil:
			l.log.warn("StopAtEnd needs the end of a partition; still asking", key.Topic, fmt.Errorf("partition %d: %w", key.Partition, err))
		}
		if !pause.Sleep(l.ctx) {
			return
		}
	}
}

// await returns a partition's end. That of one which was added since the start is 0.
func (e *ends) await(ctx context.Context, key Key) (*end, error) {
	e.mu.Lock()
	partitions := e.topics[key.Topic]
	e.mu.Unlock()
	if int(key.Partition) >= len(partitions) {
		return &end{}, nil
	}
	select {
	case <-partitions[key.Partition].known:
		return partitions[key.Partition], nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// met notes that a position at the partition's end is stored.
func (e *ends) met(key Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.unmet, key)
	signal(e.changed)
}

// forget is for a topic that is gone and no longer wanted.
func (e *ends) forget(topic string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.unmet, func(key Key, _ *end) bool { return key.Topic == topic })
	signal(e.changed)
}

// isBinding reports whether a run of the partition must stop at its end.
func (e *ends) isBinding(key Key) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return !e.lifted || e.unmet[key] != nil
}

// areMet reports whether the topics are done.
func (e *ends) areMet(topics []string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, name := range topics {
		if e.topics[name] == nil {
			return false
		}
	}
	return len(e.unmet) == 0
}

// stopAtEnd stops the loop once every partition has met its end, whichever member has it.
func (l *loop) stopAtEnd() {
	if !l.awaitSubscription(l.ctx) {
		return
	}
	if l.cfg.Group != "" && l.shared {
		l.tasks.Go(l.watchOtherMembers)
	}
	for !l.ends.areMet(l.topics.wanted()) {
		if awaitSignal(l.ctx, l.ends.changed, time.Time{}); l.ctx.Err() != nil {
			return
		}
	}
	l.ends.reached.Store(true)
	l.stop()
}

// standstill is how long the other members' positions may stand before the ends are
// lifted. Two members that started together can each have the later end for a
// partition of the other's, and would then wait for each other for ever.
const standstill = 10 * time.Second

// watchOtherMembers looks in the store for the ends that are met elsewhere.
func (l *loop) watchOtherMembers() {
	var before int64
	for moved := time.Now(); sleep(l.ctx, 500*time.Millisecond); {
		theirs, busy := l.unmetElsewhere()
		if busy {
			moved = time.Now()
			continue
		}
		sum, err := l.findMet(theirs)
		if err != nil && l.ctx.Err() == nil {
			l.log.warn("cannot see whether the other members have reached the end; still trying", "", err)
		}
		if sum != before {
			before, moved = sum, time.Now()
		}
		if time.Since(moved) > standstill && len(l.allPartitions()) > 0 {
			l.liftEnds()
		}
	}
}

// unmetElsewhere reports busy while a partition of this member's has not met its end.
func (l *loop) unmetElsewhere() (theirs map[Key]*end, busy bool) {
	l.ends.mu.Lock()
	defer l.ends.mu.Unlock()
	theirs = map[Key]*end{}
	for key, at := range l.ends.unmet {
		if l.partition(key) != nil {
			return nil, true
		}
		select {
		case <-at.known:
			theirs[key] = at
		default:
		}
	}
	return theirs, false
}

// findMet returns the sum of the stored offsets that are short of their ends.
func (l *loop) findMet(ends map[Key]*end) (sum int64, _ error) {
	ctx, cancel := context.WithTimeout(l.ctx, storePatience)
	defer cancel()
	positions, err := l.store.List(ctx)
	var checks sync.WaitGroup
	for _, p := range positions {
		switch at := ends[KeyOf(p)]; {
		case at == nil:
		case p.Offset < at.offset || differ(checkpoint.CanonicalTopicID(p.TopicID), at.topicID):
			sum += p.Offset
		default:
			checks.Go(func() {
				// A position past the log is left to its owner, for whom it is an error.
				if now, err := l.src.Bounds(ctx, KeyOf(p)); err == nil && p.Offset <= now.End {
					l.ends.met(KeyOf(p))
				}
			})
		}
	}
	checks.Wait()
	return sum, err
}

func (l *loop) liftEnds() {
	l.ends.mu.Lock()
	l.ends.lifted = true
	l.ends.mu.Unlock()
	for _, p := range l.allPartitions() {
		if r := p.run.Load(); r != nil && r.limit != math.MaxInt64 && !l.ends.isBinding(r.Key) {
			r.interrupt(errRedeliver)
		}
	}
}

// restAtEnd finishes a run that has read up to its limit, and keeps the partition.
func (r *run) restAtEnd() error {
	r.reader.close()
	if err := r.flush(); err != nil {
		return err
	}
	if err := r.part.Commit(r.ctx); err != nil {
		return checkpoint.StoreError{Err: err}
	}
	r.l.ends.met(r.Key)
	<-r.ctx.Done()
	return r.ctx.Err()
}

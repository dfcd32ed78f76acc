package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// Most clients read on without a word when a topic is recreated or records are deleted
// ahead of them. So a watched log is asked once a second and before each commit. A good
// answer vouches for what was acked before the question. Two bad ones end the partition,
// and take the position back to what is vouched for.

const (
	askEvery   = time.Second
	askTimeout = 15 * time.Second
	// logPatience is how long a question may be open and still hold up a commit.
	logPatience = 500 * time.Millisecond
)

// logView is what a partition has heard of its log. Its fields need the partition's mu.
type logView struct {
	ask     BoundsFunc // nil if there is no log to ask
	bounds  Bounds     // the latest good answer
	heardAt time.Time  // when that was asked for
	unheard outage

	open            chan struct{} // closed when the question in flight is settled, or nil
	openedAt        time.Time
	begun, finished uint64 // questions
	doubted         bool   // the open question has had one bad answer

	vouched  offsetstore.Position
	jump     *offsetstore.Position // where the loop first left offsets out, since the last question began
	replaced bool                  // the records' epochs have gone down

	// subscribed is for a Subscriber's loop. Its client hides markers, and reports deleted
	// records itself, so its jumps are harmless.
	subscribed bool

	blockedSince time.Time // when the stable end stopped moving, behind an open transaction
	markers      markerPass
}

// Bounds returns the log's latest answer.
func (p *Partition) Bounds() Bounds {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.bounds
}

// askLog calls the partition's BoundsFunc, and notes how that went.
func (p *Partition) askLog(ctx context.Context) (Bounds, error) {
	asked := time.Now()
	p.mu.Lock()
	p.log.unheard.begin(asked)
	p.mu.Unlock()
	bounds, err := p.log.ask(ctx)
	if err == nil {
		err = bounds.validate()
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log.unheard.settle(err); err != nil {
		return Bounds{}, err
	}
	if before := p.log.bounds; before.Unstable == 0 || before.stableEnd() != bounds.stableEnd() {
		p.log.blockedSince = asked
	}
	bounds.TopicID = CanonicalTopicID(bounds.TopicID)
	p.log.bounds, p.log.heardAt = bounds, asked
	p.catchUp.end = min(p.catchUp.end, bounds.stableEnd())
	return bounds, nil
}

// watchLogs keeps the logs' bounds current, where they are watched or there is a Monitor.
func (c *Checkpointer) watchLogs() {
	const warnAfter, warnEvery = 10 * time.Second, 30 * time.Second
	for warned := (time.Time{}); core.Sleep(c.life, askEvery); {
		var unheard worst
		for _, p := range c.partitions() {
			p.mu.Lock()
			if p.phase == active && p.log.ask != nil && (p.log.bounds.Watch || c.cfg.Monitor != nil) {
				p.askAgain()
				p.passMarkersIfIdle()
				unheard.note(warnAfter, age(p.log.unheard.since), p.key, p.log.unheard.cause)
			}
			p.mu.Unlock()
		}
		if err := unheard.err("the log has not answered"); err != nil && time.Since(warned) >= warnEvery {
			warned = time.Now()
			c.cfg.Logger.Warn("offsetstore: a partition's leader does not answer", "error", err)
		}
	}
}

// askAgain begins a question, unless one is open. Close does not wait for it, since a
// client may hang and ignore its context. It needs p.mu.
func (p *Partition) askAgain() {
	v := &p.log
	if v.open != nil {
		return
	}
	v.open, v.openedAt, v.doubted = make(chan struct{}), time.Now(), false
	v.begun++
	q := question{watched: v.bounds.Watch, acked: p.position(p.acked), vouched: v.vouched, jump: v.jump, seeks: p.seeks}
	v.jump = nil
	go func() {
		ctx, cancel := context.WithTimeout(p.c.life, askTimeout)
		defer cancel()
		verdict, err := p.examineAgain(ctx, q)
		p.settleQuestion(q, verdict, err)
	}()
}

// question is a partition's state at the time of asking.
type question struct {
	watched        bool
	acked, vouched offsetstore.Position
	jump           *offsetstore.Position
	seeks          uint64
}

// verdict is why a partition cannot go on, and the last position that is right.
type verdict struct {
	cause error
	back  offsetstore.Position
}

// judge returns nil if the bounds fit what the loop has done.
func (q question) judge(now Bounds) *verdict {
	switch {
	case !q.watched:
	case isRecreated(q.vouched.TopicID, now.TopicID):
		return &verdict{fmt.Errorf("%w while it was read: its ID was %s, and is now %s", ErrTopicRecreated, q.vouched.TopicID, now.TopicID), q.vouched}
	case q.jump != nil && q.jump.Offset < now.Start:
		return &verdict{fmt.Errorf("%w: the loop left out offsets from %d on, and the log now runs %s, so unread records were deleted",
			ErrOutOfRange, q.jump.Offset, now.extent()), *q.jump}
	case q.vouched.Offset > now.End:
		return &verdict{fmt.Errorf("%w: offset %d is past the end of the log, which now runs %s", ErrOutOfRange, q.vouched.Offset, now.extent()), q.vouched}
	}
	return nil
}

func (p *Partition) examineAgain(ctx context.Context, q question) (*verdict, error) {
	bounds, err := p.askLog(ctx)
	if err != nil || q.judge(bounds) == nil {
		return nil, err
	}
	p.mu.Lock()
	p.log.doubted = true
	p.mu.Unlock()
	if !core.Sleep(ctx, secondLook) {
		return nil, ctx.Err()
	}
	if bounds, err = p.askLog(ctx); err != nil {
		return nil, err
	}
	return q.judge(bounds), nil
}

func (p *Partition) settleQuestion(q question, bad *verdict, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	v := &p.log
	switch {
	case p.seeks != q.seeks || p.phase >= released:
	case bad != nil:
		p.condemn(*bad)
	case err == nil:
		v.vouched = q.acked
	case q.jump != nil:
		v.jump = q.jump // it is earlier than any since
	}
	close(v.open)
	v.open = nil
	v.finished++
}

// changedLog is the cause of a partition that its log has ended. The next assignment
// applies OnOutOfRange.
type changedLog struct{ error }

func (e changedLog) Unwrap() error { return e.error }

// condemn needs p.mu.
func (p *Partition) condemn(bad verdict) {
	if errors.As(p.ended, new(changedLog)) {
		return
	}
	to := valueOf(bad.back)
	// What at-most-once has saved, or a transaction, must not be handled again.
	if to.offset < p.saved.offset && (p.c.cfg.AtMostOnce || p.transacted) {
		to = p.saved
	}
	if to.offset < p.acked.offset {
		p.acked = to
		signal(p.c.due)
	}
	p.dropTickets()
	p.dropProgress()
	p.changed()
	p.failWith(ending, changedLog{bad.cause})
}

// noteJump takes a step that does not begin where the one before ended. It needs p.mu.
func (p *Partition) noteJump(first int64) {
	if v, next := &p.log, max(p.ahead.pass(p.frontier), p.log.markers.hiddenTo); first > next && v.bounds.Watch && !v.subscribed && v.jump == nil {
		from := p.position(value{offset: next, topicID: p.acked.topicID, metadata: p.acked.metadata})
		v.jump = &from
	}
}

func (p *Partition) hasJumped() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.jump != nil
}

// vouch has the watched logs asked before the partitions are written. Before their last
// commit it also passes their markers.
func vouch(ctx context.Context, parts []*Partition, last bool) {
	var asking sync.WaitGroup
	for _, p := range parts {
		p.mu.Lock()
		watched := p.log.bounds.Watch && p.phase.isHeld() && !p.failed
		moved, passes := p.acked.offset != p.log.vouched.Offset || p.log.jump != nil, last && p.log.subscribed
		p.mu.Unlock()
		if watched && (moved || passes) {
			asking.Go(func() {
				// A jump during the first question would be written without having been judged.
				if p.awaitAnswer(ctx) && (!p.hasJumped() || p.awaitAnswer(ctx)) && passes {
					p.passLastMarkers(ctx)
				}
			})
		}
	}
	asking.Wait()
}

// awaitAnswer reports whether a question that began after the call was settled in time.
func (p *Partition) awaitAnswer(ctx context.Context) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for v, wanted := &p.log, p.log.begun+1; v.finished < wanted; {
		p.askAgain()
		open, left := v.open, logPatience-time.Since(v.openedAt)
		if v.doubted {
			left += secondLook + logPatience
		}
		if left <= 0 || ctx.Err() != nil {
			return false
		}
		p.mu.Unlock()
		select {
		case <-open:
		case <-time.After(left):
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return true
}

// endLasts is the age at which a log's end is too old to give a lag.
const endLasts = 2 * time.Second

// lag needs p.mu.
func (p *Partition) lag() int64 {
	if p.c.cfg.Monitor == nil || p.log.bounds.End == math.MaxInt64 || time.Since(p.log.heardAt) > endLasts {
		return -1
	}
	return max(0, p.log.bounds.End-p.saved.offset) // a commit may be newer than the end
}

// blocked returns how long the partition has waited behind one open transaction. It needs p.mu.
func (p *Partition) blocked() time.Duration {
	if b := p.log.bounds; b.Unstable == 0 || p.frontier < b.stableEnd() {
		return 0
	}
	return time.Since(p.log.blockedSince)
}

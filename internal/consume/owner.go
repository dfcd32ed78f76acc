package consume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// errRevoked ends an owner in good order: it finishes its handlers and commits.
var errRevoked = errors.New("the partition was revoked")

// owner is the goroutine that consumes one partition.
type owner struct {
	key  Key
	ctx  context.Context
	stop context.CancelCauseFunc
	done chan struct{}

	mu      sync.Mutex
	current *assignment // nil between runs; the loop's last one stays, for its commit
}

// assignment is what others need to know of a run, to end it.
type assignment struct {
	part      *checkpoint.Partition
	topicID   string
	interrupt context.CancelCauseFunc
	stored    atomic.Int64 // the offset that this run last found or put in the store
}

func (o *owner) setCurrent(a *assignment) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.current = a
}

func (o *owner) getCurrent() *assignment {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.current
}

// lose keeps any further write from starting.
func (o *owner) lose() {
	if a := o.getCurrent(); a != nil {
		a.part.Lose()
	}
	o.stop(errLost)
}

func (o *owner) interruptIfEnded() {
	if a := o.getCurrent(); a != nil && a.part.Err() != nil {
		a.interrupt(a.part.Err())
	}
}

func (o *owner) interruptUnless(topicID string) {
	if a := o.getCurrent(); a != nil && differ(a.topicID, topicID) {
		a.interrupt(errRecreated)
	}
}

// take starts owners. None delivers until each has had a try at its position, so
// a bad one stops the consumer before any record is handled. At the start of the
// loop a failing store is an error at once.
func (l *loop[R]) take(keys []Key, atStart bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return
	}
	keys = slices.DeleteFunc(slices.Clone(keys), func(key Key) bool { return l.owned[key] != nil })
	var untried atomic.Int64
	untried.Store(int64(len(keys)))
	ready := make(chan struct{})
	for _, key := range keys {
		o := &owner{key: key, done: make(chan struct{})}
		o.ctx, o.stop = context.WithCancelCause(l.ctx)
		l.owned[key] = o
		l.owners.Go(func() {
			defer close(o.done)
			l.own(o, atStart, ready, sync.OnceFunc(func() {
				if untried.Add(-1) == 0 {
					close(ready)
				}
			}))
		})
	}
}

// drop ends owners and waits for them.
func (l *loop[R]) drop(keys []Key, cause error) {
	var owners []*owner
	for _, key := range keys {
		if o := l.owner(key); o != nil {
			o.stop(cause)
			owners = append(owners, o)
		}
	}
	for _, o := range owners {
		<-o.done
		l.mu.Lock()
		if l.owned[o.key] == o {
			delete(l.owned, o.key)
		}
		l.mu.Unlock()
	}
}

// own repeats runs until the owner is stopped or the loop has to fail.
func (l *loop[R]) own(o *owner, impatient bool, ready <-chan struct{}, tried func()) {
	defer tried()
	const firstPause = 50 * time.Millisecond
	var storeDown time.Time // since when the store has been failing
	patience := storePatience
	if l.claims {
		patience = serverPatience
	}
	for pause, again := firstPause, false; ; pause, again = min(2*pause, watchInterval), true {
		began := time.Now()
		part, topicID, err := l.assign(o, again)
		storeFailed := err != nil && !errors.As(err, new(brokerError))
		if err == nil {
			tried()
			impatient = false
			var progressed bool
			if progressed, err = l.run(o, part, topicID, ready); progressed {
				storeDown = time.Time{}
			}
			storeFailed = errors.As(err, new(saveError))
			if time.Since(began) > 2*watchInterval {
				pause = firstPause
			}
		}
		if !storeFailed {
			storeDown = time.Time{}
		} else if storeDown.IsZero() {
			storeDown = time.Now()
		}

		switch fenced := errors.Is(err, offsetstore.ErrFenced); {
		case l.ctx.Err() != nil, o.ctx.Err() != nil && !isPermanent(err):
			return
		case fenced && l.cfg.Group != "":
			storeDown = time.Time{}
			l.log.warn("another member or an operator wrote a position; resuming from the store if the partition is still ours", o.key.Topic, err)
		case isPermanent(err), fenced, storeFailed && (impatient || time.Since(storeDown) > patience):
			l.fail(err)
			return
		case storeFailed:
			l.log.warn("the store is failing; still trying", o.key.Topic, err)
		default:
			l.log.warn("reading a partition failed; checking its position and trying again", o.key.Topic, fmt.Errorf("partition %d: %w", o.key.Partition, err))
		}
		tried()
		if !sleep(o.ctx, pause) {
			return
		}
	}
}

// assign reads or claims the position, and checks it against the log.
func (l *loop[R]) assign(o *owner, again bool) (part *checkpoint.Partition, topicID string, err error) {
	select {
	case l.assigning <- struct{}{}:
		defer func() { <-l.assigning }()
	case <-o.ctx.Done():
		return nil, "", o.ctx.Err()
	}
	if again && l.cfg.Group != "" {
		if err := l.confirm(o.ctx); err != nil {
			return nil, "", err
		}
	}
	ctx, cancel := context.WithTimeout(o.ctx, 3*requestTimeout)
	defer cancel()
	errIsNew := errors.New("the topic is new")
	isNew := l.isNew(o.key, "")
	bounds := func(ctx context.Context) (checkpoint.Bounds, error) {
		b, err := l.bounds.get(ctx, o.key)
		if topicID = b.TopicID; err == nil && !isNew && l.isNew(o.key, topicID) {
			return b, errIsNew // recreated, which only the bounds could tell
		}
		return b, err
	}
	if !isNew {
		if part, err = l.cp.Assign(ctx, o.key.Topic, o.key.Partition, bounds); !errors.Is(err, errIsNew) {
			return part, topicID, err
		}
	}
	isNew = true
	part, err = l.cp.AssignNew(ctx, o.key.Topic, o.key.Partition, bounds)
	return part, topicID, err
}

// run delivers the partition until something ends the run, and lets it go.
func (l *loop[R]) run(o *owner, part *checkpoint.Partition, topicID string, ready <-chan struct{}) (progressed bool, err error) {
	ctx, interrupt := context.WithCancelCause(o.ctx)
	defer interrupt(nil)
	a, start := &assignment{part: part, topicID: topicID, interrupt: interrupt}, part.Next()
	a.stored.Store(start)
	o.setCurrent(a)
	l.mirror.note(o.key, start)

	d := l.newDelivery(ctx, o.key, a)
	select {
	case <-ready:
		interrupt(l.read(d))
	case <-ctx.Done():
	}
	d.finish()
	err = context.Cause(ctx)
	progressed = d.next() != start

	if truncated := (Truncated{}); errors.As(err, &truncated) && truncated.At < d.next() {
		err = l.rewind(d, truncated)
	}
	if l.ctx.Err() != nil || isPermanent(err) {
		return progressed, err // the last commit takes all partitions together
	}
	defer o.setCurrent(nil)
	if revokeErr := part.Revoke(ctx); errors.Is(revokeErr, offsetstore.ErrFenced) {
		err = revokeErr
	}
	return progressed, err
}

// read returns why it stopped.
func (l *loop[R]) read(d *delivery[R]) error {
	reader, err := l.src.Open(d.ctx, d.key, d.topicID, d.next())
	if err != nil {
		return err
	}
	defer reader.Close()
	for next := d.next(); ; {
		batch, err := reader.Read(d.ctx)
		if n := len(batch.Records); err == nil && n > 0 {
			if first := l.src.Offset(batch.Records[0]); first < next {
				err = Truncated{At: first} // the client has gone back by itself
			}
			next = l.src.Offset(batch.Records[n-1]) + 1
		}
		if err != nil {
			d.wait() // what is queued is still good, and may be gone from the log
			return err
		}
		if err := d.deliver(batch); err != nil {
			return err
		}
	}
}

// rewind handles a log that lost records which were already handled. It may have
// grown past the position again, so its bounds would not show the loss.
func (l *loop[R]) rewind(d *delivery[R], truncated Truncated) error {
	if policy := l.cfg.Checkpoint.OnOutOfRange; policy != checkpoint.Earliest && policy != checkpoint.Latest {
		return &offsetstore.Error{Op: "consume", Topic: d.key.Topic, Partition: d.key.Partition, Err: fmt.Errorf(
			"%w: %w, below the position %d; save offset %d before you restart, or set OnOutOfRange to Earliest or Latest",
			checkpoint.ErrOutOfRange, truncated, d.next(), truncated.At)}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), storePatience)
	defer cancel()
	if err := d.seek(ctx, truncated.At); err != nil && !errors.Is(err, checkpoint.ErrRevoked) && !errors.Is(err, offsetstore.ErrFenced) {
		return Fatal{fmt.Errorf("%w, and the position could not be moved there: %w", truncated, err)}
	}
	return truncated
}

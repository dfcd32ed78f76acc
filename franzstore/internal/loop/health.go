package loop

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// trouble is something that has not worked since a time. The zero value is none.
type trouble struct {
	mu    sync.Mutex
	since time.Time
	cause error
}

// note takes the latest result, of which nil ends the trouble.
func (t *trouble) note(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cause == nil {
		t.since = time.Now()
	}
	t.cause = err
}

// beyond returns the trouble, if it has lasted longer than patience.
func (t *trouble) beyond(patience time.Duration, what string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if lasted := time.Since(t.since); t.cause != nil && lasted > patience {
		return fmt.Errorf("%s for %v: %w", what, lasted.Round(time.Millisecond), t.cause)
	}
	return nil
}

var errWaiting = errors.New("still waiting")

// observer is the loop as a checkpoint.Observer.
type observer struct{ l *loop }

func (o observer) Amend(stats *checkpoint.Stats) {
	l := o.l
	stats.Handled, stats.Retries, stats.Failed = l.handled.Load(), l.retries.Load(), l.failed.Load()
	if err := l.transactionError.Load(); err != nil {
		stats.Failures, stats.LastError = stats.Failures+l.failedTransactions.Load(), *err
	}
	for i := range stats.Partitions {
		p := &stats.Partitions[i]
		p.Stalled = 0
		if r := l.runOf(Key{p.Topic, p.Partition}); r != nil {
			_, p.Stalled = r.longestRunning()
		}
	}
}

func (o observer) Healthy(patience time.Duration) error {
	l := o.l
	if !l.topics.hasAnswer() {
		return errors.Join(errors.New("the consumer has not started"), l.brokersDown.beyond(0, "the brokers have not answered"))
	}
	errs := []error{l.brokersDown.beyond(patience, "the brokers have not answered"), l.groupDown.beyond(patience, "the group has failed"), l.brake.trouble()}
	for _, p := range l.allPartitions() {
		if err := p.down.beyond(patience, "it could not be read"); err != nil {
			return errors.Join(append(errs, fmt.Errorf("%s/%d: %w", p.Topic, p.Partition, err))...)
		}
	}
	return errors.Join(errs...)
}

func (l *loop) allPartitions() []*partition {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.partitions))
}

// slowHandler is how long a record may be with its handler before that is logged.
const slowHandler = 10 * time.Second

// watchRuns names the records that do not get done, and notices the runs that work again.
func (l *loop) watchRuns() {
	every := time.Second
	if l.cfg.Checkpoint.Monitor != nil {
		every = 200 * time.Millisecond
	}
	for sleep(l.ctx, every) {
		for _, p := range l.allPartitions() {
			r := p.run.Load()
			if r == nil {
				continue
			}
			if r.hasWorked() {
				p.down.note(nil)
			}
			if offset, busy := r.longestRunning(); busy >= slowHandler {
				l.log.warn("a handler has not returned nil, and holds back the position and the records behind it", r.Topic,
					fmt.Errorf("partition %d, offset %d: running for %v", r.Partition, offset, busy.Round(time.Second)))
			}
		}
	}
}

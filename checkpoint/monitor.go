package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"
)

// Monitor is a view of a running consumer, for metrics and health checks. Make it
// first, and put it in [Config.Monitor]. The zero value is ready. It serves one
// Checkpointer at a time, and its counts start again with the next.
//
// With a Monitor, each partition's [BoundsFunc] is also called once a second, on
// another goroutine, for as long as the partition is assigned.
type Monitor struct {
	mu       sync.Mutex
	c        *Checkpointer // the latest
	running  bool
	observer Observer  // of c, or nil
	pausedAt time.Time // when ExpectRestart was called for c
}

// Observer is for a loop that knows more than its tickets tell, as Consume does
// with its batches and retries. Its methods must not wait for anything.
type Observer interface {
	// Amend corrects a snapshot.
	Amend(*Stats)
	// Healthy returns what else has been wrong for longer than patience.
	Healthy(patience time.Duration) error
}

// Observe lets o take part in Stats and Healthy, until the Monitor is given to
// another Checkpointer.
func (m *Monitor) Observe(o Observer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.observer = o
}

// ExpectRestart says that another Checkpointer will follow this one, as after a
// rebalance. Healthy then minds the stop only once it has outlasted the patience.
func (m *Monitor) ExpectRestart() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pausedAt = time.Now()
}

func (m *Monitor) isRestarting(patience time.Duration) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.running || !m.pausedAt.IsZero() && time.Since(m.pausedAt) <= patience
}

func (m *Monitor) attach(c *Checkpointer) (ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.running {
		return false
	}
	m.c, m.running, m.observer, m.pausedAt = c, true, nil, time.Time{}
	return true
}

func (m *Monitor) detach() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running = false
}

func (m *Monitor) current() (_ *Checkpointer, _ Observer, running bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.c, m.observer, m.running
}

// Stats returns the current figures. It never waits for a store or a broker.
func (m *Monitor) Stats() Stats {
	c, observer, _ := m.current()
	if c == nil {
		return Stats{}
	}
	stats := c.Stats()
	if observer != nil {
		observer.Amend(&stats)
	}
	return stats
}

// Healthy returns an error before the consumer's start and after its end, and when
// for longer than patience a record has been stalled, commits have failed, or the
// log has not answered. Idle is healthy, and so is having no partition.
func (m *Monitor) Healthy(patience time.Duration) error {
	c, observer, running := m.current()
	switch {
	case c == nil:
		return errors.New("the consumer has not started")
	case !running && m.isRestarting(patience):
		return nil
	case !running:
		return errors.New("the consumer has stopped")
	}
	var stalled, unsaved, unheard worst
	for _, p := range m.Stats().Partitions {
		stalled.note(patience, p.Stalled, p.Topic, p.Partition, nil)
	}
	for _, p := range c.partitions() {
		p.mu.Lock()
		if !p.released {
			unsaved.note(patience, age(p.unsaved.since), p.key.Topic, p.key.Partition, p.unsaved.cause)
			unheard.note(patience, age(p.unheard.since), p.key.Topic, p.key.Partition, p.unheard.cause)
		}
		p.mu.Unlock()
	}
	err := errors.Join(stalled.err("a record has been stalled"), unsaved.err("no commit has succeeded"), unheard.err("the log has not answered"))
	if observer != nil {
		err = errors.Join(err, observer.Healthy(patience))
	}
	return err
}

// outage is a run of calls of which none has succeeded yet. The zero value is none.
type outage struct {
	since time.Time // when the first began
	cause error     // of the latest that has returned
}

func (o *outage) begin(now time.Time) {
	if o.since.IsZero() {
		o.since = now
	}
}

func (o *outage) settle(err error) {
	if o.cause = err; err == nil {
		o.since = time.Time{}
	}
}

func age(since time.Time) time.Duration {
	if since.IsZero() {
		return 0
	}
	return time.Since(since)
}

// worst is the partition that has had one kind of trouble for longest.
type worst struct {
	count     int
	lasted    time.Duration
	topic     string
	partition int32
	cause     error
}

func (w *worst) note(patience, lasted time.Duration, topic string, partition int32, cause error) {
	if lasted <= max(patience, 0) {
		return
	}
	w.count++
	if lasted > w.lasted {
		*w = worst{w.count, lasted, topic, partition, cause}
	}
}

func (w *worst) err(trouble string) error {
	if w.count == 0 {
		return nil
	}
	message := fmt.Sprintf("%s/%d", w.topic, w.partition)
	if w.count > 1 {
		message += fmt.Sprintf(" and %d more", w.count-1)
	}
	message += fmt.Sprintf(": %s for %v", trouble, w.lasted.Round(time.Millisecond))
	if w.cause != nil {
		return fmt.Errorf("%s: %w", message, w.cause)
	}
	return errors.New(message)
}

const (
	// tick is the step of Checkpointer.clock. Reading the real one would cost as much as an Ack.
	tick       = 100 * time.Millisecond
	askEvery   = time.Second
	askTimeout = 15 * time.Second
	endLasts   = 2 * time.Second // after which a log's end is too old to give a lag
)

// watch keeps the clock and the logs' ends current, for the Monitor.
func (c *Checkpointer) watch() {
	began, ticks, asks := time.Now(), time.Tick(tick), time.Tick(askEvery)
	for {
		select {
		case <-ticks:
			c.clock.Store(int64(time.Since(began).Truncate(tick)))
		case <-asks:
			for _, p := range c.partitions() {
				p.askAgain()
			}
		case <-c.life.Done():
			return
		}
	}
}

// askAgain asks for the log's end in the background, unless the last question is still open.
func (p *Partition) askAgain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == nil || p.asking || !p.started || p.ended != nil {
		return
	}
	p.asking = true
	go func() { // Close does not wait for it, since a client may hang and ignore ctx
		ctx, cancel := context.WithTimeout(p.c.life, askTimeout)
		defer cancel()
		_, _ = p.askLog(ctx) // it notes the result
	}()
}

// askLog calls the partition's BoundsFunc, and notes how that went.
func (p *Partition) askLog(ctx context.Context) (Bounds, error) {
	asked := time.Now()
	p.mu.Lock()
	p.unheard.begin(asked)
	p.mu.Unlock()
	bounds, err := p.log(ctx)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.asking = false
	p.unheard.settle(err)
	if err == nil && bounds.End != math.MaxInt64 {
		p.logEnd, p.logEndAt = bounds.End, asked
	}
	return bounds, err
}

// lag needs p.mu.
func (p *Partition) lag() int64 {
	if p.c.cfg.Monitor == nil || p.logEndAt.IsZero() || time.Since(p.logEndAt) > endLasts {
		return -1
	}
	return max(0, p.logEnd-p.saved.offset) // a commit may be newer than the end
}

// stalled needs p.mu.
func (p *Partition) stalled() time.Duration {
	if p.window.len() == 0 && !p.transacting {
		return 0
	}
	return time.Duration(p.c.clock.Load() - p.oldestSince)
}

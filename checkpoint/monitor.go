package checkpoint

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore/internal/core"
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

// Healthy returns an error before the consumer's start and after its end, and once a
// partition has ended by itself. So it does when for longer than patience a record has been
// stalled, commits or a claim have failed, the log has not answered, or an open transaction
// has held a partition back. Idle is healthy, and so is having no partition.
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
	var stalled worst
	isStalled := map[core.Key]bool{}
	for _, p := range m.Stats().Partitions {
		k := core.Key{Topic: p.Topic, Partition: p.Partition}
		stalled.note(patience, p.Stalled, k, p.Failure)
		isStalled[k] = p.Stalled > patience
	}
	err := errors.Join(stalled.err("a record has been stalled"), c.trouble(patience, isStalled))
	if observer != nil {
		err = errors.Join(err, observer.Healthy(patience))
	}
	return err
}

func (c *Checkpointer) trouble(patience time.Duration, isStalled map[core.Key]bool) error {
	var unsaved, unheard, blocked, full, unclaimed worst
	for _, p := range c.partitions() {
		p.mu.Lock()
		if p.phase < released {
			unsaved.note(patience, age(p.unsaved.since), p.key, p.unsaved.cause)
			unheard.note(patience, age(p.log.unheard.since), p.key, p.log.unheard.cause)
		}
		if lasted := p.blocked(); lasted > 0 && p.phase == active {
			blocked.note(patience, lasted, p.key, fmt.Errorf("it began at offset %d", p.log.bounds.stableEnd()))
		}
		if !p.fullSince.IsZero() && isStalled[p.key] { // otherwise it is paused, or waits for a worker
			full.note(patience, age(p.fullSince), p.key, p.whyFull())
		}
		p.mu.Unlock()
	}
	c.mu.Lock()
	for k, claim := range c.claiming {
		unclaimed.note(patience, age(claim.since), k, claim.cause)
	}
	c.mu.Unlock()
	return c.withFailed(errors.Join(unsaved.err("no commit has succeeded"), unheard.err("the log has not answered"),
		blocked.err("an open transaction has held it back"), full.err("it has had no room for another record"), unclaimed.err("it has not started")), nil)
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
	count  int
	lasted time.Duration
	key    core.Key
	cause  error
}

func (w *worst) note(patience, lasted time.Duration, k core.Key, cause error) {
	if lasted <= max(patience, 0) {
		return
	}
	w.count++
	if lasted > w.lasted {
		*w = worst{w.count, lasted, k, cause}
	}
}

func (w *worst) err(trouble string) error {
	if w.count == 0 {
		return nil
	}
	message := fmt.Sprintf("%s/%d", w.key.Topic, w.key.Partition)
	if w.key.Topic == "" {
		message = "the consumer"
	}
	if w.count > 1 {
		message += fmt.Sprintf(" and %d more", w.count-1)
	}
	message += fmt.Sprintf(": %s for %v", trouble, w.lasted.Round(time.Millisecond))
	if w.cause != nil {
		return fmt.Errorf("%s: %w", message, w.cause)
	}
	return errors.New(message)
}

// tick is the step of Checkpointer.clock. Reading the real one would cost as much as an Ack.
const tick = 100 * time.Millisecond

func (c *Checkpointer) keepClock() {
	for began := time.Now(); core.Sleep(c.life, tick); {
		c.clock.Store(int64(time.Since(began).Truncate(tick)))
	}
}

// stalled needs p.mu.
func (p *Partition) stalled() time.Duration {
	if p.window.len() == 0 && !p.transacting {
		return 0
	}
	return time.Duration(p.c.clock.Load() - p.oldestSince)
}

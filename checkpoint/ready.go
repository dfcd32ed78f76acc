package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// Ready returns nil once every partition has reached the end that its log had when it was
// assigned, or at its last Seek. Records that came later do not count, so a consumer that is ready
// stays so until its partitions change. Without bounds a partition is ready at once.
func (m *Monitor) Ready() error {
	c, _, running := m.current()
	if !running {
		return errors.New("the consumer is not running")
	}
	c.mu.Lock()
	hasAll, starting := c.hasAll, len(c.claiming)
	c.mu.Unlock()
	if starting > 0 {
		return errors.New("the consumer is still starting partitions")
	}
	if hasAll == nil {
		return c.whyNotReady(false)
	}
	// Also afterwards, since the loop may have moved on meanwhile.
	return cmp.Or(hasAll(), c.whyNotReady(true), hasAll())
}

func (c *Checkpointer) whyNotReady(mayHaveNone bool) error {
	var behind []error
	held := 0
	for _, p := range c.partitions() {
		p.mu.Lock()
		if p.phase < released {
			held++
			if err := p.whyNotReady(); err != nil {
				behind = append(behind, fmt.Errorf("%s/%d: %w", p.key.Topic, p.key.Partition, err))
			}
		}
		p.mu.Unlock()
	}
	switch {
	case len(behind) > 0:
		return fmt.Errorf("%d of %d partitions have not caught up, such as %w", len(behind), held, behind[0])
	case held == 0 && !mayHaveNone:
		return errors.New("no partition is assigned")
	}
	return c.withFailed(nil, nil)
}

// ExpectPartitions has [Monitor.Ready] ask check, which returns nil once all the partitions that
// the loop is to read are assigned. Without it, those that are assigned count as all, if there are any.
func (c *Checkpointer) ExpectPartitions(check func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasAll = check
}

// catchUp is a partition's way to being ready. It needs the partition's mu.
type catchUp struct {
	isAnnounced bool  // OnAssigned has returned
	end         int64 // the lowest stable end since, as the log may be cut, or not tell at first
	isOver      bool
}

// whyNotReady needs p.mu.
func (p *Partition) whyNotReady() error {
	u, reached := &p.catchUp, p.acked.offset
	if p.window.len() > 0 { // under AtMostOnce the position is ahead of the handlers
		reached = min(reached, p.window.oldest().from)
	} else {
		reached = max(reached, p.log.markers.hiddenTo)
	}
	switch {
	case !u.isAnnounced || p.phase != active:
		return errors.New("it is starting or ending")
	case u.isOver || reached >= u.end:
		u.isOver = true
		return nil
	case u.end == math.MaxInt64:
		return errors.New("its log cannot tell its end")
	default:
		return fmt.Errorf("it is at offset %d of %d", reached, u.end)
	}
}

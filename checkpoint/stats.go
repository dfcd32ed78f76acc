package checkpoint

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Stats is a snapshot for metrics and health checks.
type Stats struct {
	Partitions  []PartitionStats // those assigned, by topic and then number
	Commits     int64            // writes to the store that succeeded
	Failures    int64            // writes that failed or gave no answer in time
	LastError   error            // of the latest failure; a success does not clear it
	LastSuccess time.Time        // of the latest good write; it ages while nothing changes

	CommitTime time.Duration // spent in all those writes; a transaction's includes its handler

	// Under Consume these count records and tries. In an own loop, Handled counts acked
	// tickets, marks and the batches of Process and Transact, and the others stay 0.
	Handled int64 // records whose handler returned nil
	Retries int64 // failed tries for which Retry chose another
	Failed  int64 // records that reached OnFailure, and failures that stopped the consumer
}

// PartitionStats is one partition's progress.
type PartitionStats struct {
	Topic     string
	Partition int32
	Committed int64 // the offset last known to be stored
	Acked     int64 // the offset that the next commit stores
	InFlight  int   // tracked records, counted from the oldest that is not acked

	// FinishedAhead is how many offsets past Acked are finished, with the gaps between them.
	FinishedAhead int64
	// Lag is the log's end, at most 2 s old, less Committed. It is -1 when unknown, as
	// it always is without a Monitor.
	Lag int64
	// Stalled is how long the oldest unfinished record has been with a handler or
	// waiting for a retry, to within 0.2 s. In an own loop it counts from when the
	// record became the oldest, so that a long queue is no stall. It is 0 without a Monitor.
	Stalled time.Duration
	// Failure is the last error of whatever holds the partition back: a handler, a fetch or a
	// commit. It is nil once the partition gets on.
	Failure error

	// Age is how old the oldest unfinished record is, by its timestamp. It is 0 with no lag, and
	// while no such record could be fetched. Only Consume, or an [Observer], sets it and Paused.
	Age    time.Duration
	Paused bool
}

// Stats returns the current figures. It never waits for the store.
func (c *Checkpointer) Stats() Stats {
	var assigned []PartitionStats
	for _, p := range c.partitions() {
		p.mu.Lock()
		p.reportHandled()
		if p.phase.isHeld() {
			assigned = append(assigned, PartitionStats{
				Topic: p.key.Topic, Partition: p.key.Partition, Committed: p.saved.offset, Acked: p.acked.offset, InFlight: p.window.span(),
				FinishedAhead: p.finishedFrom(p.acked.offset).Count(), Lag: p.lag(), Stalled: p.stalled(), Failure: cmp.Or(p.unsaved.cause, p.log.unheard.cause),
			})
		}
		p.mu.Unlock()
	}
	slices.SortFunc(assigned, func(a, b PartitionStats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	stats := c.stats
	stats.Partitions = assigned
	return stats
}

func (c *Checkpointer) partitions() []*Partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.parts))
}

// reportHandled keeps the partitions from sharing a counter at each ack. It needs p.mu.
func (p *Partition) reportHandled() {
	if p.handled > 0 {
		p.c.mu.Lock()
		defer p.c.mu.Unlock()
		p.c.stats.Handled += p.handled
		p.handled = 0
	}
}

// count records the result of a write.
func (c *Checkpointer) count(began time.Time, err error) {
	c.mu.Lock()
	c.stats.CommitTime += time.Since(began)
	if err == nil {
		c.stats.Commits++
		c.stats.LastSuccess = time.Now()
	} else {
		c.stats.Failures++
		c.stats.LastError = err
	}
	c.mu.Unlock()
	if err != nil {
		c.cfg.Logger.Warn("offsetstore: a commit failed", "error", err)
	}
}

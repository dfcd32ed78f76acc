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
}

// PartitionStats is one partition's progress.
type PartitionStats struct {
	Topic     string
	Partition int32
	Committed int64 // the offset last known to be stored
	Acked     int64 // the offset that the next commit stores
	InFlight  int   // tracked records, counted from the oldest that is not acked
}

// Stats returns the current figures. It never waits for the store.
func (c *Checkpointer) Stats() Stats {
	c.mu.Lock()
	stats, parts := c.stats, slices.Collect(maps.Values(c.parts))
	c.mu.Unlock()
	for _, p := range parts {
		p.mu.Lock()
		if p.started && !p.released {
			stats.Partitions = append(stats.Partitions, PartitionStats{p.key.Topic, p.key.Partition, p.saved.offset, p.acked.offset, p.window.len()})
		}
		p.mu.Unlock()
	}
	slices.SortFunc(stats.Partitions, func(a, b PartitionStats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return stats
}

// count records the result of a write.
func (c *Checkpointer) count(err error) {
	c.mu.Lock()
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

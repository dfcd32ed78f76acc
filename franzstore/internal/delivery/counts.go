package delivery

import (
	"sync/atomic"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// counters is what delivery adds to checkpoint's Stats.
type counters struct {
	handled, retries, failed atomic.Int64
	failedTransactions       atomic.Int64 // the checkpointer cannot tell those from a handler's failures
	transactionError         atomic.Pointer[error]
}

// Amend puts the counts of records and tries in stats.
func (d *Dispatcher) Amend(stats *checkpoint.Stats) {
	c := &d.counts
	stats.Handled, stats.Retries, stats.Failed = c.handled.Load(), c.retries.Load(), c.failed.Load()
	if err := c.transactionError.Load(); err != nil {
		stats.Failures, stats.LastError = stats.Failures+c.failedTransactions.Load(), *err
	}
}

// Trouble is not nil while records fail and none succeeds.
func (d *Dispatcher) Trouble() error { return d.brake.trouble() }

package loop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Transactor is sqlstore's Store.
type Transactor interface {
	Transact(ctx context.Context, from int64, to offsetstore.Position, fn func(*sql.Tx) error) error
}

// exactlyOnce commits a batch's writes and its position in one transaction. Each run
// gathers its own batch.
type exactlyOnce struct {
	store  Transactor
	handle func(context.Context, *sql.Tx, []*kgo.Record) error
	size   int
	wait   time.Duration

	// What all runs have gathered, which the feed's budget does not count.
	records, bytes atomic.Int64
}

// gathered is the beginning of a run's next batch.
type gathered struct {
	items          []item
	due            time.Time
	records, bytes int64 // as counted in exactlyOnce
}

// Transactions returns the delivery of batches in transactions.
func Transactions(cfg Config, store Transactor, handle func(context.Context, *sql.Tx, []*kgo.Record) error) Delivery {
	return &exactlyOnce{store: store, handle: handle, size: cfg.batchSize(), wait: cfg.BatchWait}
}

func (*exactlyOnce) serve(*loop) {}

func (*exactlyOnce) lose(r *run) { r.part.Lose() }

func (m *exactlyOnce) begin(r *run) {
	// A batch that is cut short is undone, so a stop leaves it time too.
	r.open(r.ctx, r.l.afterStop(), func(handlers context.Context) {
		if r.part.Err() == nil && !r.l.drain(handlers) {
			sleep(handlers, grace)
		}
	})
	r.atClose = func() { m.take(r) }
}

func (m *exactlyOnce) deliver(r *run, records []*kgo.Record, _ int64) error {
	g := &r.gathered
	for len(records) > 0 {
		if len(g.items) == 0 {
			g.due = time.Now().Add(m.wait)
		}
		n := min(len(records), m.size-len(g.items))
		g.items = appendItems(g.items, r, records[:n])
		if len(g.items) < m.size {
			m.count(r, records)
			break
		}
		if records = records[n:]; len(records) == 0 {
			return m.commit(r, r.next)
		}
		if err := m.commit(r, g.items[m.size-1].next); err != nil {
			return err
		}
	}
	// Each of a thousand partitions must not wait with most of a large batch.
	if m.bytes.Load() > 2*budget && m.records.Load()/16 > int64(m.size) {
		return m.commit(r, r.next)
	}
	return nil
}

func (m *exactlyOnce) count(r *run, records []*kgo.Record) {
	var size int64
	for _, record := range records {
		size += int64(sizeOf(record))
	}
	r.gathered.records += int64(len(records))
	r.gathered.bytes += size
	m.records.Add(int64(len(records)))
	m.bytes.Add(size)
}

// take empties what a run has gathered.
func (m *exactlyOnce) take(r *run) []item {
	g := r.gathered
	r.gathered = gathered{}
	m.records.Add(-g.records)
	m.bytes.Add(-g.bytes)
	return g.items
}

func (m *exactlyOnce) idle(r *run) (time.Time, error) {
	due := r.gathered.due
	if limit := r.lastFetch.Add(backlogPatience); r.isBehind() && limit.After(due) {
		due = limit
	}
	if len(r.gathered.items) > 0 && !r.flushing && due.After(time.Now()) {
		return due, nil
	}
	return time.Time{}, m.commit(r, r.next)
}

// commit handles what is gathered, and moves the position to next. After a failure of
// the store the run ends, and the next one's claim finds out where the position is.
func (m *exactlyOnce) commit(r *run, next int64) error {
	items := m.take(r)
	if len(items) == 0 && r.part.Next() >= next {
		return nil
	}
	t := &batchTurn{turn: r.newTurn()}
	t.apply = func(items []item) error { return m.transact(r, items[len(items)-1].next, items) }
	t.skip = func(items []item) error { return m.transact(r, items[0].next, nil) }
	if err := t.acquire(r.ctx); err != nil {
		return err
	}
	defer t.release()
	if len(items) == 0 {
		return m.transact(r, next, nil)
	}
	if !r.start(items[0].offset) {
		return r.ctx.Err()
	}
	defer r.finish(items[0].offset, true)

	items[len(items)-1].next = next
	err := errGoexit
	defer func() { t.ended(err) }()
	err = t.settle(items, true)
	return err
}

// refusals is how often in a row the database must refuse to commit a batch, while it
// commits a bare position, before the batch is to blame. A deferred constraint does that.
const refusals = 3

// transact returns the failure of the items, errPutOff, or a StoreError.
func (m *exactlyOnce) transact(r *run, next int64, items []item) error {
	var failure error
	err := r.part.Transact(r.handlers, next, func(from int64, to offsetstore.Position) (err error) {
		for try := 1; ; try++ {
			var handled bool
			err = m.store.Transact(r.handlers, from, to, func(tx *sql.Tx) (err error) {
				if len(items) > 0 {
					failure, err = m.handleIn(tx, r, items)
					handled = err == nil
				}
				return err
			})
			if err == nil || !handled || r.l.cfg.OnFailure == nil || !m.commitsNothing(r, from, to) {
				return err
			}
			if try == refusals {
				failure = err
				return err
			}
		}
	})
	switch {
	case failure != nil:
		return failure
	case err == nil:
		r.partition.brokenTransactions = 0
		return nil
	case len(items) > 0:
		err = fmt.Errorf("offsets %d to %d: %w", items[0].offset, items[len(items)-1].offset, err)
	}
	if r.handlers.Err() == nil {
		r.l.failedTransactions.Add(1)
		r.l.transactionError.Store(&err)
	}
	return checkpoint.StoreError{Err: err}
}

// handleIn returns why tx must not commit, also as failure unless that is the store's fault.
func (m *exactlyOnce) handleIn(tx *sql.Tx, r *run, items []item) (failure, _ error) {
	if r.admitting.Err() != nil { // tx may have had to wait for a connection
		return errPutOff, errPutOff
	}
	err := call(func() error { return m.handle(r.handlers, tx, recordsOf(items)) })
	switch {
	case err == nil:
		return nil, r.part.Err() // nothing commits after a loss
	case r.connectionBroke(tx, err):
		return nil, err
	}
	return err, err
}

// commitsNothing reports whether the store works, and still holds from.
func (m *exactlyOnce) commitsNothing(r *run, from int64, to offsetstore.Position) bool {
	to.Offset, to.Epoch = from, r.part.Stored().Epoch
	return m.store.Transact(r.handlers, from, to, func(*sql.Tx) error { return nil }) == nil
}

// connectionBroke reports whether a handler failed through no fault of its own: its
// connection broke, or was ended by the server for being idle. A rollback that fails
// is the sign of that, unless it happens every time: SQLite ends a transaction for
// some statements.
func (r *run) connectionBroke(tx *sql.Tx, failure error) bool {
	if errors.As(failure, new(crash)) {
		return false
	}
	if err := tx.Rollback(); err == nil || errors.Is(err, sql.ErrTxDone) {
		return false
	}
	r.partition.brokenTransactions++
	return r.partition.brokenTransactions <= 3
}

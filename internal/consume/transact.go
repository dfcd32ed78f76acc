package consume

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// RunTx is [Run] with exactly-once delivery: a batch's writes and its position
// commit in one transaction.
//
// The checkpointer still claims each partition and applies the reset policies. It
// is never told of progress, so it has nothing to write over a batch's position.
func RunTx[R any](ctx context.Context, store *sqlstore.Store, cfg Config, src Source[R], handle func(context.Context, *sql.Tx, []R) error) error {
	switch {
	case store == nil:
		return fmt.Errorf("%w: the store is nil", offsetstore.ErrInvalid)
	case handle == nil:
		return fmt.Errorf("%w: the handler is nil", offsetstore.ErrInvalid)
	case cfg.Checkpoint.AtMostOnce:
		return fmt.Errorf("%w: AtMostOnce contradicts exactly-once delivery", offsetstore.ErrInvalid)
	}
	tx := &transactor[R]{Store: store, handle: handle, turns: make(chan struct{}, max(1, cfg.Workers)), claimed: map[Key]offsetstore.Position{}, excuses: map[Key]int{}}
	cfg.Workers = 1 // the owners run their own batches
	return (&loop[R]{cfg: cfg, src: src, store: tx, tx: tx}).consume(ctx)
}

// transactor is the store as the checkpointer sees it. It notes each claim's
// token, which the transactions need too.
type transactor[R any] struct {
	*sqlstore.Store
	handle func(context.Context, *sql.Tx, []R) error
	turns  chan struct{}

	mu      sync.Mutex
	claimed map[Key]offsetstore.Position
	excuses map[Key]int // since the partition's last commit
}

// excuse reports whether a handler whose transaction broke gets another try.
func (t *transactor[R]) excuse(key Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.excuses[key]++
	return t.excuses[key] <= 3
}

func (t *transactor[R]) Claim(ctx context.Context, topic string, partition int32) (*offsetstore.Position, int64, error) {
	stored, token, err := t.Store.Claim(ctx, topic, partition)
	claim := offsetstore.Position{Topic: topic, Partition: partition, Token: token}
	if stored != nil {
		claim.TopicID, claim.Metadata = stored.TopicID, stored.Metadata
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.claimed[Key{topic, partition}] = claim
	return stored, token, err
}

func (t *transactor[R]) position(key Key, topicID string, offset int64) offsetstore.Position {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.claimed[key]
	p.Offset, p.TopicID = offset, cmp.Or(topicID, p.TopicID)
	return p
}

// deliverTx commits a batch in transactions of up to chunkSize records.
func (d *delivery[R]) deliverTx(batch Batch[R]) error {
	size := min(chunkSize, cmp.Or(d.l.cfg.Checkpoint.MaxInFlight, chunkSize))
	left := len(batch.Records)
	for chunk := range slices.Chunk(batch.Records, size) {
		next := d.l.src.Offset(chunk[len(chunk)-1]) + 1
		if left -= len(chunk); left == 0 {
			next = max(next, batch.Next)
		}
		if err := d.transactInTurn(chunk, next); err != nil {
			return err
		}
	}
	if batch.Next > d.next() {
		return d.transactInTurn(nil, batch.Next)
	}
	return nil
}

func (d *delivery[R]) transactInTurn(records []R, next int64) error {
	select {
	case d.l.tx.turns <- struct{}{}:
		defer func() { <-d.l.tx.turns }()
	case <-d.ctx.Done():
	}
	if err := d.ctx.Err(); err != nil {
		return err
	}
	return d.transact(d.handlers, records, next)
}

// transact moves the stored position to next, if it is still where this run left
// it. After any failure the run ends, and the next one's claim finds out where
// the position is.
func (d *delivery[R]) transact(ctx context.Context, records []R, next int64) error {
	t := d.l.tx
	to := t.position(d.key, d.topicID, next)
	var failure error
	err := t.Transact(ctx, d.next(), to, func(tx *sql.Tx) (err error) {
		if len(records) == 0 {
			return nil
		}
		err = errGoexit
		defer func() {
			if err == nil {
				err = d.part.Err() // nothing commits after a loss
				return
			}
			panicked := recover()
			// A handler whose connection broke, or was ended by the server for being
			// idle, is not at fault. A rollback that fails is the sign of that, unless
			// it happens every time: SQLite ends a transaction for some statements.
			if broke := tx.Rollback(); panicked == nil && !errors.Is(err, errGoexit) && broke != nil && !errors.Is(broke, sql.ErrTxDone) && t.excuse(d.key) {
				return
			}
			failure = err
			d.handlerFailed(d.l.src.Offset(records[0]), err, panicked)
		}()
		return t.handle(ctx, tx, records)
	})
	switch {
	case failure != nil, errors.Is(err, offsetstore.ErrFenced):
		return err
	case err != nil:
		return saveError{err}
	}
	t.mu.Lock()
	delete(t.excuses, d.key)
	t.mu.Unlock()
	d.stored.Store(next)
	d.l.committed([]offsetstore.Position{to}, nil)
	return nil
}

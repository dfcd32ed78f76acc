package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Claim makes the caller the partition's owner. It waits for a transaction that
// is writing the position, and returns what is stored after it, or nil. The
// token is higher than that of the claim before.
//
// Claims that come together share a transaction. If that fails, or meets a row that stays
// locked, each goes on by itself.
func (s *Store) Claim(ctx context.Context, topic string, partition int32) (stored *offsetstore.Position, token int64, err error) {
	c := &claim{ctx: ctx, key: core.Key{Topic: topic, Partition: partition}, tried: make(chan struct{})}
	if err = cmp.Or(s.canWrite(ctx), valid.Key(topic, partition)); err == nil && !s.claimTogether(c) {
		err = s.claimAlone(c)
	}
	if err != nil {
		return nil, 0, fail("claim", topic, partition, err)
	}
	return c.stored, c.token, nil
}

// claim is one call of Claim.
type claim struct {
	ctx   context.Context
	key   core.Key
	tried chan struct{} // closed when its shared transaction is over

	made   bool // by that
	stored *offsetstore.Position
	token  int64
}

// maxClaimsAlone bounds the connections of claims that could not share one.
const maxClaimsAlone = 16

// claimQueue has the claims that wait for the next shared transaction.
type claimQueue struct {
	alone chan struct{} // a semaphore

	mu      sync.Mutex
	waiting []*claim
	served  bool // a goroutine is working through them
}

// claimTogether reports whether the claim was made. It does not return while the claim
// could still land, since that would fence the next owner.
func (s *Store) claimTogether(c *claim) bool {
	q := s.claims
	q.mu.Lock()
	if q.waiting = append(q.waiting, c); !q.served {
		q.served = true
		go s.serveClaims()
	}
	q.mu.Unlock()
	core.Queued(c.ctx)
	select {
	case <-c.tried:
	case <-c.ctx.Done():
		if !q.leave(c) {
			<-c.tried
		}
	}
	return c.made
}

func (q *claimQueue) leave(c *claim) (wasWaiting bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting, c)
	if i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
	return i >= 0
}

// take leaves a second claim of a partition for the next transaction.
func (q *claimQueue) take() map[core.Key]*claim {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := map[core.Key]*claim{}
	q.waiting = slices.DeleteFunc(q.waiting, func(c *claim) bool {
		batch[c.key] = cmp.Or(batch[c.key], c)
		return batch[c.key] == c
	})
	q.served = len(batch) > 0
	return batch
}

func (s *Store) serveClaims() {
	for batch := s.claims.take(); len(batch) > 0; batch = s.claims.take() {
		s.share(batch)
	}
}

// share gives up as soon as any of the callers does.
func (s *Store) share(batch map[core.Key]*claim) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for _, c := range batch {
		defer context.AfterFunc(c.ctx, cancel)()
	}
	err := s.claimAll(ctx, batch, s.dialect.impatient())
	for _, c := range batch {
		c.made = err == nil
		close(c.tried)
	}
}

func (s *Store) claimAlone(c *claim) error {
	select {
	case s.claims.alone <- struct{}{}:
		defer func() { <-s.claims.alone }()
		return s.claimAll(c.ctx, map[core.Key]*claim{c.key: c}, nil)
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// claimAll makes the claims in one transaction, which begins with the statements in first.
func (s *Store) claimAll(ctx context.Context, batch map[core.Key]*claim, first []string) error {
	columns, err := s.valueColumns(ctx)
	if err != nil {
		return err
	}
	list, err := json.Marshal(slices.SortedFunc(maps.Keys(batch), core.Key.Compare)) // as every writer locks rows
	if err != nil {
		return err
	}
	return s.guardedUpdate(ctx, func(tx *sql.Tx) error {
		if err := execAll(ctx, tx, first); err != nil {
			return err
		}
		left := len(batch)
		err := eachRow(ctx, tx, func(rows *sql.Rows) (err error) {
			var (
				key   core.Key
				token int64
				r     row
			)
			if err = rows.Scan(&key.Topic, &key.Partition, &token, &r.offset, &r.topicID, &r.metadata, &r.epochNumber, &r.epochOffset, &r.progress); err == nil && batch[key] != nil {
				left, batch[key].token = left-1, token
				batch[key].stored, err = r.position(key.Topic, key.Partition)
			}
			return err
		}, `INSERT INTO offsetstore_positions AS p (group_name, topic, partition_id, token, claimed) `+s.dialect.claimedRows()+`
			ON CONFLICT (group_name, topic, partition_id) DO UPDATE SET token = p.token + 1, claimed = TRUE
			RETURNING topic, partition_id, token, `+columns, s.group, string(list))
		if err == nil && left != 0 {
			return fmt.Errorf("the database left out %d of %d claims; does a trigger or a policy interfere?", left, len(batch))
		}
		return err
	})
}

package sqlstore

import (
	"context"
	"database/sql/driver"
	"fmt"

	"github.com/offsetstore/offsetstore"
)

// ConnStore is a [Store] whose transactions are given as the driver's own connection, for
// what database/sql cannot do: pgx's CopyFrom, its batches, and queries that are generated for it.
// C is the connection's type, such as *stdlib.Conn for pgx.
type ConnStore[C driver.Conn] struct{ *Store }

// WithConn returns s as an [offsetstore.Transactor] of its driver's connections.
func WithConn[C driver.Conn](s *Store) ConnStore[C] { return ConnStore[C]{s} }

// TransactAll is [Store.TransactAll] with the connection that the transaction is open on. fn must
// not keep it, or begin or end a transaction on it. One of another type is [offsetstore.ErrInvalid].
func (s ConnStore[C]) TransactAll(ctx context.Context, moves []offsetstore.Move, fn func(C) error) error {
	if fn == nil {
		return s.Store.TransactAll(ctx, moves, nil)
	}
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	return s.transact(ctx, moves, func(t *transaction) (result error) {
		// Raw closes the connection after ErrBadConn or a panic, and that waits for the
		// transaction. So it gets no error, and a panic ends the transaction first.
		err := t.conn.Raw(func(raw any) error {
			conn, ok := raw.(C)
			if !ok {
				return fmt.Errorf("%w: the driver's connection is a %T, not a %T", offsetstore.ErrInvalid, raw, conn)
			}
			returned := false
			defer func() {
				if !returned {
					abort()
				}
			}()
			result, returned = fn(conn), true
			return nil
		})
		if err != nil {
			return fmt.Errorf("offsetstore: transact: %w", err)
		}
		return result
	})
}

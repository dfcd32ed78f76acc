package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// patience is how long an operation keeps trying while others are in its way.
const patience = 30 * time.Second

// update runs write in a transaction, again after a conflict.
//
// Even a single statement gets one. In autocommit, a statement whose caller gave
// up could reach the server after a newer one and undo it. Here COMMIT is sent
// only once the rows are locked, so a newer write waits for the outcome.
func (s *Store) update(ctx context.Context, write func(*sql.Tx) error) error {
	return s.retryWrite(ctx, func() (err error) {
		// Row locks do the work; a stricter level would only add conflicts.
		t, err := s.dialect.begin(ctx, sql.LevelReadCommitted)
		if err != nil {
			return err
		}
		defer func() { t.end(err) }()
		if err := write(t.Tx); err != nil {
			return err
		}
		return commit(ctx, t.Tx)
	})
}

// commit does not believe a success that came after ctx had ended. lib/pq then asks the server
// to cancel, which stops waiting for a synchronous standby and still answers COMMIT.
func commit(ctx context.Context, tx *sql.Tx) error {
	err := tx.Commit()
	if err == nil && ctx.Err() != nil {
		return fmt.Errorf("the commit was cancelled, so it may not be durable: %w", ctx.Err())
	}
	return err
}

// retryWrite is retry that also gets past the pool's connections that a switchover has
// left read-only. Each is dropped when it refuses.
func (s *Store) retryWrite(ctx context.Context, try func() error) error {
	for stale := s.db.Stats().OpenConnections; ; stale-- {
		if err := retry(ctx, try); !isReadOnly(err) || stale <= 0 {
			return err
		}
	}
}

func isReadOnly(err error) bool {
	var server interface{ SQLState() string }
	return errors.As(err, &server) && server.SQLState() == "25006"
}

// guardedUpdate is update for a write that does not guard the transaction itself.
func (s *Store) guardedUpdate(ctx context.Context, write func(*sql.Tx) error) error {
	return s.update(ctx, func(tx *sql.Tx) error {
		if err := s.dialect.guard(ctx, tx); err != nil {
			return err
		}
		return write(tx)
	})
}

// retry calls try until its result is not a conflict.
func retry(ctx context.Context, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		switch {
		case !isConflict(err):
			return withContext(ctx, err)
		case time.Since(start) > patience:
			return fmt.Errorf("%w: gave up after %v: %w", offsetstore.ErrLocked, patience, err)
		case !core.Sleep(ctx, time.Millisecond+rand.N(10*time.Millisecond)):
			return withContext(ctx, err)
		}
	}
}

// isConflict reports whether err says that another transaction was in the way,
// and that this one took no effect.
func isConflict(err error) bool {
	if err == nil {
		return false
	}
	var server interface{ SQLState() string }
	if errors.As(err, &server) {
		const serializationFailure, deadlock = "40001", "40P01"
		return server.SQLState() == serializationFailure || server.SQLState() == deadlock
	}
	// SQLite's drivers share no error type, but all pass on its messages.
	text := err.Error()
	return strings.Contains(text, "database is locked") || strings.Contains(text, "table is locked") ||
		strings.Contains(text, "schema is locked")
}

// isRefusal reports whether the database will not run a statement for this
// connection, however often it is asked.
func isRefusal(err error) bool {
	var server interface{ SQLState() string }
	if errors.As(err, &server) {
		const accessOrSyntax, unsupported = "42", "0A"
		state := server.SQLState()
		return strings.HasPrefix(state, accessOrSyntax) || strings.HasPrefix(state, unsupported) || isReadOnly(err)
	}
	return strings.Contains(err.Error(), "readonly database") || strings.Contains(err.Error(), "not authorized")
}

// withContext adds the end of ctx to err, which drivers report in many ways.
func withContext(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil || errors.Is(err, ctx.Err()) {
		return err
	}
	return fmt.Errorf("%w: %w", ctx.Err(), err)
}

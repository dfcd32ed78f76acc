package sqlstore

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore/internal/core"
)

// The migration adds the epoch's columns, and leaves the number in offsetstore_schema
// alone, since a program that knows no epochs refuses a higher one.
//
// Such a program can take an offset away and back, across a cut of the log or a new
// topic, and the row would look untouched. So a writer that sets the epoch also adds
// one to epoch_writes, and a trigger clears the epoch after any other write.
type migration struct {
	done atomic.Bool // whether the table is known to have the columns and the trigger

	mu      sync.Mutex // held during a try, and guards the rest
	refused bool       // trying again would not help
	pause   time.Duration
	nextTry time.Time
}

const (
	migrateAtOpen = 2 * time.Second // how long Open keeps trying on a busy table
	longestTry    = 10 * time.Second
	firstPause    = time.Second
	longestPause  = 5 * time.Minute
)

// migrate is Open's attempt. Positions are stored without epochs too, so a failure
// is only a warning.
func (s *Store) migrate(ctx context.Context) error {
	if done, err := s.hasEpochs(ctx); err != nil || done || s.readOnly {
		return err
	}
	start := time.Now()
	err := s.tryMigration(ctx)
	for err != nil && !s.migration.refused && time.Since(start) < migrateAtOpen {
		// The pause lets the statements through that queued behind the try.
		if !core.Sleep(ctx, 20*time.Millisecond+rand.N(100*time.Millisecond)) {
			break
		}
		err = s.tryMigration(ctx)
	}
	if err != nil && !s.migration.refused {
		slog.Warn("offsetstore: offsetstore_positions is busy, or cannot be altered just now; leader epochs are not stored until a later try succeeds",
			"group", s.group, "err", err)
	}
	return nil
}

// resumeMigration makes up, now and then, for what Open could not do. It follows a
// write that has ended, so it holds no lock and cannot use up that write's time.
func (s *Store) resumeMigration(ctx context.Context) {
	m := &s.migration
	if m.done.Load() || !m.mu.TryLock() {
		return
	}
	defer m.mu.Unlock()
	if time.Now().Before(m.nextTry) {
		return
	}
	if done, err := s.hasEpochs(ctx); err == nil && !done && !m.refused {
		_ = s.tryMigration(ctx) // Open has warned of a busy table
	}
	m.pause = min(max(2*m.pause, firstPause), longestPause)
	m.nextTry = time.Now().Add(m.pause)
}

// tryMigration returns nil if the store keeps epochs afterwards. It reports a
// refusal, after which it must not be called again.
func (s *Store) tryMigration(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, longestTry)
	defer cancel()
	cause := s.dialect.addEpochs(ctx)
	// Whatever became of this try, a rival's may have succeeded.
	switch done, err := s.hasEpochs(ctx); {
	case err != nil || done:
		return err
	case cause == nil:
		cause = errNoRights
	case !isRefusal(cause):
		return cause
	}
	s.migration.refused = true
	slog.Warn("offsetstore: leader epochs are not stored, so a log that was cut can go unnoticed; have the owner of offsetstore_positions run this SQL",
		"group", s.group, "err", cause, "sql", strings.Join(strings.Fields(s.dialect.epochsSQL()), " "))
	return cause
}

var errNoRights = errors.New("this role lacks rights on the epoch's columns; grant it those that it has on next_offset")

// hasEpochs asks the database until the answer is yes, because a read must not miss
// an epoch that another process has begun to store.
func (s *Store) hasEpochs(ctx context.Context) (bool, error) {
	if s.migration.done.Load() {
		return true, nil
	}
	var has bool
	err := retry(ctx, func() error { return s.db.QueryRowContext(ctx, s.dialect.hasEpochs()).Scan(&has) })
	if has {
		s.migration.done.Store(true)
	}
	return has, err
}

// valueColumns lists what a row is scanned from.
func (s *Store) valueColumns(ctx context.Context) (string, error) {
	has, err := s.hasEpochs(ctx)
	if has {
		return `next_offset, topic_id, metadata, epoch_number, epoch_offset`, nil
	}
	return `next_offset, topic_id, metadata, 0, 0`, err
}

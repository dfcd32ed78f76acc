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

// schemaState is how far the table has been migrated.
type schemaState struct {
	known atomic.Int32 // a level, which only rises

	mu      sync.Mutex // held during a try, and guards the rest
	refused bool       // trying again would not help
	pause   time.Duration
	nextTry time.Time
}

func (m *schemaState) level() level { return level(m.known.Load()) }

const (
	migrateAtOpen = 2 * time.Second // how long Open keeps trying on a busy table
	longestTry    = 10 * time.Second
	firstPause    = time.Second
	longestPause  = 5 * time.Minute
)

// migrate is Open's attempt. Positions are stored without the migrations too, so a failure
// is only a warning.
func (s *Store) migrate(ctx context.Context) error {
	if has, err := s.findLevel(ctx); err != nil || has == withProgress || s.readOnly {
		return err
	}
	start := time.Now()
	err := s.tryMigration(ctx)
	for err != nil && !s.schema.refused && time.Since(start) < migrateAtOpen {
		// The pause lets the statements through that queued behind the try.
		if !core.Sleep(ctx, 20*time.Millisecond+rand.N(100*time.Millisecond)) {
			break
		}
		err = s.tryMigration(ctx)
	}
	if err != nil && !s.schema.refused {
		slog.Warn("offsetstore: offsetstore_positions is busy, or cannot be altered just now; its new columns are added by a later try",
			"group", s.group, "err", err)
	}
	return nil
}

// resumeMigration makes up, now and then, for what Open could not do. It follows a
// write that has ended, so it holds no lock and cannot use up that write's time.
func (s *Store) resumeMigration(ctx context.Context) {
	m := &s.schema
	if m.level() == withProgress || !m.mu.TryLock() {
		return
	}
	defer m.mu.Unlock()
	if time.Now().Before(m.nextTry) {
		return
	}
	if _, err := s.findLevel(ctx); err == nil && !m.refused {
		_ = s.tryMigration(ctx) // Open has warned of a busy table
	}
	m.pause = min(max(2*m.pause, firstPause), longestPause)
	m.nextTry = time.Now().Add(m.pause)
}

// tryMigration returns nil if the table has all migrations afterwards. It reports a
// refusal, after which it must not be called again.
func (s *Store) tryMigration(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, longestTry)
	defer cancel()
	for before := s.schema.level(); before < withProgress; before = s.schema.level() {
		cause := s.dialect.migrate(ctx, migrations[before])
		// Whatever became of this try, a rival's may have succeeded.
		switch has, err := s.findLevel(ctx); {
		case err != nil:
			return err
		case has > before:
			continue
		case cause == nil:
			cause = errNoRights
		case !isRefusal(cause):
			return cause
		}
		s.schema.refused = true
		var statements []string
		for _, m := range migrations[before:] {
			statements = append(statements, strings.Fields(s.dialect.migrationSQL(m))...)
		}
		slog.Warn("offsetstore: "+migrations[before].loss+"; have the owner of offsetstore_positions run this SQL",
			"group", s.group, "err", cause, "sql", strings.Join(statements, " "))
		return cause
	}
	return nil
}

var errNoRights = errors.New("this role lacks rights on the new columns; grant it those that it has on next_offset")

// findLevel asks the database until the table has all migrations, because a read must not
// miss what another process has begun to store.
func (s *Store) findLevel(ctx context.Context) (level, error) {
	for has := s.schema.level(); has < withProgress; has = s.schema.level() {
		var found bool
		err := retry(ctx, func() error { return s.db.QueryRowContext(ctx, s.dialect.hasMigration(migrations[has])).Scan(&found) })
		if !found {
			return has, err
		}
		s.schema.known.CompareAndSwap(int32(has), int32(has+1))
	}
	return withProgress, nil
}

// valueColumns lists what a row is scanned from.
func (s *Store) valueColumns(ctx context.Context) (string, error) {
	has, err := s.findLevel(ctx)
	return `next_offset, topic_id, metadata, ` + []string{`0, 0, ''`, `epoch_number, epoch_offset, ''`, `epoch_number, epoch_offset, progress`}[has], err
}

package sqlstore

import (
	"fmt"
	"math"
	"time"

	"github.com/offsetstore/offsetstore"
)

// An Option changes how [Open] opens a store.
type Option func(*config)

type config struct {
	readOnly bool
	idle     time.Duration
}

// ReadOnly opens a store whose tables must exist, and creates nothing: without
// them the error matches [io/fs.ErrNotExist]. Writes and claims fail with
// [offsetstore.ErrReadOnly].
func ReadOnly() Option { return func(c *config) { c.readOnly = true } }

// IdleTimeout sets how long a transaction that has locked a position may pause
// between two statements before PostgreSQL rolls it back. It bounds how long a
// frozen process delays the next [Store.Claim]. The default is 20 s. SQLite has
// no server to enforce it.
//
// A pause in reading a large result counts too, if the server runs on Linux and is
// reached over TCP. A statement that is still running has no limit; see docs/sql.md.
func IdleTimeout(d time.Duration) Option { return func(c *config) { c.idle = d } }

func configure(opts []Option) (config, error) {
	c := config{idle: 20 * time.Second}
	for _, opt := range opts {
		if opt == nil {
			return c, fmt.Errorf("%w: an option is nil", offsetstore.ErrInvalid)
		}
		opt(&c)
	}
	// The server counts in milliseconds, and takes 0 for "never".
	if c.idle < time.Millisecond || c.idle > math.MaxInt32*time.Millisecond {
		return c, fmt.Errorf("%w: IdleTimeout is %v, not between 1 ms and 24 days", offsetstore.ErrInvalid, c.idle)
	}
	return c, nil
}

package offsetstore

import "github.com/offsetstore/offsetstore/internal/option"

// Option changes how a store's directory is opened.
type Option func(*option.Set)

// Exclusive makes this store the directory's only writer. Opening fails at once
// with [ErrLocked] if another writer has it open, and later writers fail the
// same way until Close. The lock dies with its process.
func Exclusive() Option { return func(s *option.Set) { s.Exclusive = true } }

// ReadOnly opens a directory that must exist, and creates and locks nothing, so
// it works beside any writer. Writes fail with [ErrReadOnly].
func ReadOnly() Option { return func(s *option.Set) { s.ReadOnly = true } }

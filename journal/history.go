package journal

import (
	"context"

	"github.com/offsetstore/offsetstore"
)

var _ offsetstore.HistoryStore = (*Store)(nil)

// ListHistory implements [offsetstore.HistoryStore], with the files in <dir>/@history and <dir>/@facts.
func (s *Store) ListHistory(ctx context.Context) (pages map[string]int64, err error) {
	err = s.whileOpen(ctx, func() (err error) {
		pages, err = s.dir.ListPages()
		return err
	})
	return pages, err
}

// ReadHistory implements [offsetstore.HistoryStore].
func (s *Store) ReadHistory(ctx context.Context, page string) (data []byte, err error) {
	err = s.whileOpen(ctx, func() (err error) {
		data, err = s.dir.ReadPage(page)
		return err
	})
	return data, err
}

// WriteHistory implements [offsetstore.HistoryStore].
func (s *Store) WriteHistory(ctx context.Context, page string, data []byte) error {
	return s.whileOpen(ctx, func() error {
		if s.log == nil {
			return offsetstore.ErrReadOnly
		}
		return s.dir.WritePage(page, data)
	})
}

// whileOpen holds up Close, and no commit.
func (s *Store) whileOpen(ctx context.Context, do func() error) error {
	s.closing.RLock()
	defer s.closing.RUnlock()
	switch {
	case s.closed.Load():
		return offsetstore.ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return do()
}

package offsetstore

import (
	"context"
)

// HistoryStore is a store with room for a history beside its positions: named pages,
// whose content is package history's and package checkpoint's. Trouble with them never
// touches a position. A page is named as a topic is. An error that matches
// [io/fs.ErrPermission] says that trying again is of no use.
type HistoryStore interface {
	// ListHistory returns the pages' names, and about how many bytes each takes up.
	ListHistory(ctx context.Context) (map[string]int64, error)

	// ReadHistory returns a page. The error for an absent one matches [io/fs.ErrNotExist].
	ReadHistory(ctx context.Context, page string) ([]byte, error)

	// WriteHistory stores a page durably, whole or not at all. Empty data removes it.
	WriteHistory(ctx context.Context, page string, data []byte) error
}

var _ HistoryStore = (*FileStore)(nil)

// ListHistory implements [HistoryStore], with the files in <dir>/@history and <dir>/@facts.
func (s *FileStore) ListHistory(ctx context.Context) (map[string]int64, error) {
	s.use.RLock()
	defer s.use.RUnlock()
	if err := s.canRead(ctx); err != nil {
		return nil, err
	}
	return s.tree.Dir().ListPages()
}

// ReadHistory implements [HistoryStore].
func (s *FileStore) ReadHistory(ctx context.Context, page string) ([]byte, error) {
	s.use.RLock()
	defer s.use.RUnlock()
	if err := s.canRead(ctx); err != nil {
		return nil, err
	}
	return s.tree.Dir().ReadPage(page)
}

// WriteHistory implements [HistoryStore].
func (s *FileStore) WriteHistory(ctx context.Context, page string, data []byte) error {
	s.use.RLock()
	defer s.use.RUnlock()
	if err := s.canWrite(ctx); err != nil {
		return err
	}
	return s.tree.Dir().WritePage(page, data)
}

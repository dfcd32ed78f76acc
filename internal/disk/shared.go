package disk

import "sync"

// SharedSync lets concurrent callers share one sync. The zero value is ready.
type SharedSync struct {
	running sync.Mutex // held for the length of a sync

	mu   sync.Mutex
	next func() error // the sync that has not started yet, if anyone waits for it
}

// Do returns the result of a call of syncFn, this caller's or another's, that
// started after Do did. One that is already running may have missed the
// caller's change, so it does not count.
func (s *SharedSync) Do(syncFn func() error) error {
	s.mu.Lock()
	if s.next == nil {
		s.next = sync.OnceValue(func() error {
			s.running.Lock()
			defer s.running.Unlock()
			s.mu.Lock()
			s.next = nil
			s.mu.Unlock()
			return syncFn()
		})
	}
	next := s.next
	s.mu.Unlock()
	return next()
}

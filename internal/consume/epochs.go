package consume

import "sync"

// Epochs hands the leader epoch of a partition's last record from one Reader to
// the next, which could not otherwise tell that the log was cut and has grown
// again. The zero value is ready, and safe for concurrent use.
type Epochs struct {
	mu    sync.Mutex
	marks map[Key]mark
}

type mark struct {
	topicID string
	next    int64
	epoch   int32
}

// Note records the epoch of the record before next.
func (e *Epochs) Note(key Key, topicID string, next int64, epoch int32) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.marks == nil {
		e.marks = map[Key]mark{}
	}
	e.marks[key] = mark{topicID, next, epoch}
}

// Before returns the epoch of the record before next, or -1 if it is not known.
func (e *Epochs) Before(key Key, topicID string, next int64) int32 {
	e.mu.Lock()
	defer e.mu.Unlock()
	if m, ok := e.marks[key]; ok && m.topicID == topicID && m.next == next {
		return m.epoch
	}
	return -1
}

package delivery

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// A paused stream takes nothing from the feed, and its jobs that come up for a worker are
// parked. An End lifts the pause, since its rule may need those jobs to run.

// SetPaused does not wait for the handlers that are running.
func (s *Stream) SetPaused(paused bool) {
	s.d.locked(func() { s.setPaused(paused && s.ended == 0); s.d.wakeWorker() })
}

// The methods below need d.mu.

func (s *Stream) setPaused(paused bool) {
	if s.isPaused.Swap(paused) == paused {
		return
	}
	if paused {
		s.leaveOpenBatch()
		return
	}
	for _, j := range s.d.parked {
		if j.state == waiting && !j.since.IsZero() {
			j.since = time.Now() // the pause was no stall
		}
		s.d.enqueue(j)
	}
	s.d.parked = nil
	s.makeReady()
	wait.Signal(s.changed)
}

// leaveOpenBatch puts the stream's records back in the feed, so that the batch goes on without them.
func (s *Stream) leaveOpenBatch() {
	if s.gatherer == nil {
		return
	}
	var records []*kgo.Record
	var next int64
	for _, it := range s.gatherer.items {
		if it.stream == s {
			records, next = append(records, it.record), it.next
		}
	}
	if s.gatherer.withdraw(s); len(records) > 0 {
		s.reader.PutBack(records, next)
		s.drained = nil
	}
}

// isPaused holds for a whole batch if it does for one of its streams.
func (j *job) isPaused() bool {
	if j.isBatch {
		return slices.ContainsFunc(j.streams, func(s *Stream) bool { return s.isPaused.Load() })
	}
	return j.items[0].stream.isPaused.Load()
}

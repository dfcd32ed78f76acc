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
		for j := s.first; j != nil; j = j.next {
			if j.state == waiting && j.isStarved { // it has its key, and its record will not come
				j.isStarved = false
				s.d.yieldKey(j)
			}
		}
		return
	}
	for _, j := range s.d.parked {
		j.restartClock()
		s.d.enqueue(j)
	}
	for j := s.first; j != nil; j = j.next {
		if j.hasKey && !j.ownsKey {
			j.restartClock()
			s.d.askForKey(j)
		}
	}
	s.d.parked = nil
	s.makeReady()
	wait.Signal(s.changed)
}

// restartClock keeps a pause from counting as a stall.
func (j *job) restartClock() {
	if j.state == waiting && !j.since.IsZero() {
		j.since = time.Now()
	}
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

// park keeps a job until its pause is over. Of a batch, the streams that are not paused go on in one of their own.
func (d *Dispatcher) park(j *job) {
	if j.hasKey {
		d.yieldKey(j)
		return
	}
	var paused, others []*Stream
	for _, s := range j.streams {
		if s.isPaused.Load() {
			paused = append(paused, s)
		} else {
			others = append(others, s)
		}
	}
	if len(others) == 0 {
		d.parked = append(d.parked, j)
		return
	}
	j.hold()
	release(j.items[:j.done])
	j.state = finished
	for _, streams := range [][]*Stream{paused, others} {
		part := &job{d: d, isBatch: true, streams: streams, saved: j.saved, begun: j.begun, since: j.since, failure: j.failure, tries: j.tries}
		for _, s := range streams {
			s.batch = part
		}
		part.items = slices.DeleteFunc(slices.Clone(j.items[j.done:]), func(it item) bool { return it.stream.batch != part })
		if part.held = len(part.items); part.held > 0 {
			d.enqueue(part)
		} else {
			d.finish(part, nil)
		}
	}
}

// isPaused holds for a batch if it does for one of its streams. It needs no lock.
func (j *job) isPaused() bool {
	if j.isBatch {
		return slices.ContainsFunc(j.streams, func(s *Stream) bool { return s.isPaused.Load() })
	}
	return j.items[0].stream.isPaused.Load()
}

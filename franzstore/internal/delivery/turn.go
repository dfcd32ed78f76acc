package delivery

import (
	"math"
	"sync/atomic"
	"time"
)

// With one worker no key can be in two handlers. So a partition takes a turn: one job goes
// through a run of records, at less cost for each. If one of them has to wait for a retry,
// the job stays that record's, and the rest go back to the feed.

// turnTime is how long a partition may keep the worker while it has records.
const turnTime = 100 * time.Millisecond

// nextTurn needs d.mu.
func (s *Stream) nextTurn() *job {
	if s.isBlocked = true; s.first != nil {
		return nil
	}
	t := s.take(s.turnSize, math.MaxInt, nil)
	if len(t.Records) == 0 {
		if s.advance(t.Next); t.More {
			s.turnSize = min(chunkSize, 2*s.turnSize) // for a long run of finished records
			s.makeReady()
		}
		return nil
	}
	j := s.newJob(t.Records[0])
	j.turn = &t
	s.admit(j)
	return j
}

// takeTurn returns the result of the last record that it came to.
func (j *job) takeTurn() (result error) {
	s, records, next := j.items[0].stream, j.turn.Records, j.turn.Next
	var isOver atomic.Bool
	timer := time.AfterFunc(turnTime, func() { isOver.Store(true) })
	begun := 0
	defer func() {
		timer.Stop()
		if begun < len(records) {
			s.reader.PutBack(records[begun:], next)
		} else {
			s.advance(next) // which waits for the last ticket
		}
		j.d.locked(func() {
			// Taking little more than fits in a turn leaves little to put back.
			j.turn, j.offset, s.turnSize, s.drained = nil, j.items[0].offset, min(chunkSize, max(2*begun, s.turnSize/2, 1)), nil
		})
	}()
	for result == nil && begun < len(records) && !isOver.Load() && !s.isPaused.Load() && s.trying.Err() == nil {
		r := records[begun]
		j.one[0].record, j.one[0].offset, j.done = r, r.Offset, 0
		if at := r.Timestamp.UnixMilli(); at != j.timestamp.Load() { // a load costs less than a store
			j.timestamp.Store(at)
		}
		var err error
		if j.ticket, err = s.track(r.Offset); err != nil {
			return storeFailure{err}
		}
		begun++
		result = j.attempt()
	}
	return result
}

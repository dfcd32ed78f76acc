package delivery

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
)

// The records behind a key that is down would fill the budget, and then hold back all other
// keys. So their jobs are shed: each keeps its ticket and its place in the lane, and gives up
// its record. When the key comes to such a job, the stream goes back in the log for as many of
// the missing records as fit, and then on from where it was.
//
// All of this file needs d.mu.

// downAfter is how long a key must stand still before its lane is shed.
const downAfter = time.Second

// reread is a stream's second reading.
type reread struct {
	starvedAt   time.Time         // when a shed job first got its key, since the last plan
	isPostponed bool              // it is in d.postponed
	wanted      []*job            // in order; the reader is out for them while there are any
	passed      int64             // the reader has no more records below it
	resume      offsetstore.Epoch // where the first reading has come to
}

// A second reading costs two fetches, however little it brings. So it waits until there is so
// much room for its records, but not for ever.
const worthReading, longestPostponed = feed.StuckRoom / 4, 5 * time.Second

func (s *Stream) isRereadDue() bool {
	r, d := &s.again, s.d
	if len(r.wanted) > 0 || r.starvedAt.IsZero() {
		return len(r.wanted) > 0
	}
	if s.reader.Spare() >= worthReading || time.Since(r.starvedAt) >= longestPostponed {
		return true
	}
	if d.shed(); !r.isPostponed {
		r.isPostponed, d.postponed = true, append(d.postponed, s)
	}
	return false
}

func (d *Dispatcher) wakePostponed() {
	for _, s := range d.postponed {
		s.again.isPostponed = false
		s.makeReady()
	}
	d.postponed = nil
}

// wait readies a job that has just joined a lane.
func (j *job) wait() {
	if j.d.lanes[j.key].shed > 0 { // it could not start before those in any case
		j.shed()
	} else {
		j.hold()
	}
}

func (j *job) shed() {
	it := &j.items[0]
	j.isShed, j.epoch, j.shedSize = true, it.record.LeaderEpoch, feed.SizeOf(it.record)
	it.record, j.held = nil, 1
	j.countShed(1)
	j.resize(perWaitingRecord)
}

func (j *job) unshed() {
	j.countShed(-1)
	j.isShed = false
}

func (j *job) resize(size int) {
	it := &j.items[0]
	it.stream.reader.Hold(size - it.size)
	it.size = size
}

// shed frees room, and reports whether it has looked for any. Each lane keeps its first records,
// so that a key which is only slow seldom costs a second reading.
func (d *Dispatcher) shed() bool {
	if d.shedTimer == nil {
		d.shedTimer = time.AfterFunc(downAfter, func() {
			d.locked(func() {
				if d.shedTimer = nil; len(d.cramped)+len(d.postponed) > 0 && !d.closed {
					d.shed()
					d.wakePostponed()
					d.wakeWorker()
				}
			})
		})
	}
	if time.Since(d.shedAt) < downAfter/10 {
		return false
	}
	d.shedAt = time.Now()
	var down []*lane
	for _, behind := range d.lanes {
		if behind != nil && d.shedAt.Sub(behind.movedAt) >= downAfter {
			down = append(down, behind)
		}
	}
	for _, behind := range down {
		left := feed.StuckRoom / len(down)
		for _, j := range slices.Concat(behind.all(), behind.aside) {
			if it := j.items[0]; j.state == waiting && it.record != nil {
				if left -= it.size; left < 0 {
					j.shed()
				}
			}
		}
	}
	d.wakeCramped()
	return true
}

// starve takes a shed job that could start.
func (s *Stream) starve(j *job) {
	j.isStarved, s.again.starvedAt = true, cmp.Or(s.again.starvedAt, time.Now())
	s.makeReady()
}

// planReread chooses the shed jobs to read again: those that could start, and as many as fit of
// those behind a key that moves. It reports whether there are any.
func (s *Stream) planReread() bool {
	spare := s.reader.Spare()
	for j := s.first; j != nil; j = j.next {
		if !j.isShed {
			continue
		}
		if !j.isStarved {
			if j.shedSize > spare || time.Since(s.d.lanes[j.key].movedAt) >= downAfter {
				continue
			}
			spare -= j.shedSize
			j.resize(perWaitingRecord + j.shedSize)
		} else {
			s.d.lanes[j.key].movedAt = time.Now()
		}
		s.again.wanted = append(s.again.wanted, j)
	}
	s.again.starvedAt = time.Time{}
	return len(s.again.wanted) > 0
}

// readAgain gives the wanted jobs their records, and returns the first that can start.
func (s *Stream) readAgain() *job {
	r := &s.again
	if s.isBlocked, s.drained = false, nil; len(r.wanted) == 0 {
		if s.planReread() {
			s.reader.MoveTo(r.wanted[0].offset, offsetstore.Epoch{})
		}
		s.makeReady() // also to find an error of the reader's, after which nothing arrives
		return nil
	}
	j := r.wanted[0]
	// Its epochs are not noted. A newer one would hide from the next claim that the log was cut.
	t := s.reader.Take(chunkSize, math.MaxInt, func(record *kgo.Record) bool { return record.Offset < j.offset })
	if t.Refused {
		t = s.reader.Take(1, 0, func(record *kgo.Record) bool { return record.Offset == j.offset })
	}
	if t.More || t.Next > j.offset {
		s.makeReady()
	}
	if !t.Refused && t.Next <= j.offset && r.passed <= j.offset {
		s.endIfUnreadable(t)
		return nil
	}
	r.passed = max(r.passed, t.Next)
	var record *kgo.Record
	if n := len(t.Records); n > 0 && t.Records[n-1].Offset == j.offset {
		record = t.Records[n-1]
	}
	if r.wanted = r.wanted[1:]; len(r.wanted) == 0 {
		r.wanted, r.passed = nil, 0
		s.reader.MoveTo(r.resume.Offset, r.resume)
	}
	s.makeReady()
	return s.restore(j, record)
}

var errReplaced = errors.New("a record that waited is no longer the same in the log")

// restore returns the job if it can start. record is nil if compaction has removed it.
func (s *Stream) restore(j *job, record *kgo.Record) *job {
	switch {
	case j.state != waiting:
		return nil
	case record == nil:
		j.ticket.Ack()
		s.d.finish(j, nil)
		return nil
	case record.LeaderEpoch != j.epoch:
		s.end(Restarted, errReplaced)
		return nil
	}
	j.unshed()
	j.items[0].record = feed.Copy(record)
	if j.resize(perWaitingRecord + j.shedSize); j.isStarved && j.mayStart() {
		return j
	}
	return nil
}

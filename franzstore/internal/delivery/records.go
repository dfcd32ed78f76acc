package delivery

import (
	"context"
	"errors"
	"hash/maphash"
	"io"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// nextRecord is for several workers. It takes records from the feed until one can start,
// and leaves the others in their lanes. So a slow record holds back its key alone.
// It needs d.mu, as do the other methods here, unless they say otherwise.
func (s *Stream) nextRecord() *job {
	if s.isRereadDue() {
		return s.readAgain()
	}
	for range chunkSize {
		if s.isBlocked = !s.mayAdmit(); s.isBlocked {
			return nil
		}
		t := s.take(1, 0, nil)
		var j *job
		if len(t.Records) > 0 {
			j = s.newJob(t.Records[0])
			var err error
			if j.ticket, err = s.track(j.offset); err != nil {
				s.endFor(err)
				return nil
			}
		}
		s.advance(t.Next)
		if j != nil && s.admit(j) {
			if t.More || t.End != nil {
				s.makeReady()
			}
			return j
		}
		if j != nil {
			j.wait()
		}
		if !t.More {
			s.endIfUnreadable(t)
			return nil
		}
	}
	s.makeReady()
	return nil
}

// endIfUnreadable keeps a key that is down from putting off the cure for a reader's error.
func (s *Stream) endIfUnreadable(t feed.Taken) {
	if t.End != nil && !errors.Is(t.End, io.EOF) {
		s.end(Restarted, t.End)
	}
}

// mayAdmit reports whether there is room for another ticket, and for its record to wait.
// Track must never wait, since no ack could come without d.mu.
func (s *Stream) mayAdmit() bool {
	if room := s.part.Room(); room != nil {
		if s.room != room {
			s.room = room
			wait.Signal(s.changed)
		}
		return false
	}
	if s.first == nil || s.reader.Allowance() > 0 || s.d.shed() && s.reader.Allowance() > 0 {
		return true
	}
	if !s.isCramped {
		s.isCramped, s.d.cramped = true, append(s.d.cramped, s)
	}
	return false
}

// track first passes a gap, so that the position can stop exactly at the record. With one
// worker, that calls it and advance without d.mu.
func (s *Stream) track(offset int64) (checkpoint.Ticket, error) {
	s.advance(offset)
	s.tracked = offset + 1
	return s.part.Track(context.Background(), offset)
}

// advance moves the position over offsets that no handler is to get.
func (s *Stream) advance(next int64) {
	if next > s.tracked {
		_ = s.part.Advance(next) // it fails only once the partition has ended, which ends the stream
	}
}

func (s *Stream) newJob(r *kgo.Record) *job {
	var j *job
	if n := len(s.d.spareJobs); n > 0 {
		j, s.d.spareJobs = s.d.spareJobs[n-1], s.d.spareJobs[:n-1]
		*j = job{}
	} else {
		j = new(job)
	}
	j.d, j.offset, j.one[0], j.items = s.d, r.Offset, item{record: r, stream: s, offset: r.Offset}, j.one[:]
	j.timestamp.Store(r.Timestamp.UnixMilli())
	// Two keys that share a hash merely wait for each other. A record without a key has no order to keep.
	if s.d.cfg.Workers == 1 {
		j.hasKey, j.key = true, maphash.Comparable(s.d.seed, s.Key)
	} else if key := j.keyOf(r); key != nil {
		j.hasKey, j.key = true, maphash.Bytes(s.d.seed, key)
	}
	return j
}

// keyOf leaves a panic of Config.Key for the job's worker.
func (j *job) keyOf(r *kgo.Record) (key []byte) {
	if j.d.cfg.Key == nil {
		return r.Key
	}
	j.keyFailure = call(func() error { key = j.d.cfg.Key(r); return nil })
	return key
}

// admit adds a job to the stream, and reports whether its key is free.
func (s *Stream) admit(j *job) bool {
	if j.prev = s.last; s.last == nil {
		s.first = j
	} else {
		s.last.next = j
	}
	if s.last = j; j.hasKey {
		s.d.takeKey(j)
	}
	return j.ownsKey || !j.hasKey
}

func (d *Dispatcher) finishRecord(j *job, result error) {
	s := j.items[0].stream
	s.unlink(j)
	if j.unshed(); j.ownsKey {
		d.passKeyOn(j.key)
	}
	if j.items[0].record = nil; errors.Is(result, errPutOff) {
		s.putOff = append(s.putOff, j.offset)
	} else {
		s.spent = max(s.spent, j.offset)
	}
	if cause, isOurs := errors.AsType[storeFailure](result); isOurs {
		s.endFor(cause.error)
	}
	if result != nil && d.mode == atLeastOnce && j.offset < s.ceiling {
		s.ceiling = j.offset // the record will come again, and so will all after it
		s.dropWhatMayNotStart()
	}
	if s.finished++; s.isBlocked {
		s.makeReady()
	}
	if s.first == nil && (s.ended != 0 || s.drained != nil || d.mode == atMostOnce) {
		wait.Signal(s.changed)
	}
}

func (s *Stream) unlink(j *job) {
	if j.prev == nil {
		s.first = j.next
	} else {
		j.prev.next = j.next
	}
	if j.next == nil {
		s.last = j.prev
	} else {
		j.next.prev = j.prev
	}
	j.prev, j.next = nil, nil
}

package delivery

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// Stream is the delivery of one partition, from a claim of its position until an End.
type Stream struct {
	source.Key
	d      *Dispatcher
	part   *checkpoint.Partition
	reader *feed.Reader

	finishedTo int64 // nothing from there on was finished before this claim

	isPaused atomic.Bool // it changes under d.mu

	changed chan struct{} // for Run
	done    chan struct{} // closed at the first End

	trying       context.Context // ends once not all records may start
	stopTrying   context.CancelFunc
	handlers     context.Context
	stopHandlers context.CancelFunc

	// The rest needs d.mu.
	ended    End
	cause    error
	rule     rule
	graces   []*time.Timer
	finished int   // jobs
	drained  error // why the reader has nothing more, once all was taken

	isReady, isCramped bool // it is in d.ready, in d.cramped
	isBlocked          bool // until one of its jobs is finished
	queuedAt           uint64

	// For single records.
	first, last *job            // those that are not finished, in order
	room        <-chan struct{} // for Run, while checkpoint has none
	tracked     int64           // the offset after the last ticket
	newest      int64           // the highest offset that has started
	ceiling     int64           // none starts past it
	spent       int64           // the highest that has had its last try
	putOff      []int64
	turnSize    int
	saved       queue[job] // ahead, with their keys free
	inLine      *job       // the one of those that is in d.runnable

	again reread

	// For batches.
	gatherer *gatherer
	gathered int  // its records in that
	batch    *job // the one that it has records in, once that is no longer open

	batchOffset, batchTimestamp int64 // of its first record in either
}

// Open readies a partition whose reader starts at its position. Run must follow.
func (d *Dispatcher) Open(key source.Key, part *checkpoint.Partition, reader *feed.Reader) *Stream {
	s := &Stream{
		Key: key, d: d, part: part, reader: reader, changed: make(chan struct{}, 1), done: make(chan struct{}),
		newest: -1, spent: -1, ceiling: math.MaxInt64, turnSize: 1, gatherer: d.spanning,
	}
	if d.spanning == nil && d.handler.Record == nil {
		s.gatherer = newGatherer()
	}
	if ranges, _ := checkpoint.FinishedAhead(part.Stored()); len(ranges) > 0 { // the claim has decoded them
		s.finishedTo = ranges[len(ranges)-1].Next
	}
	parent := d.consumer.Caller
	if ruleFor(d.mode, Stopped, d.cfg.DrainTimeout).grace > 0 {
		parent = context.WithoutCancel(parent)
	}
	s.handlers, s.stopHandlers = context.WithCancel(parent)
	s.trying, s.stopTrying = context.WithCancel(d.consumer.Life)
	d.locked(func() {
		d.streams[s] = true
		if d.ended != 0 {
			s.end(d.ended, nil)
		} else if s.gatherer != nil && reader.IsBehind() {
			s.gatherer.awaited[s] = true
		}
	})
	return s
}

// Run returns once the stream has ended, or its reader has, and none of its handlers is
// running. The result is the cause of the End, or the reader's.
func (s *Stream) Run() error {
	unwatch := context.AfterFunc(s.part.Context(), func() { s.End(Fenced, s.part.Err()) })
	defer unwatch()
	for arrived := true; ; {
		s.d.mu.Lock()
		over := (s.ended != 0 || s.drained != nil) && s.isIdle()
		if over {
			defer s.d.mu.Unlock()
			return s.close()
		}
		if arrived {
			s.makeReady()
			s.d.wakeWorker()
		}
		room := s.room
		s.d.mu.Unlock()
		if s.savesAhead() && s.saveAhead() {
			continue
		}
		select {
		case <-s.reader.Arrived():
			arrived = true
		case <-room:
			arrived = true
			s.d.locked(func() {
				if s.room == room {
					s.room = nil
				}
			})
		case <-s.changed:
			arrived = false
		}
	}
}

// End may be called at any time, and more than once. The first cause stays.
func (s *Stream) End(end End, cause error) {
	s.d.locked(func() { s.end(end, cause); s.d.wakeWorker() })
}

// Done is closed at the first End.
func (s *Stream) Done() <-chan struct{} { return s.done }

// Cause returns that of the first End that had one.
func (s *Stream) Cause() (cause error) {
	s.d.locked(func() { cause = s.cause })
	return cause
}

// Stall describes the oldest record that is with a handler or waits for a retry.
type Stall struct {
	Lasted  time.Duration
	Offset  int64
	Failure error // of its last try
}

// Stall is zero if there is no such record. With several workers it counts from the first call that has seen it.
func (s *Stream) Stall() (stall Stall) {
	s.d.locked(func() {
		j := cmp.Or(s.batch, s.first)
		for j != nil && !j.begun {
			j = j.next
		}
		for later, n := j, 0; later != nil && n < s.d.cfg.Workers; later, n = later.next, n+1 {
			if later.begun && later.since.IsZero() {
				later.since = time.Now()
			}
		}
		switch {
		case j == nil || j.state == waiting && j.isPaused():
		case j.isBatch:
			stall = Stall{time.Since(j.since), s.part.Next(), j.failure}
		default:
			stall = Stall{time.Since(j.since), max(j.offset, s.part.Next()), j.failure}
		}
	})
	return stall
}

// HasBatchBelow reports whether a batch that was saved ahead, and is not finished, begins below an offset.
func (s *Stream) HasBatchBelow(offset int64) (has bool) {
	s.d.locked(func() { has = s.d.mode == atMostOnce && s.batch != nil && s.batchOffset < offset })
	return has
}

// Age returns how old the oldest unfinished record is, or 0.
func (s *Stream) Age() time.Duration {
	var oldest int64
	s.d.locked(func() {
		if s.first != nil {
			oldest = s.first.timestamp.Load()
		} else if s.batch != nil || s.gathered > 0 {
			oldest = s.batchTimestamp
		}
	})
	if oldest = cmp.Or(oldest, s.reader.NextTimestamp()); oldest <= 0 { // Kafka's -1 is a record without one
		return 0
	}
	return max(0, time.Since(time.UnixMilli(oldest)))
}

// The methods below need d.mu.

func (s *Stream) isIdle() bool { return s.first == nil && s.batch == nil && s.gathered == 0 }

func (s *Stream) close() error {
	delete(s.d.streams, s)
	if s.gatherer != nil {
		s.gatherer.withdraw(s)
	}
	for _, grace := range s.graces {
		grace.Stop()
	}
	s.stopTrying()
	s.stopHandlers()
	if s.ended == 0 {
		return s.drained
	}
	return s.cause
}

// savesAhead streams are read by their own goroutine, and not by the workers.
func (s *Stream) savesAhead() bool { return s.d.mode == atMostOnce && s.gatherer == nil }

func (s *Stream) makeReady() {
	if !s.isReady && s.ended == 0 && !s.savesAhead() {
		s.d.turns++
		s.isReady, s.queuedAt = true, s.d.turns
		s.d.ready.push(s)
	}
}

func (s *Stream) nextJob() *job {
	switch {
	case s.gatherer != nil:
		return s.gather()
	case s.d.cfg.Workers == 1:
		return s.nextTurn()
	}
	return s.nextRecord()
}

// take reads from the feed, and leaves out the records that were finished before this claim.
func (s *Stream) take(n, bytes int, fits func(*kgo.Record) bool) (t feed.Taken) {
	t = s.reader.Take(n, bytes, fits)
	for _, epoch := range t.Epochs {
		s.part.NoteEpoch(epoch.Offset, epoch.Number)
	}
	if n := len(t.Records); n > 0 {
		s.again.resume = offsetstore.Epoch{Number: t.Records[n-1].LeaderEpoch, Offset: t.Records[n-1].Offset + 1}
	}
	if len(t.Records) > 0 && t.Records[0].Offset < s.finishedTo {
		t.Records = slices.DeleteFunc(t.Records, func(r *kgo.Record) bool { return s.part.Finished(r.Offset) })
	}
	if s.drained = t.End; t.End != nil {
		wait.Signal(s.changed)
	}
	return t
}

// endFor takes an error of the position.
func (s *Stream) endFor(err error) {
	if s.part.Err() != nil {
		s.end(Fenced, err)
	} else {
		s.end(Restarted, err)
	}
}

func (s *Stream) end(end End, cause error) {
	if !supersedes(end, s.ended) {
		return
	}
	m := s.d.mode
	if m == atLeastOnce && s.part.KeepsProgress() {
		m = withProgress
	}
	r := ruleFor(m, end, s.d.cfg.DrainTimeout)
	if !r.commits {
		s.part.Halt()
	}
	if s.ended == 0 {
		close(s.done)
	}
	s.ended, s.cause = end, cmp.Or(s.cause, cause)
	s.rule.starts, s.rule.retries = max(s.rule.starts, r.starts), r.retries
	if s.rule.starts != all {
		s.stopTrying()
	}
	if s.d.streams[s] && r.grace != unlimited {
		s.allow(r)
	}
	if s.gatherer != nil {
		s.gatherer.withdraw(s)
	}
	s.setPaused(false)
	s.dropWhatMayNotStart()
	wait.Signal(s.changed)
}

// allow ends the handlers' context after the rule's grace.
func (s *Stream) allow(r rule) {
	if r.grace == 0 {
		s.stopHandlers()
		return
	}
	before := s.finished
	s.graces = append(s.graces, time.AfterFunc(r.grace, func() {
		s.d.locked(func() {
			if r.renewed && s.finished != before && s.d.streams[s] {
				s.allow(r)
				return
			}
			s.stopHandlers()
			s.dropWhatMayNotStart()
			s.d.wakeWorker()
		})
	}))
}

func (s *Stream) dropWhatMayNotStart() {
	var jobs []*job // first, since dropping one changes the list
	for j := cmp.Or(s.batch, s.first); j != nil; j = j.next {
		jobs = append(jobs, j)
	}
	for _, j := range jobs {
		if j.state == waiting && !j.mayStart() {
			s.d.finish(j, errPutOff)
		}
	}
}

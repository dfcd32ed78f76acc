package delivery

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
)

// job is one record or one batch, from the feed until its position has moved or it is given up.
type job struct {
	d       *Dispatcher
	items   []item
	isBatch bool

	// These need d.mu.
	state    jobState
	begun    bool
	since    time.Time // when it began; for a quick record even that is too dear, so Stall sets it
	failure  error     // of its last try
	queuedAt uint64
	timer    *time.Timer // of a retry
	held     int         // how many of the items count against the budget

	// These are its worker's.
	ctx       context.Context // the handler's
	trying    context.Context // ends once no further try may begin
	failed    bool            // the result must end the consumer
	done      int             // items
	halves    []int           // where the parts of a batch that was split end, the current one last
	tries     int             // of the current part
	lastError error
	result    error
	retryIn   time.Duration

	// For a single record.
	one        [1]item
	offset     int64
	timestamp  atomic.Int64 // in milliseconds
	ticket     checkpoint.Ticket
	prev, next *job // in its stream
	key        uint64
	hasKey     bool // its key is one of d.lanes
	ownsKey    bool
	isAside    bool // in its lane
	keyFailure error
	isShed     bool  // its record is only in the log
	isStarved  bool  // it lacks nothing else
	epoch      int32 // of that
	shedSize   int
	turn       *feed.Taken // with one worker, the records that it goes through

	// For a batch.
	streams []*Stream
	saved   bool // ahead, under at-most-once
}

type jobState int

const (
	waiting jobState = iota // for its key, a retry or a worker
	running
	finished
)

// item is a record with its own copy of the offset, since a handler that produces the record
// anew changes it. One without a record only moves a position.
type item struct {
	record *kgo.Record
	stream *Stream
	offset int64
	next   int64 // the position once it is done, past any markers behind it
	size   int   // what it counts against the budget
}

// perWaitingRecord is about the size of a job and its timer.
const perWaitingRecord = 512

// hold makes items fit to wait, and counts them against the budget. It needs d.mu.
func hold(items []item) {
	for i := range items {
		if it := &items[i]; it.record != nil {
			it.record = feed.Copy(it.record)
			it.size = feed.SizeOf(it.record) + perWaitingRecord/len(items)
			it.stream.reader.Hold(it.size)
		}
	}
}

func release(items []item) {
	for _, it := range items {
		it.stream.reader.Hold(-it.size)
	}
}

// The methods below need d.mu.

func (j *job) hold() {
	hold(j.items[j.held:])
	j.held = len(j.items)
}

func (j *job) release() {
	if j.held == 0 {
		return
	}
	release(j.items[:j.held])
	if d := j.d; len(d.postponed) > 0 && d.postponed[0].reader.Spare() >= worthReading {
		d.wakePostponed()
	}
	j.d.wakeCramped()
}

func (d *Dispatcher) wakeCramped() {
	if len(d.cramped) > 0 && d.cramped[0].reader.HasAmpleRoom() {
		for _, s := range d.cramped {
			s.isCramped = false
			s.makeReady()
		}
		d.cramped = nil
	}
}

func (j *job) stopTimer() {
	if j.timer != nil {
		j.timer.Stop()
		j.timer = nil
		j.d.retrying--
	}
}

// mayStart reports whether the streams' rules allow the job another try, or its first.
func (j *job) mayStart() bool {
	if j.isBatch {
		return !slices.ContainsFunc(j.streams, func(s *Stream) bool { return s.rule.starts != all })
	}
	switch s := j.items[0].stream; {
	case j.offset > s.ceiling || s.rule.starts == none:
		return false
	// A stop counts only once it has ended the stream, or the next record would take this one's key.
	case s.ended != 0 && (s.handlers.Err() != nil || j.isShed):
		return false
	case s.rule.starts == passed:
		return j.offset < min(s.newest, s.ceiling) && (!j.begun || s.rule.retries)
	}
	return true
}

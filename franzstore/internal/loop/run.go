package loop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// run is a partition from one claim of its position until something ends it.
type run struct {
	l *loop
	Key
	partition *partition
	began     time.Time
	from      int64 // the position then
	mustMove  bool  // the run before could not store a later one
	part      *checkpoint.Partition
	topicID   string
	reader    *reader
	next      int64 // the offset after the last fetch
	end       int64 // the log's, as last heard
	readable  int64 // and the offset up to which it can be read
	limit     int64 // where StopAtEnd stops it, or math.MaxInt64
	lastFetch time.Time
	flushing  bool // no further record will come

	ctx       context.Context
	interrupt context.CancelCauseFunc

	flight
	failed atomic.Bool // a handler has failed

	// These are the delivery modes'.
	tracked  int64 // the offset after the last ticket
	share    *share
	gathered gathered
	atClose  func()
}

func (l *loop) newRun(p *partition, part *checkpoint.Partition, last *end) *run {
	start, bounds := part.Stored(), part.Bounds()
	if last != nil && !l.ends.isBinding(p.Key) {
		last = nil
	}
	r := &run{
		l: l, Key: p.Key, partition: p, began: time.Now(), from: start.Offset, part: part, topicID: bounds.TopicID,
		next: start.Offset, end: bounds.End, limit: last.within(bounds), atClose: func() {},
		mustMove: p.refusedAt != nil && *p.refusedAt == start.Offset,
	}
	if r.end != math.MaxInt64 {
		r.readable = r.end - bounds.Unstable
	}
	r.ctx, r.interrupt = context.WithCancelCause(p.untilLost)
	context.AfterFunc(part.Context(), func() { r.interrupt(part.Err()) })
	l.delivery.begin(r)
	start.TopicID = r.topicID
	l.mirror.note(start)
	r.reader = l.feed.open(start)
	p.run.Store(r)
	return r
}

// consume returns why the run has ended, once none of its handlers is running.
func (r *run) consume() error {
	// Deferred, since a handler may end this goroutine.
	defer r.atClose()
	defer r.close()
	defer r.interrupt(nil)
	defer r.reader.close()
	for {
		f, err := r.read()
		if err == nil {
			err = r.deliver(f)
		}
		if err != nil {
			r.interrupt(err)
			return context.Cause(r.ctx)
		}
	}
}

// read waits for the next fetch.
func (r *run) read() (fetched, error) {
	for mayBeGap := r.next < r.end && r.end != math.MaxInt64; ; {
		if err := r.ctx.Err(); err != nil {
			return fetched{}, err
		}
		if r.next >= r.limit {
			return fetched{}, r.restAtEnd()
		}
		f, ok, quiet := r.reader.take(mayBeGap)
		if ok {
			return f, nil
		}
		if quiet {
			settled, err := r.passGap()
			if err != nil {
				return fetched{}, err
			}
			mayBeGap = !settled && r.next < r.end
			continue
		}
		due, err := r.l.delivery.idle(r)
		if err != nil {
			return fetched{}, err
		}
		awaitSignal(r.ctx, r.reader.arrived, due)
	}
}

// isBehind reports whether the log holds records that the run has yet to fetch.
func (r *run) isBehind() bool { return !r.flushing && r.next < min(r.readable, r.limit) }

// steady is how long a run that has nothing to read must last to count as working.
const steady = 4 * time.Second

// hasWorked reports whether the run has got past whatever ended the one before.
func (r *run) hasWorked() bool {
	return r.part.Next() != r.from || !r.mustMove && time.Since(r.began) > steady
}

// flush waits until all that was delivered is handled, or the run has ended.
func (r *run) flush() error {
	r.flushing = true
	if _, err := r.l.delivery.idle(r); err != nil {
		return err
	}
	r.wait()
	return r.ctx.Err()
}

func (r *run) advance(next int64) {
	if err := r.part.Advance(next); err != nil {
		r.interrupt(err)
	}
}

// passGap moves the position over offsets at the log's end that hold no record,
// which the client passes without a word. settled means that a record comes next.
func (r *run) passGap() (settled bool, _ error) {
	next, err := r.l.src.Gap(r.ctx, r.Key, r.topicID, r.next)
	if errors.Is(err, ErrUnstable) && r.limit != math.MaxInt64 && time.Since(r.began) > slowHandler {
		r.l.log.warn("StopAtEnd waits for a transaction that was open at the start", r.Topic, fmt.Errorf("partition %d, offset %d: %w", r.Partition, r.next, err))
	}
	if err != nil || next <= r.next {
		return err == nil, nil // the client meets the same errors, and deals with them
	}
	r.next = min(next, r.limit)
	return false, r.l.delivery.deliver(r, nil, r.next)
}

// ErrOtherTopic ends the reading of a topic that was deleted, or made anew.
var ErrOtherTopic = errors.New("the topic is gone or has a new ID")

// deliver takes one fetch to the delivery mode.
func (r *run) deliver(f fetched) error {
	defer r.reader.hold(-f.size)
	if records := f.Records; len(records) > 0 {
		if err := r.check(f.Fetch); err != nil {
			return err
		}
		r.noteEpochs(records)
		r.next, r.end, r.readable, r.lastFetch = records[len(records)-1].Offset+1, f.HighWatermark, f.Readable, time.Now()
		if r.next > r.limit {
			r.next = r.limit
			records = slices.DeleteFunc(records, func(record *kgo.Record) bool { return record.Offset >= r.limit })
		}
		if f.markers {
			records = slices.DeleteFunc(records, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
		}
		if err := r.l.delivery.deliver(r, records, r.next); err != nil {
			return err
		}
	}
	if f.Err != nil {
		// The records that are queued are still good, and may be gone from the log.
		if err := r.flush(); err != nil {
			return err
		}
	}
	return f.Err
}

// check refuses records that do not follow those before them.
func (r *run) check(f Fetch) error {
	if first := f.Records[0].Offset; first < r.next {
		return fmt.Errorf("the client went back from offset %d to %d", r.next, first)
	}
	id := f.TopicID
	if id == "" && r.topicID != "" {
		// An ID never returns: if the topic still has it, the records were this topic's.
		topics, err := r.l.src.Topics(r.ctx, []string{r.Topic})
		if err != nil {
			return err
		}
		id = topics[r.Topic].ID
	}
	if r.topicID != "" && id != r.topicID {
		return ErrOtherTopic
	}
	return nil
}

func (r *run) noteEpochs(records []*kgo.Record) {
	if first, last := records[0], records[len(records)-1]; first.LeaderEpoch == last.LeaderEpoch {
		records = []*kgo.Record{first, last}
	}
	for _, record := range records {
		r.part.NoteEpoch(record.Offset, record.LeaderEpoch)
	}
}

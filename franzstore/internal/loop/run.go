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

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// run is a partition from one claim of its position until something ends it.
type run struct {
	l *loop
	Key
	partition *partition
	began     time.Time
	part      *checkpoint.Partition
	topicID   string
	reader    *reader
	next      int64 // the offset after the last fetch
	end       int64 // the log's, as last heard

	ctx       context.Context
	interrupt context.CancelCauseFunc

	flight
	failed atomic.Bool // a handler has failed
}

func (l *loop) newRun(p *partition, part *checkpoint.Partition, bounds checkpoint.Bounds) *run {
	r := &run{l: l, Key: p.Key, part: part, topicID: bounds.TopicID, next: part.Next(), end: bounds.End, partition: p, began: time.Now()}
	r.ctx, r.interrupt = context.WithCancelCause(p.untilLost)
	l.delivery.begin(r)
	start := offsetstore.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.next, TopicID: r.topicID, Epoch: l.store.position(r.Key).Epoch}
	l.mirror.note(start)
	r.reader = l.feed.open(start)
	p.run.Store(r)
	return r
}

// consume returns why the run has ended, once none of its handlers is running.
func (r *run) consume() error {
	// Deferred, since a handler may end this goroutine.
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
		select {
		case <-r.reader.arrived:
		case <-r.ctx.Done():
		}
	}
}

// passGap moves the position over offsets at the log's end that hold no record,
// which the client passes without a word. settled means that a record comes next.
func (r *run) passGap() (settled bool, _ error) {
	next, err := r.l.src.Gap(r.ctx, r.Key, r.topicID, r.next)
	if err != nil || next <= r.next {
		return err == nil, nil // the client meets the same errors, and deals with them
	}
	r.next = next
	return false, r.l.delivery.deliver(r, nil, next)
}

var errOtherTopic = errors.New("the topic is gone or has a new ID")

// deliver takes one fetch to the delivery mode.
func (r *run) deliver(f fetched) error {
	defer r.reader.hold(-f.size)
	if records := f.Records; len(records) > 0 {
		if err := r.check(f.Fetch); err != nil {
			return err
		}
		r.noteEpochs(records)
		r.next, r.end = records[len(records)-1].Offset+1, f.HighWatermark
		if f.markers {
			records = slices.DeleteFunc(records, func(record *kgo.Record) bool { return record.Attrs.IsControl() })
		}
		if err := r.l.delivery.deliver(r, records, r.next); err != nil {
			return err
		}
	}
	if f.Err != nil {
		r.wait() // the records that are queued are still good, and may be gone from the log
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
		return errOtherTopic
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

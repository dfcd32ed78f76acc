package delivery

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// backlogWait is how long a batch that is due waits for the next fetch of records
// which the log is known to hold.
const backlogWait = time.Second

// gatherer has an open batch. The streams share one where batches span partitions, and
// otherwise each has its own. A stream is in one batch at most. A position moves only by the items of a batch,
// so what a stream leaves behind in the open one is simply read again.
//
// All of this file needs d.mu, except for advancePast.
type gatherer struct {
	items   []item
	held    int // how many of them count against the budget
	bytes   int // under BatchBytes
	streams []*Stream
	awaited map[*Stream]bool // those that have more records on their way

	due, backlogDue time.Time
	timer           *time.Timer
}

func newGatherer() *gatherer { return &gatherer{awaited: map[*Stream]bool{}} }

// gather adds a fetch to the open batch, and returns a job if that is all that can be added.
func (s *Stream) gather() *job {
	d, g := s.d, s.gatherer
	if d.cfg.StableBatches && s.batch == nil {
		if end := s.part.BatchEnd(); end > 0 {
			return s.regather(end)
		}
	}
	// In an outage each batch would wait for a retry, so they get smaller.
	isCramped, bytes := d.retrying > 0 && !s.reader.HasRoomToHold(), math.MaxInt
	if isCramped {
		bytes = s.reader.Allowance()
	}
	var t feed.Taken
	if s.batch == nil && (!isCramped || s.gathered == 0) {
		t = s.take(d.cfg.BatchSize-len(g.items), bytes, g.fitter(d.cfg.BatchBytes))
	}
	if delete(g.awaited, s); t.More && !isCramped || t.More && len(t.Records) == 0 {
		s.makeReady()
	} else if t.Behind && !isCramped {
		g.awaited[s] = true
	}
	switch {
	case len(t.Records) > 0 || s.gathered > 0:
		g.add(s, t)
	case d.mode != exactlyOnce:
		s.advance(t.Next)
	case t.Next > 0 && !t.More:
		s.batch = &job{d: d, isBatch: true, items: []item{{stream: s, offset: t.Next - 1, next: t.Next}}, streams: []*Stream{s}}
		delete(g.awaited, s)
		return s.batch
	}
	if len(g.items) > 0 && (t.Refused || len(g.items) == d.cfg.BatchSize || d.cfg.BatchBytes > 0 && g.bytes >= d.cfg.BatchBytes) {
		return g.seal(d)
	}
	if g != d.spanning && !s.isReady {
		return g.sealIfDue(d)
	}
	return nil
}

// fitter returns the test by which BatchBytes ends a take, or nil.
func (g *gatherer) fitter(limit int) func(*kgo.Record) bool {
	if limit == 0 {
		return nil
	}
	bytes, isFirst := g.bytes, len(g.items) == 0
	return func(r *kgo.Record) (fits bool) {
		bytes += payload(r)
		fits, isFirst = isFirst || bytes <= limit, false
		return fits
	}
}

// payload is what a record counts towards BatchBytes.
func payload(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

func (g *gatherer) add(s *Stream, t feed.Taken) {
	if len(g.items) == 0 {
		g.items, s.d.spare = s.d.spare, nil
		g.due, g.backlogDue = t.Arrived.Add(s.d.cfg.BatchWait), time.Now().Add(backlogWait)
	} else if t.Behind && t.Next > 0 {
		g.backlogDue = time.Now().Add(backlogWait)
	}
	if t.End != nil {
		g.due = time.Time{}
	}
	if s.gathered == 0 {
		g.streams, s.batchOffset, s.batchTimestamp = append(g.streams, s), t.Records[0].Offset, t.Records[0].Timestamp.UnixMilli()
	}
	g.items = appendItems(g.items, s, t.Records)
	for i := 0; s.d.cfg.BatchBytes > 0 && i < len(t.Records); i++ {
		g.bytes += payload(t.Records[i])
	}
	s.gathered, s.d.gathered = s.gathered+len(t.Records), s.d.gathered+len(t.Records)
	for i := len(g.items) - 1; t.Next > 0; i-- {
		if g.items[i].stream == s {
			g.items[i].next = t.Next
			break
		}
	}
}

func appendItems(items []item, s *Stream, records []*kgo.Record) []item {
	if len(records) == 0 {
		return items
	}
	// Records without gaps need not be looked at, and have long left the processor's cache.
	first, n := records[0].Offset, len(records)
	gapless := records[n-1].Offset-first == int64(n-1)
	items = slices.Grow(items, n)
	for i, record := range records {
		offset := first + int64(i)
		if !gapless {
			offset = record.Offset
		}
		items = append(items, item{record: record, stream: s, offset: offset, next: offset + 1})
	}
	return items
}

// sealIfDue returns nil if the batch is to wait, and has it looked at again in time.
func (g *gatherer) sealIfDue(d *Dispatcher) *job {
	if len(g.items) == 0 {
		return nil
	}
	// A partition whose broker is silent must not hold up every batch.
	if !g.backlogDue.After(time.Now()) {
		clear(g.awaited)
	}
	left := time.Until(g.due)
	if len(g.awaited) > 0 {
		left = max(left, time.Until(g.backlogDue))
	}
	// Each of a thousand partitions must not wait with most of a large batch.
	isCrowded := d.gathered/2 > d.cfg.BatchSize && !g.streams[0].reader.HasRoomToHold()
	if left <= 0 || isCrowded {
		return g.seal(d)
	}
	hold(g.items[g.held:])
	if g.held = len(g.items); g.timer == nil {
		g.timer = time.AfterFunc(left, func() { d.locked(func() { g.lookAgain(); d.wakeWorker() }) })
	} else {
		g.timer.Reset(left)
	}
	return nil
}

func (g *gatherer) lookAgain() {
	if len(g.streams) > 0 {
		g.streams[0].makeReady()
	} else if g.timer != nil {
		g.timer.Stop()
	}
}

// seal makes the open batch a job, and opens another.
func (g *gatherer) seal(d *Dispatcher) *job {
	j := &job{d: d, isBatch: true, items: g.items, held: g.held, streams: g.streams}
	for _, s := range g.streams {
		d.gathered -= s.gathered
		s.batch, s.gathered = j, 0
		delete(g.awaited, s)
	}
	g.items, g.held, g.bytes, g.streams = nil, 0, 0, nil
	g.lookAgain()
	return j
}

// withdraw gives back what a stream that has ended has in the open batch.
func (g *gatherer) withdraw(s *Stream) {
	defer g.lookAgain()
	if delete(g.awaited, s); s.gathered == 0 {
		return
	}
	g.items = slices.DeleteFunc(g.items, func(it item) bool {
		if it.stream == s && s.d.cfg.BatchBytes > 0 {
			g.bytes -= payload(it.record)
		}
		if it.stream == s && it.size > 0 {
			s.reader.Hold(-it.size)
			g.held--
		}
		return it.stream == s
	})
	g.streams = slices.DeleteFunc(g.streams, func(other *Stream) bool { return other == s })
	s.d.gathered, s.gathered = s.d.gathered-s.gathered, 0
}

// finishBatch lets the batch's streams go on, or ends them if a record is not done.
func (d *Dispatcher) finishBatch(j *job, result error) {
	if result != nil && j.saved {
		j.giveBackBatch(result)
	}
	cause, _ := errors.AsType[storeFailure](result)
	for _, s := range j.streams {
		s.batch = nil
		if s.finished++; result != nil {
			s.end(Restarted, cause.error)
		}
		if s.makeReady(); s.ended != 0 || s.drained != nil {
			wait.Signal(s.changed)
		}
	}
	clear(j.items)
	d.spare = j.items[:0]
}

func advancePast(items []item) {
	for i, it := range items {
		if i == len(items)-1 || items[i+1].stream != it.stream {
			it.stream.advance(it.next)
		}
	}
}

package feed

import (
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// Reader is one partition's queue of fetched records.
type Reader struct {
	feed         *Feed
	key          source.Key
	limit        int64
	checksEpochs bool // the leader can tell the client whether an epoch was cut
	arrived      chan struct{}
	held         atomic.Int64

	// The rest needs feed.mu.
	queue         []chunk
	queued        int                  // bytes
	next          offsetstore.Position // where fetching goes on
	end, readable int64                // of the log, as last heard; an open transaction parts the two
	err           error                // follows the queue
	lastFetched   int64                // the timestamp of the newest record, if the log went on behind it
	closed        bool

	paused, pausedInClient bool
	resumeAt               int  // what the queue must shrink to
	rewound                bool // the client is not at next
	wasRead, isStuck       bool // since setAside last looked

	silence silence
}

// Open starts to fetch at exactly start, and stops at limit. A partition has one Reader at a time.
func (f *Feed) Open(start offsetstore.Position, log checkpoint.Bounds, limit int64) *Reader {
	r := &Reader{feed: f, key: source.KeyOf(start), limit: limit, checksEpochs: log.Epochs != nil, next: start, arrived: make(chan struct{}, 1)}
	r.SetBounds(log)
	f.readerCount.Add(1)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.readers[r] = true
	f.reconsider(r)
	return r
}

// Close drops the queue.
func (r *Reader) Close() {
	f := r.feed
	f.readerCount.Add(-1)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range r.queue {
		f.release(c)
	}
	r.closed, r.queue = true, nil
	delete(f.readers, r)
	f.reconsider(r)
}

// Arrived gets a value when Take may have something new.
func (r *Reader) Arrived() <-chan struct{} { return r.arrived }

// IsBehind reports whether the log has records that are still to be fetched.
func (r *Reader) IsBehind() bool {
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	return r.isBehind()
}

// NextTimestamp returns that of the next record in the queue, in milliseconds. Between two fetches of
// a backlog it is that of the record before, and otherwise 0.
func (r *Reader) NextTimestamp() int64 {
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	for _, c := range r.queue {
		if len(c.records) > 0 {
			return c.records[0].Timestamp.UnixMilli()
		}
	}
	if r.isBehind() {
		return r.lastFetched
	}
	return 0
}

// Taken is the result of Take.
type Taken struct {
	Records []*kgo.Record
	Next    int64   // the position after them and any markers or gap, or 0 if nothing was taken
	Epochs  []Epoch // to be noted before any of the records is acked
	Arrived time.Time

	More    bool  // the queue is not empty yet
	Refused bool  // its next record did not fit
	Behind  bool  // the log has records that are still to be fetched
	End     error // why nothing more will come, once the queue is empty: io.EOF at the limit
}

// Take removes up to n records of about so many bytes from the queue, and at least one if there
// is any. fits, unless it is nil, is asked of each in turn, and false ends them before that one.
func (r *Reader) Take(n, bytes int, fits func(*kgo.Record) bool) (t Taken) {
	f := r.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.wasRead = true; len(r.queue) > 0 {
		c := &r.queue[0]
		n = min(n, len(c.records), 1+min(bytes/max(1, c.perRecord), n))
		for i := 0; fits != nil && i < n; i++ {
			if t.Refused = !fits(c.records[i]); t.Refused {
				n = i
			}
		}
		t.Records, t.Epochs, t.Arrived = c.records[:n:n], c.epochs, c.arrived
		if c.records, c.epochs = c.records[n:], nil; len(c.records) == 0 {
			t.Next = c.next
			r.pop()
		} else if n > 0 {
			t.Next = t.Records[n-1].Offset + 1
		}
	}
	switch t.More, t.Behind = len(r.queue) > 0, r.isBehind(); {
	case t.More:
	case r.next.Offset >= r.limit:
		t.End = io.EOF
	default:
		t.End = r.err
	}
	return t
}

// PutBack returns the last of what was taken to the head of the queue.
func (r *Reader) PutBack(records []*kgo.Record, next int64) {
	c := chunk{records: records, next: next, arrived: time.Now()}.copied()
	c.poll, c.perRecord = &lease{size: c.size}, c.size/max(1, len(records))
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	if !r.closed {
		r.push(0, c)
	}
}

// MoveTo drops the queue, and fetches from an offset. With the epoch of the record before that,
// the client checks whether the log was cut.
func (r *Reader) MoveTo(offset int64, epoch offsetstore.Epoch) {
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	r.replaceQueue(nil)
	r.next.Offset, r.next.Epoch, r.rewound, r.paused, r.silence = offset, epoch, true, false, silence{}
}

// The methods below need feed.mu.

func (r *Reader) wantsFetches() bool { return !r.closed && r.err == nil && r.next.Offset < r.limit }

func (r *Reader) isBehind() bool { return r.wantsFetches() && r.next.Offset < r.readable }

func (r *Reader) receive(fetch source.Fetch, c chunk) {
	defer wait.Signal(r.arrived)
	switch r.err = fetch.Err; {
	case len(fetch.Records) == 0:
	case source.IsOtherTopic(fetch.TopicID, r.next.TopicID):
		r.err = source.ErrOtherTopic
	case fetch.Records[0].Offset < r.next.Offset:
		r.err = fmt.Errorf("the client went back from offset %d to %d", r.next.Offset, fetch.Records[0].Offset)
	default:
		if r.end, r.readable, r.lastFetched = fetch.HighWatermark, fetch.Readable, 0; c.next < r.end {
			r.feed.lastBacklog, r.lastFetched = c.arrived, fetch.Records[len(fetch.Records)-1].Timestamp.UnixMilli()
		}
		r.append(c)
	}
	if !r.wantsFetches() {
		r.feed.reconsider(r)
	}
}

func (r *Reader) append(c chunk) {
	if c.next > r.limit {
		c.next, c.records = r.limit, slices.DeleteFunc(c.records, func(record *kgo.Record) bool { return record.Offset >= r.limit })
	}
	r.next.Offset, r.silence = c.next, silence{}
	r.wasRead = r.wasRead || len(r.queue) == 0 // nobody has had the chance yet
	r.push(len(r.queue), c)
}

func (r *Reader) push(at int, c chunk) {
	r.feed.count(c)
	r.queue, r.queued = slices.Insert(r.queue, at, c), r.queued+c.size
}

func (r *Reader) pop() {
	r.feed.release(r.queue[0])
	r.queued -= r.queue[0].size
	if r.queue = slices.Delete(r.queue, 0, 1); r.paused && r.queued <= r.resumeAt {
		r.paused = false
		r.feed.reconsider(r)
	}
}

func (r *Reader) leased() (size int) {
	for _, c := range r.queue {
		if c.poll != nil {
			size += 1 + len(c.records)*c.perRecord
		}
	}
	return size
}

// replaceQueue has the reader paused until most of the new queue is read. The rest keeps the
// partition busy until its next fetch is in.
func (r *Reader) replaceQueue(queue []chunk) {
	for _, c := range r.queue {
		r.feed.release(c)
	}
	r.queue, r.queued = nil, 0
	for _, c := range queue {
		r.push(len(r.queue), c)
	}
	r.paused, r.resumeAt = true, r.queued/4
	r.feed.reconsider(r)
}

func (r *Reader) pause() {
	queue := slices.Clone(r.queue)
	for i, c := range queue {
		if c.poll != nil {
			queue[i] = c.copied()
		}
	}
	r.replaceQueue(queue)
}

// shorten keeps the queue's first records, of about so many bytes.
func (r *Reader) shorten(bytes int) {
	for i, c := range r.queue {
		n := 1 + max(0, bytes)/max(1, c.perRecord)
		if bytes -= len(c.records) * c.perRecord; n > len(c.records) || n == len(c.records) && i == len(r.queue)-1 {
			continue
		}
		last := c.records[n-1]
		if c.records, c.next = c.records[:n], last.Offset+1; c.epochs != nil {
			c.epochs = epochsOf(c.records)
		}
		r.next.Offset, r.next.Epoch, r.rewound = c.next, offsetstore.Epoch{Number: last.LeaderEpoch, Offset: c.next}, true
		r.replaceQueue(append(r.queue[:i:i], c.copied()))
		return
	}
}

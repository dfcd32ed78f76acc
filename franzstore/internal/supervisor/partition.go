package supervisor

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/alarm"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// partition is one that this consumer is to read. Its goroutine goes round
//
//	claiming ─▶ running ─▶ committing ─▶ claiming …
//	            running ─▶ seeking ────▶ running …
//
// until ctx ends. Its last run is then left for the roster, which commits it together with the others.
type partition struct {
	source.Key
	c      *consumer
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}

	seekTurn chan struct{} // has a value while no call of Seek is under way

	down      alarm.Trouble // it has records to read, and the engine cannot get on with them
	refusedAt *int64        // the position at which the store last ended a run

	mu      sync.Mutex
	current *run         // nil while claiming
	leaving delivery.End // why the roster has ended it, or 0
	seeking *seek        // the request that waits for a run to end
}

// run is a partition from one claim of its position until something ends it.
type run struct {
	part   *checkpoint.Partition
	reader *feed.Reader
	stream *delivery.Stream

	began      time.Time
	from       int64 // the position then
	topicID    string
	limit      int64 // where StopAtEnd stops it, or math.MaxInt64
	backlogEnd int64 // the log's stable end at the start
	mustMove   bool  // the run before could not store a later position
}

func (p *partition) run() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// leave makes the goroutine return.
func (p *partition) leave(end delivery.End) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leaving = end
	if p.cancel(); p.current != nil {
		p.current.stream.End(end, nil)
	}
}

// live returns an error that must end the consumer.
func (p *partition) live(claimed func()) error {
	c := p.c
	last, err := p.awaitLog()
	var part *checkpoint.Partition
	if err == nil {
		part, err = c.claims.Claim(p.ctx, p.Topic, p.Partition)
	}
	for err == nil {
		r := p.begin(part, last)
		claimed()
		if err = p.consume(r); p.ctx.Err() != nil {
			break
		}
		if err == nil && p.serveSeek(r) {
			continue
		}
		next := sequelTo(err, c.roster.letGo(r))
		p.end(r, next.judged)
		c.result.fail(next.fatal)
		c.result.failCommit(next.uncommitted)
		if c.ctx.Err() != nil {
			return nil
		}
		part, err = c.claims.Reclaim(p.ctx, part, next.judged)
	}
	if errors.Is(err, checkpoint.ErrRecordsLost) || c.ctx.Err() == nil && (p.ctx.Err() == nil || checkpoint.IsPermanent(err)) {
		return err
	}
	return nil
}

// awaitLog waits until the topic exists, and returns where StopAtEnd stops the partition, or nil.
func (p *partition) awaitLog() (*end, error) {
	v := p.c.topics.Latest()
	for v != nil && v.Topics[p.Topic].Partitions <= 0 {
		v = p.c.topics.Next(p.ctx, v)
	}
	if v == nil || p.c.ends == nil {
		return nil, p.ctx.Err()
	}
	p.c.ends.follow(v)
	return p.c.ends.await(p.ctx, p.Key)
}

func (p *partition) begin(part *checkpoint.Partition, last *end) *run {
	c, start, bounds := p.c, part.Stored(), part.Bounds()
	if last != nil && !c.ends.isBinding(p.Key) {
		last = nil
	}
	if bounds.TopicID == "" { // otherwise the position's counts, since the bounds may be newer than its check
		start.TopicID = ""
	}
	c.mirror.Start(start)
	r := &run{
		part: part, began: time.Now(), from: start.Offset, topicID: start.TopicID, limit: last.within(bounds),
		backlogEnd: bounds.End - bounds.Unstable, mustMove: p.refusedAt != nil && *p.refusedAt == start.Offset,
	}
	if c.cfg.StableBatches { // another member may have begun a batch past our end
		r.limit = max(r.limit, part.BatchEnd())
	}
	r.reader = c.feed.Open(start, bounds, r.limit)
	r.stream = c.dispatcher.Open(p.Key, part, r.reader)
	defer c.cfg.Control.apply(r.stream)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current = r; p.leaving != 0 {
		r.stream.End(p.leaving, nil)
	} else if p.seeking != nil {
		r.stream.End(delivery.Revoked, nil)
	}
	return r
}

// consume returns why the run has ended, once none of its handlers is running.
func (p *partition) consume(r *run) error {
	err := r.stream.Run()
	r.reader.Close()
	if errors.Is(err, io.EOF) && r.stream.Cause() == nil && r.part.Next() >= r.limit {
		err = p.restAtEnd(r)
	}
	if p.refusedAt = nil; errors.As(err, new(checkpoint.StoreError)) {
		p.refusedAt = new(r.part.Next())
	}
	if !errors.As(err, new(*offsetstore.Error)) {
		err = p.Wrap("read", err)
	}
	return err
}

// restAtEnd finishes a run that has read up to its limit, and keeps the partition.
func (p *partition) restAtEnd(r *run) error {
	if err := r.part.Commit(p.ctx); err != nil {
		return checkpoint.StoreError{Err: err}
	}
	p.c.ends.met(p.Key)
	select {
	case <-r.stream.Done():
	case <-r.part.Context().Done():
	case <-p.ctx.Done():
	}
	return r.stream.Cause()
}

func (p *partition) end(r *run, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current = nil; r.part.Next() != r.from {
		p.down.Set(nil)
	}
	if cause != nil {
		p.down.Set(cause)
	}
}

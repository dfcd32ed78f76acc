package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// health is the consumer as a checkpoint.Observer. It has one rule for a partition: if that
// has records to read and does not move, it is unhealthy. Either a record is stalled, in its
// handler or between tries, or the partition is down, since it cannot be claimed, fetched
// or committed. Waiting for a worker, for room or for BatchWait is neither.
type health struct{ c *consumer }

const (
	// warnAfter is how long a partition may stand still before that is logged.
	warnAfter = 10 * time.Second
	// steady is how long a run that has nothing to read must last to count as working.
	steady = 4 * time.Second
)

func (h health) Amend(stats *checkpoint.Stats) {
	h.c.dispatcher.Amend(stats)
	for i := range stats.Partitions {
		ps := &stats.Partitions[i]
		ps.Stalled = 0
		if p := h.c.roster.get(source.Key{Topic: ps.Topic, Partition: ps.Partition}); p != nil {
			var stall delivery.Stall
			if r := p.run(); r != nil {
				stall, ps.Age = r.stream.Stall(), r.stream.Age()
			}
			ps.Paused = h.c.cfg.Control.isPaused(p.Key)
			_, down := p.down.Get()
			ps.Stalled, ps.Failure = stall.Lasted, cmp.Or(stall.Failure, down, ps.Failure)
		}
	}
}

func (h health) Healthy(patience time.Duration) error {
	c := h.c
	troubles := []error{c.topics.Trouble(patience), c.member.trouble(patience), c.dispatcher.Trouble()}
	for _, p := range c.roster.all() {
		if err := p.down.Beyond(patience, "it could not be read"); err != nil {
			return errors.Join(append(troubles, fmt.Errorf("%s/%d: %w", p.Topic, p.Partition, err))...)
		}
	}
	return errors.Join(troubles...)
}

// hasAll returns nil if every partition that the consumer is to read is running.
func (h health) hasAll() error {
	switch v := h.c.followed.Load(); {
	case v == nil:
		return errors.New("the consumer is starting")
	case len(v.Missing) > 0:
		return fmt.Errorf("topic %q does not exist", v.Missing[0])
	case slices.ContainsFunc(v.Names, func(name string) bool { return v.Topics[name].Partitions <= 0 }):
		return errors.New("the cluster has yet to tell of all topics")
	}
	if err := h.c.member.trouble(-1); err != nil {
		return err
	}
	if h.c.member.sharing.IsRunning() {
		return errs.ErrSharing
	}
	for _, p := range h.c.roster.all() {
		switch r := p.run(); {
		case r == nil:
			return fmt.Errorf("%s/%d has not started", p.Topic, p.Partition)
		case r.stream.HasBatchBelow(r.backlogEnd): // at most once, the position is past it
			return fmt.Errorf("%s/%d has not caught up", p.Topic, p.Partition)
		}
	}
	return nil
}

// watch keeps each partition's trouble current, and logs what has lasted.
func (h health) watch() {
	c, every := h.c, time.Second
	if c.cfg.Checkpoint.Monitor != nil {
		every = 200 * time.Millisecond
	} else {
		c.tasks.Go(h.learnEnds)
	}
	for positions := map[*run]int64{}; wait.Sleep(c.ctx, every); {
		before := positions
		positions = make(map[*run]int64, len(before))
		for _, p := range c.roster.all() {
			if r := p.run(); r != nil {
				last, seen := before[r]
				if positions[r] = r.part.Next(); !seen {
					last = r.from
				}
				h.look(p, r, positions[r] != last)
			}
		}
		if err := c.member.trouble(time.Minute); err != nil {
			c.log.Warn("the consumer is still outside its group", "", err)
		}
	}
}

func (h health) look(p *partition, r *run, hasMoved bool) {
	r.reader.SetBounds(r.part.Bounds())
	since, starved := r.reader.Starved()
	if hasMoved || starved == nil && time.Since(r.began) > steady && (!r.mustMove || r.part.Next() != r.from) {
		p.down.Set(nil)
	} else if starved != nil && time.Since(since) > time.Second { // a fetch needs a moment
		p.down.SetSince(since, fmt.Errorf("offset %d: %w", r.part.Next(), starved))
	}
	if lasted, cause := p.down.Get(); cause != nil && lasted >= warnAfter {
		h.c.log.Warn("a partition has records to read, and does not move", p.Topic, fmt.Errorf("partition %d, for %v: %w", p.Partition, lasted.Round(time.Second), cause))
	}
	if stall := r.stream.Stall(); stall.Lasted >= warnAfter {
		h.c.log.Warn("a handler or its transaction has not returned nil, and holds back the position and the records behind it", p.Topic,
			errors.Join(fmt.Errorf("partition %d, offset %d: running for %v", p.Partition, stall.Offset, stall.Lasted.Round(time.Second)), stall.Failure))
	}
}

// learnEnds shows the readers the records that their fetches do not. With a Monitor,
// checkpoint asks each second.
func (h health) learnEnds() {
	for c := h.c; wait.Sleep(c.ctx, warnAfter); {
		var asking sync.WaitGroup
		ctx, cancel := context.WithTimeout(c.ctx, source.RequestTimeout)
		for _, p := range c.roster.all() {
			if r := p.run(); r != nil {
				asking.Go(func() {
					if bounds, err := c.src.Bounds(ctx, p.Key); err == nil {
						r.reader.SetBounds(bounds)
					} else if p.ctx.Err() == nil {
						c.log.Warn("a partition's leader does not answer", p.Topic, fmt.Errorf("partition %d, offset %d: %w", p.Partition, r.part.Next(), err))
					}
				})
			}
		}
		asking.Wait()
		cancel()
	}
}

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// Control is franzstore's. The zero value is ready.
type Control struct {
	mu         sync.Mutex
	c          *consumer // while one runs
	topics     map[string]bool
	partitions map[source.Key]bool // whether each is paused, whatever its topic is
}

// insideKey marks the contexts of handlers and hooks, which a seek would wait for.
type insideKey struct{}

func inside(ctx context.Context) context.Context { return context.WithValue(ctx, insideKey{}, true) }

func (ct *Control) attach(c *consumer) (detach func(), _ error) {
	ct.mu.Lock()
	defer ct.mu.Unlock()
	if ct.c != nil {
		return nil, errs.Invalid("the Control serves another consumer, which is still running")
	}
	ct.c = c
	return func() {
		ct.mu.Lock()
		defer ct.mu.Unlock()
		ct.c = nil
	}, nil
}

// SetPaused is for the whole topic if no partition is given.
func (ct *Control) SetPaused(paused bool, topic string, partitions []int32) {
	ct.mu.Lock()
	defer ct.mu.Unlock()
	if ct.topics == nil {
		ct.topics, ct.partitions = map[string]bool{}, map[source.Key]bool{}
	}
	if len(partitions) == 0 {
		ct.topics[topic] = paused
		maps.DeleteFunc(ct.partitions, func(key source.Key, _ bool) bool { return key.Topic == topic })
	}
	for _, partition := range partitions {
		ct.partitions[source.Key{Topic: topic, Partition: partition}] = paused
	}
	if ct.c == nil {
		return
	}
	for _, p := range ct.c.roster.all() {
		if r := p.run(); r != nil && p.Topic == topic {
			r.stream.SetPaused(ct.says(p.Key))
		}
	}
}

// says needs ct.mu.
func (ct *Control) says(key source.Key) (paused bool) {
	if paused, named := ct.partitions[key]; named {
		return paused
	}
	return ct.topics[key.Topic]
}

func (ct *Control) isPaused(key source.Key) bool {
	ct.mu.Lock()
	defer ct.mu.Unlock()
	return ct.says(key)
}

// apply is for a run that SetPaused can find, and that has yet to start.
func (ct *Control) apply(s *delivery.Stream) {
	ct.mu.Lock()
	defer ct.mu.Unlock()
	s.SetPaused(ct.says(s.Key))
}

// seekPatience ends a seek that a handler makes with some other context, and waits for.
const seekPatience = time.Minute

var errNotHeld = fmt.Errorf("%w: this consumer does not hold it", checkpoint.ErrRevoked)

// Seek returns once the position is durable.
func (ct *Control) Seek(ctx context.Context, key source.Key, offset int64) error {
	if ctx.Value(insideKey{}) != nil {
		return key.Wrap("seek", errs.Invalid("Seek waits for handlers and hooks, so it cannot be called from one"))
	}
	if err := (offsetstore.Position{Topic: key.Topic, Partition: key.Partition, Offset: offset}).Validate(); err != nil {
		return key.Wrap("seek", err)
	}
	ct.mu.Lock()
	c := ct.c
	ct.mu.Unlock()
	var p *partition
	if c != nil {
		p = c.roster.get(key)
	}
	if p == nil {
		return key.Wrap("seek", errNotHeld)
	}
	ctx, cancel := context.WithTimeout(ctx, seekPatience)
	defer cancel()
	err := p.seek(ctx, offset)
	if errors.As(err, new(*offsetstore.Error)) {
		return err
	}
	return key.Wrap("seek", err)
}

// seek is a request to a partition's goroutine.
type seek struct {
	offset int64
	result chan error
}

// seek ends the current run as a revoke does, and has the next one start at offset.
func (p *partition) seek(ctx context.Context, offset int64) error {
	log, err := p.c.src.Bounds(ctx, p.Key)
	switch {
	case err != nil:
		return err
	case offset < log.Start || offset > log.End:
		return fmt.Errorf("%w: offset %d is outside the log, which runs from %d to %d", checkpoint.ErrOutOfRange, offset, log.Start, log.End)
	case !wait.For(ctx, p.seekTurn):
		return ctx.Err()
	}
	defer wait.Signal(p.seekTurn)
	request := &seek{offset, make(chan error, 1)}
	p.mu.Lock()
	if p.seeking = request; p.current != nil {
		p.current.stream.End(delivery.Revoked, nil)
	}
	p.mu.Unlock()
	select {
	case err := <-request.result:
		return err
	case <-p.done:
		err = errNotHeld
	case <-ctx.Done():
		err = fmt.Errorf("gave up waiting for its handlers or its claim, and nothing has moved: %w", ctx.Err())
	}
	if p.takeSeek() != nil {
		return err
	}
	select { // it has begun
	case err := <-request.result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", errMayYetMove, ctx.Err())
	}
}

var errMayYetMove = errors.New("the seek may yet take effect")

func (p *partition) takeSeek() *seek {
	p.mu.Lock()
	defer p.mu.Unlock()
	request := p.seeking
	p.seeking = nil
	return request
}

// serveSeek follows a run that has ended without a fault. It reports whether the partition has moved.
func (p *partition) serveSeek(r *run) (moved bool) {
	if r.part.Err() != nil {
		return false
	}
	request := p.takeSeek()
	if request == nil {
		return false
	}
	if p.c.ends != nil {
		p.c.ends.reopen(p.Key)
	}
	err := r.part.Seek(p.ctx, request.offset)
	if err != nil && r.part.Next() == request.offset && !errors.Is(err, offsetstore.ErrFenced) {
		request.result <- fmt.Errorf("%w: %w", errMayYetMove, err)
	} else {
		request.result <- err
	}
	return err == nil
}

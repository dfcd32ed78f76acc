package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// sharedBounds lets partitions that are assigned together share their requests.
// A caller joins only a request that has not been sent, so that its bounds are
// never older than its position.
type sharedBounds struct {
	ctx     context.Context
	cluster Cluster
	asking  sync.Mutex
	tasks   sync.WaitGroup

	mu   sync.Mutex
	next map[string]*boundsRequest
}

type boundsRequest struct {
	partitions []int32
	done       chan struct{}
	topicID    string
	ranges     map[int32]Range
	err        error
}

// brokerError tells the cluster's failures, which are waited out, from the store's.
type brokerError struct{ error }

func (e brokerError) Unwrap() error { return e.error }

func (b *sharedBounds) get(ctx context.Context, key Key) (checkpoint.Bounds, error) {
	b.mu.Lock()
	req := b.next[key.Topic]
	if req == nil {
		if req = (&boundsRequest{done: make(chan struct{})}); b.next == nil {
			b.next = map[string]*boundsRequest{}
		}
		b.next[key.Topic] = req
		b.tasks.Go(func() { b.send(key.Topic, req) })
	}
	req.partitions = append(req.partitions, key.Partition)
	b.mu.Unlock()

	select {
	case <-req.done:
	case <-ctx.Done():
		return checkpoint.Bounds{}, brokerError{ctx.Err()}
	}
	r, ok := req.ranges[key.Partition]
	if !ok || r.Start < 0 || r.End < r.Start {
		return checkpoint.Bounds{}, brokerError{cmp.Or(req.err, errors.New("the broker gave no usable offsets for the partition"))}
	}
	return checkpoint.Bounds{Start: r.Start, End: r.End, TopicID: req.topicID}, nil
}

func (b *sharedBounds) send(name string, req *boundsRequest) {
	defer close(req.done)
	b.asking.Lock()
	defer b.asking.Unlock()
	b.mu.Lock()
	delete(b.next, name)
	b.mu.Unlock()

	ctx, cancel := context.WithTimeout(b.ctx, requestTimeout)
	defer cancel()
	topics, err := b.cluster.Topics(ctx, []string{name})
	topic, exists := topics[name]
	if err != nil || !exists {
		req.err = cmp.Or(err, fmt.Errorf("topic %q does not exist", name))
		return
	}
	req.topicID = topic.ID
	req.ranges, req.err = b.cluster.Ranges(ctx, name, slices.Compact(slices.Sorted(slices.Values(req.partitions))))
}

func (b *sharedBounds) wait() { b.tasks.Wait() }

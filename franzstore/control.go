package franzstore

import (
	"context"

	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/supervisor"
)

// Control pauses, resumes and seeks a running consumer. Make it first, and put it in
// [Config.Control]. The zero value is ready. It is safe for concurrent use, and serves one
// consumer at a time.
type Control struct{ engine supervisor.Control }

// Pause starts no further handler, retry or OnFailure for the partitions, or with none for the whole topic.
// It does not wait for those that are running, so a handler may call it. It also holds for
// partitions that are assigned later. A paused consumer keeps its membership, and is healthy.
func (c *Control) Pause(topic string, partitions ...int32) {
	c.engine.SetPaused(true, topic, partitions)
}

// Resume takes a Pause back, for the partitions or with none for the whole topic.
func (c *Control) Resume(topic string, partitions ...int32) {
	c.engine.SetPaused(false, topic, partitions)
}

// Seek has a partition go on from offset, and returns once that is durable. Running handlers
// are ended as at a revoke, so no record from before the seek starts after it has returned.
// It voids the progress, is noted in the history, and leaves a pause as it is.
//
// A partition that this consumer does not hold is [checkpoint.ErrRevoked], and an offset outside
// its log [checkpoint.ErrOutOfRange]. It waits until ctx ends, or for a minute, and the error then
// says whether it may yet take effect. A handler or a hook must not call it, since it waits for
// those: with their context it is [offsetstore.ErrInvalid].
func (c *Control) Seek(ctx context.Context, topic string, partition int32, offset int64) error {
	return c.engine.Seek(ctx, source.Key{Topic: topic, Partition: partition}, offset)
}

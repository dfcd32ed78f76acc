package franzstore

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/kafka"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Bounds describes a partition to [checkpoint.Checkpointer.Assign], with its topic ID
// and leader epochs, and has it watched. Each call asks the brokers afresh, shares its
// requests with the client's other partitions, and creates no topic. It fails while the
// partition has no leader, so try again.
func Bounds(client *kgo.Client, topic string, partition int32) checkpoint.BoundsFunc {
	return func(ctx context.Context) (checkpoint.Bounds, error) {
		if client == nil {
			return checkpoint.Bounds{}, errs.Invalid("the client is nil")
		}
		bounds, err := clusterOf(client).Bounds(ctx, source.Key{Topic: topic, Partition: partition})
		bounds.Watch, bounds.Markers = true, kafka.Markers{Cluster: clusterOf(client)}
		return bounds, err
	}
}

// clusters has one for each open client that was asked for bounds.
var clusters = struct {
	sync.Mutex
	of map[*kgo.Client]*kafka.Cluster
}{of: map[*kgo.Client]*kafka.Cluster{}}

func clusterOf(client *kgo.Client) *kafka.Cluster {
	clusters.Lock()
	defer clusters.Unlock()
	if clusters.of[client] == nil {
		clusters.of[client] = kafka.NewCluster(client)
		context.AfterFunc(client.Context(), func() {
			clusters.Lock()
			defer clusters.Unlock()
			delete(clusters.of, client)
		})
	}
	return clusters.of[client]
}

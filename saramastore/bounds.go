package saramastore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// Bounds describes a partition to [checkpoint.Checkpointer.Assign]. Each call asks the
// brokers afresh, and creates no topic. It fails while the partition has no leader, so
// try again.
//
// The topic ID is "" if the client's Version is below 2.8.0. A stored leader epoch goes
// unchecked, since sarama has no request for that.
func Bounds(client sarama.Client, topic string, partition int32) checkpoint.BoundsFunc {
	return func(ctx context.Context) (checkpoint.Bounds, error) {
		if client == nil {
			return checkpoint.Bounds{}, invalid("the client is nil")
		}
		return interruptible(ctx, func() (checkpoint.Bounds, error) { return askBounds(client, topic, partition) })
	}
}

// interruptible stops waiting for a call of sarama's when ctx ends. The call itself
// runs on until the client's own timeouts end it.
func interruptible[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var result, none T
	err := ctx.Err()
	if err != nil {
		return none, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = call()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// askBounds avoids the client's Leader and GetOffset. They answer from a cache, and
// refresh it with a request that creates a missing topic.
func askBounds(client sarama.Client, topic string, partition int32) (checkpoint.Bounds, error) {
	cluster, err := askMetadata(client, topic)
	if err != nil {
		return checkpoint.Bounds{}, err
	}
	id, leaderID, err := locate(cluster, topic, partition)
	if err != nil {
		return checkpoint.Bounds{}, err
	}
	leader, err := connect(client, cluster, leaderID)
	if err != nil {
		return checkpoint.Bounds{}, fmt.Errorf("broker %d: %w", leaderID, err)
	}
	// The start comes first, so that it cannot be past the end.
	start, err := askOffset(client, leader, topic, partition, sarama.OffsetOldest)
	if err != nil {
		return checkpoint.Bounds{}, fmt.Errorf("broker %d: %w", leaderID, err)
	}
	end, err := askOffset(client, leader, topic, partition, sarama.OffsetNewest)
	if errors.Is(err, sarama.ErrOffsetNotAvailable) {
		end, err = math.MaxInt64, nil // a new leader, or one under min ISR
	}
	if err != nil {
		return checkpoint.Bounds{}, fmt.Errorf("broker %d: %w", leaderID, err)
	}
	if start < 0 || end < start {
		return checkpoint.Bounds{}, fmt.Errorf("broker %d says that the log runs from %d to %d", leaderID, start, end)
	}
	return checkpoint.Bounds{Start: start, End: end, TopicID: checkpoint.FormatTopicID(id)}, nil
}

// askMetadata tries the brokers in random order, so that a second look need not meet
// the same outdated one.
func askMetadata(client sarama.Client, topic string) (*sarama.MetadataResponse, error) {
	if client.Closed() {
		return nil, sarama.ErrClosedClient
	}
	conf := client.Config()
	req := sarama.NewMetadataRequest(conf.Version, []string{topic})
	if req.Version < 4 {
		req.Topics = nil // before version 4, naming a topic may create it
	}
	brokers := client.Brokers()
	if len(brokers) == 0 {
		if seed := client.LeastLoadedBroker(); seed != nil {
			brokers = append(brokers, seed)
		}
	}
	err := sarama.ErrOutOfBrokers
	for _, i := range rand.Perm(len(brokers)) {
		broker, unknown := client.Broker(brokers[i].ID()) // this opens it
		if unknown != nil {
			broker = brokers[i]
		}
		var cluster *sarama.MetadataResponse
		if cluster, err = broker.GetMetadata(req); err == nil {
			return cluster, nil
		}
		hangUp(broker)
	}
	return nil, err
}

// hangUp follows a request that got no answer. After a timeout sarama keeps the connection,
// and fails every later request on it.
func hangUp(broker *sarama.Broker) { _ = broker.Close() }

func locate(cluster *sarama.MetadataResponse, topic string, partition int32) (id sarama.Uuid, leader int32, _ error) {
	for _, t := range cluster.Topics {
		if t.Name != topic {
			continue
		}
		if t.Err != sarama.ErrNoError {
			return id, 0, t.Err
		}
		for _, p := range t.Partitions {
			if p.ID == partition && p.Leader < 0 {
				return id, 0, sarama.ErrLeaderNotAvailable
			}
			if p.ID == partition {
				return t.Uuid, p.Leader, nil
			}
		}
	}
	return id, 0, sarama.ErrUnknownTopicOrPartition
}

// connect returns the client's connection to a broker, which may be new or have moved.
func connect(client sarama.Client, cluster *sarama.MetadataResponse, id int32) (*sarama.Broker, error) {
	known, err := client.Broker(id)
	if err == nil && slices.ContainsFunc(cluster.Brokers, func(b *sarama.Broker) bool { return b.ID() == id && b.Addr() == known.Addr() }) {
		return known, nil
	}
	// Only a refresh that names no topic creates none. It may fail for another topic's
	// sake, and still bring the brokers.
	refreshed := client.RefreshMetadata()
	if known, err = client.Broker(id); err != nil {
		return nil, errors.Join(err, refreshed)
	}
	return known, nil
}

// askOffset asks at isolation level 0, where the end is the high watermark and does not
// stop at an open transaction.
func askOffset(client sarama.Client, leader *sarama.Broker, topic string, partition int32, which int64) (int64, error) {
	req := sarama.NewOffsetRequest(client.Config().Version)
	req.AddBlock(topic, partition, which, 1)
	resp, err := leader.GetAvailableOffsets(req)
	if err != nil {
		hangUp(leader)
		return 0, err
	}
	block := resp.GetBlock(topic, partition)
	if block != nil && block.Err != sarama.ErrNoError {
		return 0, block.Err
	}
	if block == nil || len(block.Offsets) != 1 {
		return 0, sarama.ErrIncompleteResponse
	}
	return block.Offsets[0], nil
}

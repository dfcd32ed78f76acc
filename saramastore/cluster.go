package saramastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// cluster implements consume.Cluster. It does without sarama.Client, which
// caches metadata, hides topic IDs and cannot be interrupted.
type cluster struct {
	pool  *pool
	seeds []string

	mu    sync.Mutex
	addrs []string // the seeds and the brokers last heard of, in the order to try them
}

// askAny is ask for a request that every broker can answer.
func askAny[Req, Resp any](ctx context.Context, c *cluster, send func(*sarama.Broker, Req) (Resp, error), req Req) (resp Resp, failure error) {
	c.mu.Lock()
	addrs := slices.Clone(c.addrs)
	c.mu.Unlock()
	for _, addr := range addrs {
		resp, err := ask(ctx, c.pool, addr, send, req)
		if err == nil || errors.As(err, new(consume.Fatal)) {
			return resp, err
		}
		failure = cmp.Or(failure, err)
		// Last next time, since one that hangs leaves no time for the others.
		c.mu.Lock()
		if i := slices.Index(c.addrs, addr); i >= 0 {
			c.addrs = append(slices.Delete(c.addrs, i, i+1), addr)
		}
		c.mu.Unlock()
		if ctx.Err() != nil {
			break
		}
	}
	return resp, failure
}

func (c *cluster) learn(brokers []*sarama.Broker) {
	current := slices.Clone(c.seeds)
	for _, b := range brokers {
		current = append(current, b.Addr())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addrs = slices.DeleteFunc(c.addrs, func(addr string) bool { return !slices.Contains(current, addr) })
	for _, addr := range current {
		if !slices.Contains(c.addrs, addr) {
			c.addrs = append(c.addrs, addr)
		}
	}
}

// metadataRequest never lets the broker create a topic.
func (c *cluster) metadataRequest(topics []string) *sarama.MetadataRequest {
	return sarama.NewMetadataRequest(c.pool.conf.Version, topics)
}

func (c *cluster) metadata(ctx context.Context, topics ...string) (*sarama.MetadataResponse, error) {
	resp, err := askAny(ctx, c, (*sarama.Broker).GetMetadata, c.metadataRequest(topics))
	if err != nil {
		return nil, fmt.Errorf("metadata: %w", err)
	}
	c.learn(resp.Brokers)
	return resp, nil
}

func (c *cluster) Topics(ctx context.Context, names []string) (map[string]consume.Topic, error) {
	resp, err := c.metadata(ctx, names...)
	if err != nil {
		return nil, err
	}
	topics := map[string]consume.Topic{}
	for _, t := range resp.Topics {
		switch t.Err {
		case sarama.ErrNoError:
			topics[t.Name] = consume.Topic{ID: consume.TopicID(t.Uuid), Partitions: int32(len(t.Partitions))}
		case sarama.ErrUnknownTopicOrPartition, sarama.ErrLeaderNotAvailable:
		default:
			return nil, classify(fmt.Errorf("topic %q: %w", t.Name, t.Err))
		}
	}
	return topics, nil
}

var errOtherTopic = errors.New("the topic has a new ID")

// findTopic fails if the topic is gone or, when both IDs are known, is another.
func findTopic(resp *sarama.MetadataResponse, name, id string) (*sarama.TopicMetadata, error) {
	i := slices.IndexFunc(resp.Topics, func(t *sarama.TopicMetadata) bool { return t.Name == name })
	if i < 0 {
		return nil, sarama.ErrIncompleteResponse
	}
	t := resp.Topics[i]
	if now := consume.TopicID(t.Uuid); t.Err == sarama.ErrNoError && id != "" && now != "" && now != id {
		return nil, errOtherTopic
	}
	return t, refusal(t.Err)
}

type leader struct {
	addr  string
	epoch int32 // -1 if unknown
}

// leaders leaves out the partitions that have none.
func (c *cluster) leaders(ctx context.Context, topic, id string) (map[int32]leader, error) {
	resp, err := c.metadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	t, err := findTopic(resp, topic, id)
	if err != nil {
		return nil, err
	}
	addrs := map[int32]string{}
	for _, b := range resp.Brokers {
		addrs[b.ID()] = b.Addr()
	}
	leaders := map[int32]leader{}
	for _, p := range t.Partitions {
		if resp.Version < 7 {
			p.LeaderEpoch = -1
		}
		if addr, ok := addrs[p.Leader]; ok {
			leaders[p.ID] = leader{addr, p.LeaderEpoch}
		}
	}
	return leaders, nil
}

func (c *cluster) Ranges(ctx context.Context, topic string, partitions []int32) (map[int32]consume.Range, error) {
	leaders, failure := c.leaders(ctx, topic, "")
	byLeader := map[string][]int32{}
	for _, partition := range partitions {
		if l, ok := leaders[partition]; ok {
			byLeader[l.addr] = append(byLeader[l.addr], partition)
		} else {
			failure = cmp.Or(failure, error(sarama.ErrLeaderNotAvailable))
		}
	}
	ranges, err := consume.GatherRanges(byLeader, func(addr string, led []int32, timestamp int64) (map[int32]int64, error) {
		return c.offsets(ctx, addr, topic, led, timestamp)
	})
	return ranges, cmp.Or(failure, err)
}

// offsets asks as a read_uncommitted client, for which the end is the high
// watermark and does not stop at an open transaction.
func (c *cluster) offsets(ctx context.Context, addr, topic string, partitions []int32, timestamp int64) (map[int32]int64, error) {
	req := sarama.NewOffsetRequest(c.pool.conf.Version)
	for _, partition := range partitions {
		req.AddBlock(topic, partition, timestamp, 1)
	}
	resp, err := ask(ctx, c.pool, addr, (*sarama.Broker).GetAvailableOffsets, req)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for partition, block := range resp.Blocks[topic] {
		if block.Err == sarama.ErrNoError {
			offsets[partition] = block.Offset
		}
		err = cmp.Or(err, refusal(block.Err))
	}
	return offsets, err
}

// refusal turns a response's error code into an error, or nil.
func refusal(code sarama.KError) error {
	if code == sarama.ErrNoError {
		return nil
	}
	return classify(code)
}

// classify marks the errors that waiting will not cure.
func classify(err error) error {
	for _, permanent := range []error{
		sarama.ErrTopicAuthorizationFailed, sarama.ErrGroupAuthorizationFailed, sarama.ErrClusterAuthorizationFailed,
		sarama.ErrSASLAuthenticationFailed, sarama.ErrUnsupportedSASLMechanism, sarama.ErrInvalidTopic,
		sarama.ErrInvalidGroupId, sarama.ErrInvalidSessionTimeout, sarama.ErrInconsistentGroupProtocol, sarama.ErrFencedInstancedId,
	} {
		if errors.Is(err, permanent) {
			return consume.Fatal{Err: err}
		}
	}
	return err
}

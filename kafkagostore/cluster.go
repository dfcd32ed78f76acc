package kafkagostore

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// cluster implements consume.Cluster. kafka.Client would answer from a cache,
// and kafka.Conn would create the topics that it is asked about.
type cluster struct {
	pool
	seeds []string
	seed  atomic.Uint32 // the one to ask first
}

// askAny tries each seed once. One that uses up the time is not first next time.
func (c *cluster) askAny(ctx context.Context, req kmsg.Request, resp kmsg.Response) (err error) {
	first := c.seed.Load()
	for i := range uint32(len(c.seeds)) {
		if err = c.ask(ctx, c.seeds[(first+i)%uint32(len(c.seeds))], req, resp); err == nil || isFatal(err) {
			return err
		}
		if c.seed.CompareAndSwap(first+i, first+i+1); ctx.Err() != nil {
			break
		}
	}
	return fmt.Errorf("brokers %v: %w", c.seeds, err)
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// layout is where a topic's partitions are.
type layout struct {
	id      [16]byte
	leaders map[int32]leader
}

type leader struct {
	addr  string // "" if there is none
	epoch int32
}

// layouts leaves out the topics that do not exist.
func (c *cluster) layouts(ctx context.Context, names ...string) (map[string]layout, error) {
	req, resp := kmsg.NewPtrMetadataRequest(), kmsg.NewPtrMetadataResponse()
	req.Version = 12
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	if err := c.askAny(ctx, req, resp); err != nil {
		return nil, err
	}
	addrs := map[int32]string{}
	for _, b := range resp.Brokers {
		addrs[b.NodeID] = address(b.Host, b.Port)
	}
	layouts := map[string]layout{}
	for _, t := range resp.Topics {
		switch err := codeError(t.ErrorCode); {
		case t.Topic == nil, isAny(err, kafka.UnknownTopicOrPartition, kafka.LeaderNotAvailable):
		case err != nil:
			return nil, fmt.Errorf("topic %q: %w", *t.Topic, err)
		default:
			l := layout{t.TopicID, map[int32]leader{}}
			for _, p := range t.Partitions {
				l.leaders[p.Partition] = leader{addrs[p.Leader], p.LeaderEpoch}
			}
			layouts[*t.Topic] = l
		}
	}
	return layouts, nil
}

func (c *cluster) Topics(ctx context.Context, names []string) (map[string]consume.Topic, error) {
	layouts, err := c.layouts(ctx, names...)
	if err != nil {
		return nil, err
	}
	topics := map[string]consume.Topic{}
	for name, l := range layouts {
		topics[name] = consume.Topic{ID: consume.TopicID(l.id), Partitions: int32(len(l.leaders))}
	}
	return topics, nil
}

func (c *cluster) Ranges(ctx context.Context, topic string, partitions []int32) (map[int32]consume.Range, error) {
	layouts, failure := c.layouts(ctx, topic)
	byLeader := map[string][]int32{}
	for _, partition := range partitions {
		if addr := layouts[topic].leaders[partition].addr; addr != "" {
			byLeader[addr] = append(byLeader[addr], partition)
		} else if failure == nil {
			failure = kafka.LeaderNotAvailable
		}
	}
	ranges, err := consume.GatherRanges(byLeader, func(addr string, led []int32, timestamp int64) (map[int32]int64, error) {
		return c.offsets(ctx, addr, topic, led, timestamp)
	})
	return ranges, cmp.Or(failure, err)
}

// offsets asks as a read_uncommitted client, for which the end is the high
// watermark and does not stop at an open transaction.
func (c *cluster) offsets(ctx context.Context, addr, topic string, partitions []int32, which int64) (_ map[int32]int64, failure error) {
	reqTopic := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, partition := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, which
		reqTopic.Partitions = append(reqTopic.Partitions, p)
	}
	req, resp := kmsg.NewPtrListOffsetsRequest(), kmsg.NewPtrListOffsetsResponse()
	req.Version, req.Topics = 5, append(req.Topics, reqTopic)
	if err := c.ask(ctx, addr, req, resp); err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := codeError(p.ErrorCode); err != nil {
				failure = cmp.Or(failure, err)
			} else {
				offsets[p.Partition] = p.Offset
			}
		}
	}
	return offsets, failure
}

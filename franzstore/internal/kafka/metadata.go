package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Cluster implements source.Cluster with requests of its own, which bypass the
// client's cache. A broker that is deposed, cut off or starting up answers with old
// metadata, so it believes only what two answers agree on.
type Cluster struct {
	client  *kgo.Client
	layouts batcher[string, layout]
	refusal atomic.Pointer[time.Time] // when a leader last would not tell a log's end

	mu      sync.Mutex
	brokers []int32       // as last heard; empty before that, and when none has answered
	pending map[int32]int // each broker's metadata requests that have no answer yet
	leaders map[int32]*leader
}

// NewCluster makes no request. What it starts ends when the client is closed.
func NewCluster(client *kgo.Client) *Cluster {
	c := &Cluster{client: client, pending: map[int32]int{}, leaders: map[int32]*leader{}}
	c.layouts.life, c.layouts.send = client.Context(), c.agreedLayouts
	return c
}

// layout is where a topic's partitions are. One without any does not exist.
type layout struct {
	id      [16]byte
	idText  string
	leaders map[int32]leadership
}

type leadership struct{ broker, epoch int32 } // each -1 if there is none

// Topics implements source.Cluster.
func (c *Cluster) Topics(ctx context.Context, names []string) (map[string]source.Topic, error) {
	layouts, err := c.layouts.ask(ctx, names...)
	if err != nil {
		return nil, classify(fmt.Errorf("metadata from %v: %w", c.client.OptValue(kgo.SeedBrokers), err))
	}
	topics := map[string]source.Topic{}
	for _, name := range names {
		if l, agreed := layouts[name]; agreed {
			topics[name] = source.Topic{ID: l.idText, Partitions: int32(len(l.leaders))}
		}
	}
	return topics, nil
}

// TopicNames implements source.Cluster. It takes the names of two answers together, since
// a topic that one has left out would later be taken for a new one.
func (c *Cluster) TopicNames(ctx context.Context) ([]string, error) {
	answers, err := c.askTwice(ctx, allTopics)
	if err != nil {
		return nil, classify(fmt.Errorf("metadata from %v: %w", c.client.OptValue(kgo.SeedBrokers), err))
	}
	return slices.Concat(answers[0].listed, answers[1].listed), nil
}

// allTopics is no topic's name.
var allTopics = []string{"*"}

var errUnsure = errors.New("the brokers are not agreed on the topic")

// locate finds a partition's leader.
func (c *Cluster) locate(ctx context.Context, key source.Key) (layout, leadership, error) {
	layouts, err := c.layouts.ask(ctx, key.Topic)
	l, agreed := layouts[key.Topic]
	at, exists := l.leaders[key.Partition]
	switch {
	case err != nil:
	case !agreed:
		err = errUnsure
	case !exists:
		err = kerr.UnknownTopicOrPartition
	case at.broker < 0:
		err = kerr.LeaderNotAvailable
	}
	return l, at, classify(err)
}

// reply is one broker's.
type reply struct {
	broker  int32
	layouts map[string]layout
	listed  []string // in answer to allTopics
	err     error
}

func (c *Cluster) agreedLayouts(ctx context.Context, names []string) (map[string]layout, error) {
	answers, err := c.askTwice(ctx, names)
	if err != nil {
		return nil, err
	}
	one, two := answers[0], answers[1]
	agreed := make(map[string]layout, len(names))
	disputed := addAgreed(agreed, names, one, two)
	if len(disputed) > 0 {
		third := c.askThird(ctx, disputed, one.broker, two.broker)
		addAgreed(agreed, addAgreed(agreed, disputed, one, third), two, third)
	}
	return agreed, nil
}

// addAgreed adds the topics on which two answers agree, and returns the others.
func addAgreed(agreed map[string]layout, names []string, one, two reply) (disputed []string) {
	for _, name := range names {
		a, oneSaid := one.layouts[name]
		b, twoSaid := two.layouts[name]
		if !oneSaid || !twoSaid || a.id != b.id || (len(a.leaders) == 0) != (len(b.leaders) == 0) {
			disputed = append(disputed, name)
			continue
		}
		// Partitions are only ever added, and epochs only rise.
		for partition, theirs := range b.leaders {
			if ours, found := a.leaders[partition]; !found || theirs.epoch > ours.epoch || theirs.epoch == ours.epoch && ours.broker < 0 {
				a.leaders[partition] = theirs
			}
		}
		agreed[name] = a
	}
	return disputed
}

// askThird returns an empty answer if no other broker gives one soon.
func (c *Cluster) askThird(ctx context.Context, names []string, one, two int32) reply {
	brokers, _ := c.brokersToAsk(ctx)
	i := slices.IndexFunc(brokers, func(broker int32) bool { return broker != one && broker != two })
	if i < 0 {
		return reply{}
	}
	result := make(chan reply, 1)
	go func() { result <- c.askBroker(brokers[i], names) }()
	select {
	case third := <-result:
		return third
	case <-time.After(hedgeAfter):
		return reply{}
	}
}

// hedgeAfter is how long a broker may take before another is asked as well.
const hedgeAfter = 500 * time.Millisecond

// askTwice returns the answers of two brokers or, if only one answers, two of its.
func (c *Cluster) askTwice(ctx context.Context, names []string) (answers []reply, failure error) {
	unasked, err := c.brokersToAsk(ctx)
	if err != nil {
		return nil, err
	}
	results, awaited := make(chan reply, len(unasked)+1), 0
	askNext := func() {
		if len(unasked) == 0 {
			return
		}
		broker := unasked[0]
		unasked = unasked[1:]
		awaited++
		go func() { results <- c.askBroker(broker, names) }()
	}
	isAlone, refusals := len(unasked) == 1, 0
	askNext()
	askNext()
	for hedge := time.Tick(hedgeAfter); awaited > 0; {
		select {
		case r := <-results:
			awaited--
			switch {
			case checkpoint.IsPermanent(r.err):
				return nil, r.err
			case isRefusedLogin(r.err): // one broker may lack a new password, or a new authority
				if failure, refusals = r.err, refusals+1; refusals == 2 {
					return nil, checkpoint.Permanent(r.err)
				}
				if isAlone {
					unasked = append(unasked, r.broker)
				}
			case r.err != nil:
				failure = cmp.Or(failure, r.err)
			case len(answers) == 1:
				return append(answers, r), nil
			default:
				answers = append(answers, r)
				unasked = append(unasked, r.broker)
			}
			if r.err != nil || awaited == 0 {
				askNext()
			}
		case <-hedge:
			askNext()
		case <-ctx.Done():
			return nil, cmp.Or(failure, ctx.Err())
		}
	}
	c.setBrokers(nil) // they may all have moved
	return nil, failure
}

// brokersToAsk returns them in any order, but last those that owe an answer.
func (c *Cluster) brokersToAsk(ctx context.Context) ([]int32, error) {
	c.mu.Lock()
	known := len(c.brokers) > 0
	c.mu.Unlock()
	if !known {
		// The client turns to its seeds, and learns the brokers' addresses.
		resp, err := metadataRequest(nil).RequestWith(ctx, c.client)
		if isRefusedLogin(err) {
			return c.seeds(), nil
		}
		if err == nil {
			err = c.learnBrokers(resp)
		}
		if err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	brokers := slices.Clone(c.brokers)
	rand.Shuffle(len(brokers), func(i, j int) { brokers[i], brokers[j] = brokers[j], brokers[i] })
	slices.SortStableFunc(brokers, func(a, b int32) int { return c.pending[a] - c.pending[b] })
	return brokers, nil
}

// seeds returns the IDs by which the client knows them.
func (c *Cluster) seeds() (ids []int32) {
	for i := range c.client.SeedBrokers() {
		ids = append(ids, math.MinInt32+int32(i))
	}
	return ids
}

func (c *Cluster) learnBrokers(resp *kmsg.MetadataResponse) error {
	if len(resp.Brokers) == 0 {
		return errors.New("the broker knows of no broker, so it is still starting")
	}
	var brokers []int32
	for _, b := range resp.Brokers {
		brokers = append(brokers, b.NodeID)
	}
	c.setBrokers(brokers)
	return nil
}

func (c *Cluster) setBrokers(brokers []int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.brokers = brokers
}

// askBroker leaves out the topics that the broker is not sure of. It is not cut
// short when another has answered, since that would close the connection.
func (c *Cluster) askBroker(broker int32, names []string) reply {
	count := func(n int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pending[broker] += n
	}
	count(1)
	defer count(-1)
	resp, err := metadataRequest(names).RequestWith(c.client.Context(), c.client.Broker(int(broker)))
	if err == nil {
		err = c.learnBrokers(resp)
	}
	if err != nil {
		return reply{broker: broker, err: classify(err)}
	}
	layouts := map[string]layout{}
	var listed []string
	for _, t := range resp.Topics {
		switch err := classify(kerr.ErrorForCode(t.ErrorCode)); {
		case t.Topic == nil:
		case slices.Equal(names, allTopics):
			if !t.IsInternal && !checkpoint.IsPermanent(err) {
				listed = append(listed, *t.Topic)
			}
		case checkpoint.IsPermanent(err):
			return reply{broker: broker, err: fmt.Errorf("topic %q: %w", *t.Topic, err)}
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			layouts[*t.Topic] = layout{}
		case err == nil && len(t.Partitions) > 0:
			l := layout{t.TopicID, checkpoint.FormatTopicID(t.TopicID), make(map[int32]leadership, len(t.Partitions))}
			for _, p := range t.Partitions {
				l.leaders[p.Partition] = leadership{p.Leader, p.LeaderEpoch}
			}
			layouts[*t.Topic] = l
		}
	}
	return reply{broker: broker, layouts: layouts, listed: listed}
}

// metadataRequest lets the broker create no topic. With no names it asks for none.
func metadataRequest(names []string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	if slices.Equal(names, allTopics) {
		return req
	}
	req.Topics = make([]kmsg.MetadataRequestTopic, len(names))
	for i := range names {
		req.Topics[i].Topic = &names[i]
	}
	return req
}

// classify marks the errors that waiting will not cure.
func classify(err error) error {
	if err == nil || checkpoint.IsPermanent(err) {
		return err
	}
	if isAny(err, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.InvalidTopicException,
		kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout, kerr.InvalidGroupID, kerr.FencedInstanceID, kgo.ErrClientClosed) {
		return checkpoint.Permanent(err)
	}
	return err
}

// isRefusedLogin covers SASL, and a TLS alert about the client's certificate.
func isRefusedLogin(err error) bool {
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return strings.Contains(alert.Err.Error(), "certificate") || strings.Contains(alert.Err.Error(), "handshake failure")
	}
	return isAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState)
}

package franzstore

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// memberClient is the client of a Member.
type memberClient struct {
	*kgo.Client

	starting sync.Once
	started  chan struct{} // closed once claims and err are set
	claims   *checkpoint.Subscriber
	err      error

	mu       sync.Mutex
	topicIDs map[string]string // as the client has come to know them
}

// followEvery is how often the topics' IDs are looked at.
const followEvery = 2 * time.Second

// run starts on the store, and then follows the topics until the client is closed.
func (c *memberClient) run(cp *checkpoint.Checkpointer) {
	sub := subscriptionOf(c.Client)
	atStart := sub.Topics
	sub.Topics = func(ctx context.Context) (map[string]checkpoint.Topic, error) { return c.followAll(atStart(ctx)) }
	c.claims, c.err = cp.Subscribe(c.Context(), sub)
	close(c.started)
	for tick := time.Tick(followEvery); ; {
		select {
		case <-tick:
			_, _ = c.followAll(clusterOf(c.Client).Topics(c.Context(), c.GetConsumeTopics())) // the client meets the same errors
		case <-c.Context().Done():
			return
		}
	}
}

func (c *memberClient) followAll(topics map[string]checkpoint.Topic, err error) (map[string]checkpoint.Topic, error) {
	for name, topic := range topics {
		c.follow(name, topic.ID)
	}
	return topics, err
}

// follow makes the client forget a topic that was recreated. It would ask for the old ID
// for ever. That takes a rebalance, so it cannot wait here.
func (c *memberClient) follow(topic, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.topicIDs[topic]; known != "" && id != "" && known != id {
		go func() {
			c.PurgeTopicsFromConsuming(topic)
			c.AddConsumeTopics(topic)
		}()
	}
	c.topicIDs[topic] = cmp.Or(id, c.topicIDs[topic])
}

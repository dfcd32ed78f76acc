package saramastore

import (
	"context"
	"reflect"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

// Bounds describes a partition to [checkpoint.Checkpointer.Assign], with its topic ID
// and leader epochs, and has it watched. Each call asks the brokers afresh, and creates
// no topic. It fails while the partition has no leader, so try again.
//
// client lends only its brokers and its settings: sarama has one connection to a broker, on
// which questions would delay its fetches. The partitions of one client share connections
// of their own, which close 5 s after their last use.
func Bounds(client sarama.Client, topic string, partition int32) checkpoint.BoundsFunc {
	if client != nil && !reflect.ValueOf(client).Comparable() {
		client = &struct{ sarama.Client }{client}
	}
	return franzstore.BoundsThrough(connector{client}, topic, partition)
}

type connector struct{ client sarama.Client }

func (c connector) Connect() (*kgo.Client, error) {
	brokers := c.client.Brokers()
	if len(brokers) == 0 { // it has yet to ask for metadata
		brokers = append(brokers, c.client.LeastLoadedBroker())
	}
	if brokers[0] == nil {
		return nil, sarama.ErrOutOfBrokers
	}
	var addrs []string
	for _, broker := range brokers {
		addrs = append(addrs, broker.Addr())
	}
	// Whatever sarama speaks, topic IDs need the newer requests.
	conf := *c.client.Config()
	conf.Version, conf.ApiVersionsRequest = sarama.MaxVersion, true
	client, err := kgo.NewClient(append(clientOptions(addrs, &conf), isolation(conf.Consumer.IsolationLevel == sarama.ReadUncommitted))...)
	if err != nil {
		return nil, invalid(err.Error())
	}
	return client, nil
}

func (c connector) Ask(ctx context.Context, question func(context.Context) error) error {
	switch {
	case c.client == nil:
		return invalid("the client is nil")
	case c.client.Closed():
		return checkpoint.Permanent(sarama.ErrClosedClient)
	}
	return withKError(question(ctx))
}

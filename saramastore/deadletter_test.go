package saramastore

import (
	"context"
	"errors"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

var errPoison = errors.New("poison")

// stuckClient has settings, and hangs when a producer asks it for more.
type stuckClient struct {
	sarama.Client
	conf  *sarama.Config
	until context.Context
}

func (c stuckClient) Config() *sarama.Config { return c.conf }
func (stuckClient) Closed() bool             { return false }

func (c stuckClient) WritablePartitions(string) ([]int32, error) {
	<-c.until.Done()
	return nil, sarama.ErrOutOfBrokers
}

func TestDeadLetterRefusesWhatCouldLoop(t *testing.T) {
	for want, c := range map[string]struct {
		client sarama.Client
		topic  string
	}{
		"client is nil":        {nil, "dead"},
		"topic is empty":       {stuckClient{}, ""},
		"came from that topic": {stuckClient{}, "orders"},
	} {
		err := DeadLetter(c.client, c.topic)(t.Context(), &sarama.ConsumerMessage{Topic: "orders"}, errPoison)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

type onSend func(*sarama.ProducerMessage)

func (f onSend) OnSend(m *sarama.ProducerMessage) { f(m) }

func TestDeadLetterEndsWithItsContextAndSharesNothingWithTheMessage(t *testing.T) {
	original := func() *sarama.ConsumerMessage {
		return &sarama.ConsumerMessage{Topic: "orders", Value: []byte("v"), Headers: []*sarama.RecordHeader{
			{Key: []byte("offsetstore-error"), Value: []byte("old")}, {Key: []byte("trace"), Value: []byte("t")},
		}}
	}
	ctx, cancel := context.WithCancel(t.Context())
	client := stuckClient{conf: sarama.NewConfig(), until: t.Context()}
	client.conf.Producer.Interceptors = []sarama.ProducerInterceptor{onSend(func(m *sarama.ProducerMessage) {
		assert.True(t, m.Key == nil, "a nil key in an Encoder would be hashed")
		clear(m.Value.(sarama.ByteEncoder))
		clear(m.Headers[0].Key)
		clear(m.Headers[0].Value)
		cancel()
	})}
	m := original()
	require.ErrorIs(t, DeadLetter(client, "dead")(ctx, m, errPoison), context.Canceled)
	assert.Equal(t, original(), m)
	assert.Equal(t, sarama.WaitForLocal, client.conf.Producer.RequiredAcks, "the client's own settings were changed")
}

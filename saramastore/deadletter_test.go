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

// wrapper is a producer that takes no context.
type wrapper struct {
	sarama.SyncProducer
	transactional bool
	send          func(*sarama.ProducerMessage) error
}

func (w wrapper) IsTransactional() bool { return w.transactional }

func (w wrapper) SendMessage(m *sarama.ProducerMessage) (int32, int64, error) { return 0, 0, w.send(m) }

func TestDeadLetterRefusesWhatCouldLoseOrLoop(t *testing.T) {
	for want, c := range map[string]struct {
		producer sarama.SyncProducer
		topic    string
	}{
		"producer is nil":      {nil, "dead"},
		"topic is empty":       {wrapper{}, ""},
		"came from that topic": {wrapper{}, "orders"},
		"Transaction.ID":       {wrapper{transactional: true}, "dead"},
	} {
		err := DeadLetter(c.producer, c.topic)(t.Context(), &sarama.ConsumerMessage{Topic: "orders"}, errPoison)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestDeadLetterEndsWithItsContextAndSharesNothingWithTheMessage(t *testing.T) {
	original := func() *sarama.ConsumerMessage {
		return &sarama.ConsumerMessage{Topic: "orders", Value: []byte("v"), Headers: []*sarama.RecordHeader{
			{Key: []byte("offsetstore-error"), Value: []byte("old")}, {Key: []byte("trace"), Value: []byte("t")},
		}}
	}
	ctx, cancel := context.WithCancel(t.Context())
	producer := wrapper{send: func(m *sarama.ProducerMessage) error {
		assert.True(t, m.Key == nil, "a nil key in an Encoder would be hashed")
		clear(m.Value.(sarama.ByteEncoder))
		clear(m.Headers[0].Key)
		clear(m.Headers[0].Value)
		cancel()
		<-t.Context().Done()
		return nil
	}}
	m := original()
	require.ErrorIs(t, DeadLetter(producer, "dead")(ctx, m, errPoison), context.Canceled)
	assert.Equal(t, original(), m)
}

func TestDeadLetterReturnsAWrappersFailure(t *testing.T) {
	m := &sarama.ConsumerMessage{Topic: "orders"}
	failing := wrapper{send: func(*sarama.ProducerMessage) error { return sarama.ErrNotEnoughReplicas }}
	assert.ErrorIs(t, DeadLetter(failing, "dead")(t.Context(), m, errPoison), sarama.ErrNotEnoughReplicas)
	closed := wrapper{send: func(*sarama.ProducerMessage) error { panic("send on closed channel") }}
	assert.ErrorContains(t, DeadLetter(closed, "dead")(t.Context(), m, errPoison), "closed channel")
}

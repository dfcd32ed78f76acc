package franzstore

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
)

var errPoison = errors.New("poison")

// onProduce sees each record that a client is given.
type onProduce func(*kgo.Record)

func (f onProduce) OnProduceRecordBuffered(r *kgo.Record) { f(r) }

// unansweredClient has a broker that accepts connections and never answers.
func unansweredClient(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(listener.Addr().String()))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestDeadLetterRefusesWhatCouldLoseOrLoop(t *testing.T) {
	for want, c := range map[string]struct {
		client *kgo.Client
		topic  string
	}{
		"client is nil":             {nil, "dead"},
		"topic is empty":            {unansweredClient(t, kgo.DefaultProduceTopic("dead")), ""},
		"came from that topic":      {unansweredClient(t), "orders"},
		"NoAck":                     {unansweredClient(t, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()), "dead"},
		"TransactionalID":           {unansweredClient(t, kgo.TransactionalID("tx")), "dead"},
		"ManualFlushing":            {unansweredClient(t, kgo.ManualFlushing()), "dead"},
		"DefaultProduceTopicAlways": {unansweredClient(t, kgo.DefaultProduceTopic("other"), kgo.DefaultProduceTopicAlways()), "dead"},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		cancel() // so that one which is let through does not wait
		err := DeadLetter(c.client, c.topic)(ctx, &kgo.Record{Topic: "orders"}, errPoison)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestDeadLetterEndsWithItsContextAndSharesNothingWithTheRecord(t *testing.T) {
	original := func() *kgo.Record {
		return &kgo.Record{Topic: "orders", Partition: 2, Offset: 7, Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{
			{Key: "offsetstore-error", Value: []byte("old")}, {Key: "trace", Value: []byte("t")},
		}}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var sent *kgo.Record
	client := unansweredClient(t, kgo.DefaultProduceTopic("dead"), kgo.DefaultProduceTopicAlways(), kgo.WithHooks(onProduce(func(r *kgo.Record) {
		sent = r
		clear(r.Key)
		clear(r.Value)
		clear(r.Headers[0].Value)
		cancel()
	})))
	r := original()
	require.ErrorIs(t, DeadLetter(client, "dead")(ctx, r, errPoison), context.Canceled)
	assert.Equal(t, original(), r)
	assert.NoError(t, sent.Context.Err(), "franz-go would fail other workers' dead letters with it")
}

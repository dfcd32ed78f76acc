package kafkagostore

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

var errPoison = errors.New("poison")

// onProduce is a Transport to a cluster whose topic "dead" has two partitions.
type onProduce func(*produce.Request) kafka.Error

func (f onProduce) RoundTrip(_ context.Context, _ net.Addr, req kafka.Request) (kafka.Response, error) {
	if req, ok := req.(*produce.Request); ok {
		return &produce.Response{Topics: []produce.ResponseTopic{{Partitions: []produce.ResponsePartition{{ErrorCode: int16(f(req))}}}}}, nil
	}
	return &metadata.Response{Topics: []metadata.ResponseTopic{{Name: "dead", Partitions: make([]metadata.ResponsePartition, 2)}}}, nil
}

func (f onProduce) writer() *kafka.Writer {
	return &kafka.Writer{Addr: kafka.TCP("broker.test:9092"), Transport: f}
}

func TestDeadLetterRefusesWhatCouldLoseOrLoop(t *testing.T) {
	for want, c := range map[string]struct {
		writer *kafka.Writer
		topic  string
	}{
		"writer is nil":        {nil, "dead"},
		"topic is empty":       {&kafka.Writer{Topic: "dead"}, ""},
		"came from that topic": {&kafka.Writer{}, "orders"},
	} {
		err := DeadLetter(c.writer, c.topic)(t.Context(), kafka.Message{Topic: "orders"}, errPoison)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestDeadLetterIsSentAtOnceAndWaitedForWhateverTheWriterSays(t *testing.T) {
	for _, given := range []kafka.RequiredAcks{kafka.RequireNone, kafka.RequireOne, kafka.RequireAll} {
		synctest.Test(t, func(t *testing.T) {
			var partitions []int32
			writer := onProduce(func(req *produce.Request) kafka.Error {
				assert.EqualValues(t, kafka.RequireAll, req.Acks)
				assert.Equal(t, "dead", req.Topics[0].Topic)
				partitions = append(partitions, req.Topics[0].Partitions[0].Partition)
				return kafka.TopicAuthorizationFailed
			}).writer()
			writer.Topic, writer.Async, writer.RequiredAcks = "other", true, given
			onFailure, start := DeadLetter(writer, "dead"), time.Now()
			for range 2 {
				require.ErrorIs(t, onFailure(t.Context(), kafka.Message{Topic: "orders"}, errPoison), kafka.TopicAuthorizationFailed)
			}
			assert.Zero(t, time.Since(start))
			assert.Equal(t, []int32{0, 1}, partitions)
			assert.Equal(t, given, writer.RequiredAcks)
		})
	}
}

func TestDeadLetterEndsWithItsContextAndSharesNothingWithTheMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		original := func() kafka.Message {
			return kafka.Message{Topic: "orders", Key: []byte("k"), Value: []byte("v"), Headers: []kafka.Header{
				{Key: "offsetstore-error", Value: []byte("old")}, {Key: "trace", Value: []byte("t")},
			}}
		}
		ctx, cancel := context.WithCancel(t.Context())
		writer := onProduce(func(*produce.Request) kafka.Error {
			cancel()
			<-t.Context().Done()
			return 0
		}).writer()
		writer.Balancer = kafka.BalancerFunc(func(m kafka.Message, _ ...int) int {
			clear(m.Key)
			clear(m.Value)
			clear(m.Headers[0].Value)
			return 0
		})
		m := original()
		require.ErrorIs(t, DeadLetter(writer, "dead")(ctx, m, errPoison), context.Canceled)
		assert.Equal(t, original(), m)
	})
}

package kafka

import (
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/kafkagostore"
	"github.com/offsetstore/offsetstore/saramastore"
)

// boundsOf returns Bounds on one client of the scene's kind.
func (s *scene) boundsOf() func(topic string, partition int32) checkpoint.BoundsFunc {
	switch s.client.name {
	case "sarama":
		client, err := sarama.NewClient(s.cfg.seeds(), sarama.NewConfig())
		require.NoError(s, err)
		s.Cleanup(func() { _ = client.Close() })
		return func(topic string, p int32) checkpoint.BoundsFunc { return saramastore.Bounds(client, topic, p) }
	case "kafka-go":
		client := &kafkago.Client{Addr: kafkago.TCP(s.cfg.seeds()...)}
		return func(topic string, p int32) checkpoint.BoundsFunc { return kafkagostore.Bounds(client, topic, p) }
	}
	client := s.broker.Client(kgo.AllowAutoTopicCreation())
	s.Cleanup(client.Close)
	return func(topic string, p int32) checkpoint.BoundsFunc { return franzstore.Bounds(client, topic, p) }
}

func TestBoundsTellsTheLogAsItIsNow(t *testing.T) {
	eachClient(t, func(s *scene) {
		boundsOf := s.boundsOf()
		expect := func(start, end int64) {
			bounds, err := boundsOf(s.topic, 1)(s.Context())
			require.NoError(s, err)
			assert.NotNil(s, bounds.Epochs)
			assert.NotNil(s, bounds.Markers)
			bounds.Epochs, bounds.Markers, bounds.Unstable = nil, nil, 0 // the last goes by the client's isolation level
			assert.Equal(s, checkpoint.Bounds{Start: start, End: end, TopicID: s.broker.TopicID(s.topic), Partitions: 2, Watch: true}, bounds)
		}
		s.seed(2, 10)
		s.broker.Trim(s.topic, 1, 4)
		s.broker.Begin("open", kafkatest.Records(s.topic, 1, 2)...)
		expect(4, 12)

		s.broker.Delete(s.topic)
		_, err := boundsOf(s.topic, 1)(s.Context())
		require.Error(s, err)
		require.Equal(s, kerr.UnknownTopicOrPartition.Code, s.broker.Describe(s.topic).ErrorCode, "asking made the topic")

		s.seed(2, 3)
		expect(0, 3)
		_, err = boundsOf(s.topic, 2)(s.Context())
		require.Error(s, err)
	})
}

func TestBoundsLetsAssignNoticeALogThatWasCut(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		// Epoch 0 ends at 30, and the position says that record 39 was in it.
		s.seed(1, 30)
		s.broker.ShufflePartitionLeaders()
		s.broker.Fill(s.topic, 0, 25)
		cp, err := checkpoint.New(s.store, s.cfg.Checkpoint)
		require.NoError(s, err)
		defer func() { require.NoError(s, cp.Close(s.Context())) }()
		bounds := s.boundsOf()(s.topic, 0)
		for _, tc := range []struct {
			offset int64
			want   error
		}{{40, checkpoint.ErrOutOfRange}, {30, nil}} {
			require.NoError(s, s.store.Commit(s.Context(), offsetstore.Position{Topic: s.topic, Offset: tc.offset, Epoch: offsetstore.Epoch{Offset: tc.offset}}))
			_, err = cp.Assign(s.Context(), s.topic, 0, bounds)
			require.ErrorIs(s, err, tc.want)
		}
	})
}

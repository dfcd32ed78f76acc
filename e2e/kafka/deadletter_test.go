package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/kafkagostore"
	"github.com/offsetstore/offsetstore/saramastore"
)

// deadLetterJob is a ConsumeBatch up to the end, with the client's own producer for
// its dead letters.
type deadLetterJob struct {
	topic   string
	pattern *regexp.Regexp
	noAcks  bool // the producer is set not to wait for Kafka
	handle  func(record) error
}

func (job deadLetterJob) start(s *scene) *run {
	consume := map[string]func(*scene) func(context.Context) error{"franz-go": job.franz, "sarama": job.sarama, "kafka-go": job.kafkago}[s.client.name](s)
	return s.launch(func(ctx context.Context, _ *run) error { return consume(ctx) })
}

func (job deadLetterJob) franz(s *scene) func(context.Context) error {
	var opts []kgo.Opt
	if job.noAcks {
		opts = append(opts, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite())
	}
	producer := s.broker.Client(opts...)
	s.Cleanup(producer.Close)
	cfg := franzConfig(s.cfg)
	cfg.StopAtEnd, cfg.TopicPattern, cfg.OnFailure = true, job.pattern, franzstore.DeadLetter(producer, job.topic)
	return func(ctx context.Context) error {
		return franzstore.ConsumeBatch(ctx, s.store, cfg, untilFirstError(franzRecord, job.handle))
	}
}

func (job deadLetterJob) sarama(s *scene) func(context.Context) error {
	conf := sarama.NewConfig()
	if job.noAcks {
		conf.Producer.RequiredAcks = sarama.NoResponse
	}
	producer, err := sarama.NewClient(s.cfg.seeds(), conf)
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, producer.Close()) })
	cfg := saramaConfig(s.cfg)
	cfg.StopAtEnd, cfg.TopicPattern, cfg.OnFailure = true, job.pattern, saramastore.DeadLetter(producer, job.topic)
	return func(ctx context.Context) error {
		return saramastore.ConsumeBatch(ctx, s.store, cfg, untilFirstError(saramaRecord, job.handle))
	}
}

func (job deadLetterJob) kafkago(s *scene) func(context.Context) error {
	transport := &kafkago.Transport{}
	s.Cleanup(transport.CloseIdleConnections)
	writer := &kafkago.Writer{Addr: kafkago.TCP(s.cfg.seeds()...), Transport: transport, Async: job.noAcks}
	writer.MaxAttempts = 1 // a retry after the test would open the transport again
	cfg := kafkagoConfig(s.cfg)
	cfg.StopAtEnd, cfg.TopicPattern, cfg.OnFailure = true, job.pattern, kafkagostore.DeadLetter(writer, job.topic)
	return func(ctx context.Context) error {
		return kafkagostore.ConsumeBatch(ctx, s.store, cfg, untilFirstError(kafkagoRecord, job.handle))
	}
}

func untilFirstError[M message](convert func(M) record, handle func(record) error) func(context.Context, []M) error {
	return func(_ context.Context, batch []M) error {
		for _, m := range batch {
			if err := handle(convert(m)); err != nil {
				return err
			}
		}
		return nil
	}
}

// newDeadLetterJob creates the dead-letter topic, for a handler that fails at one offset.
func newDeadLetterJob(s *scene, poison int64, topicSettings ...string) deadLetterJob {
	job := deadLetterJob{topic: s.broker.Name("dead"), handle: func(r record) error {
		if r.Offset == poison {
			return errHandler
		}
		return nil
	}}
	s.broker.Create(job.topic, 1, topicSettings...)
	return job
}

// letters returns all that the dead-letter topic holds.
func (job deadLetterJob) letters(s *scene) (letters []*kgo.Record) {
	client := s.broker.Client(kgo.ConsumeTopics(job.topic), kgo.FetchMaxWait(fetchWait))
	defer client.Close()
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	for end := s.broker.Ends(job.topic)[0]; int64(len(letters)) < end; {
		fetches := client.PollFetches(ctx)
		require.NoError(s, fetches.Err())
		letters = append(letters, fetches.Records()...)
	}
	return letters
}

func deadLetterHeaders(topic string, partition int32, offset int64, cause string) []kgo.RecordHeader {
	return []kgo.RecordHeader{
		{Key: "offsetstore-topic", Value: []byte(topic)},
		{Key: "offsetstore-partition", Value: fmt.Append(nil, partition)},
		{Key: "offsetstore-offset", Value: fmt.Append(nil, offset)},
		{Key: "offsetstore-error", Value: []byte(cause)},
	}
}

func TestDeadLetterIsACopyThatSaysWhereAndWhy(t *testing.T) {
	eachClient(t, func(s *scene) {
		own := []kgo.RecordHeader{{Key: "trace", Value: []byte("a")}, {Key: "trace", Value: []byte("b")}, {Key: "null"}}
		records := kafkatest.Records(s.topic, 1, 100)
		records[20].Headers, records[20].Timestamp = own, time.Now().Add(-time.Hour).Truncate(time.Millisecond)
		records[21].Key, records[21].Value = nil, nil
		records[22].Key, records[22].Value = []byte{}, []byte{}
		records[23].Headers = append(deadLetterHeaders("earlier", 5, 6, "an earlier failure"), own[0])
		s.broker.Create(s.topic, 2)
		s.broker.Produce(records...)

		job := newDeadLetterJob(s, 0)
		long := errors.New(strings.Repeat("€", 1<<20))
		job.handle = func(r record) error {
			return map[int64]error{20: errHandler, 21: errHandler, 22: long, 23: errHandler}[r.Offset]
		}
		require.NoError(s, job.start(s).wait())
		assert.EqualValues(s, 100, s.stored(1))

		letters := job.letters(s)
		require.Len(s, letters, 4)
		assert.WithinDuration(s, records[20].Timestamp, letters[0].Timestamp, 0)
		for i, headers := range [][]kgo.RecordHeader{
			append(own[:3:3], deadLetterHeaders(s.topic, 1, 20, errHandler.Error())...),
			deadLetterHeaders(s.topic, 1, 21, errHandler.Error()),
			deadLetterHeaders(s.topic, 1, 22, strings.Repeat("€", 1024/3)),
			append(own[:1:1], deadLetterHeaders(s.topic, 1, 23, errHandler.Error())...),
		} {
			assert.Equal(s, records[20+i].Key, letters[i].Key)
			assert.Equal(s, records[20+i].Value, letters[i].Value)
			assert.Equal(s, headers, letters[i].Headers)
		}
	})
}

func TestDeadLetterThatKafkaRefusesLeavesItsRecordUnacked(t *testing.T) {
	eachCase(t, map[string]bool{"a producer that waits": false, "one that does not": true}, func(s *scene, noAcks bool) {
		s.seed(1, 10)
		job := newDeadLetterJob(s, 4, "max.message.bytes", "100")
		job.noAcks = noAcks
		err := job.start(s).wait()
		require.ErrorIs(s, err, errHandler)
		assert.ErrorContains(s, err, "offset 4:")
		assert.ErrorContains(s, err, fmt.Sprintf("dead letter to %q", job.topic))
		switch {
		case s.client.name == "kafka-go":
			assert.ErrorIs(s, err, kafkago.MessageSizeTooLarge)
		case s.client.name == "sarama":
			assert.ErrorIs(s, err, sarama.ErrMessageSizeTooLarge)
		case noAcks:
			assert.ErrorIs(s, err, offsetstore.ErrInvalid)
		default:
			assert.ErrorIs(s, err, kerr.MessageTooLarge)
		}
		assert.EqualValues(s, 4, s.stored(0))
		assert.Empty(s, job.letters(s))
	})
}

func TestDeadLetterDoesNotGoRound(t *testing.T) {
	eachClient(t, func(s *scene) {
		job := newDeadLetterJob(s, 1)
		s.broker.Fill(job.topic, 0, 3)
		s.topic, s.cfg.Topics, job.pattern = job.topic, nil, regexp.MustCompile("^"+regexp.QuoteMeta(job.topic)+"$")
		err := job.start(s).wait()
		require.ErrorIs(s, err, offsetstore.ErrInvalid)
		assert.ErrorContains(s, err, "came from that topic")
		assert.EqualValues(s, 1, s.stored(0))
		assert.Len(s, job.letters(s), 3)
	})
}

func TestDeadLetterInFlightNeitherHoldsUpTheStopNorAcks(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(1, 10)
		job := newDeadLetterJob(s, 4)
		var arrived atomic.Bool
		s.broker.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			arrived.Store(true)
			s.broker.SleepControl(func() { <-s.Context().Done() })
			return nil, nil, false
		})
		r := job.start(s)
		r.until("the dead letter is in flight", arrived.Load)
		r.cancel()
		require.Equal(s, context.Canceled, r.wait())
		assert.EqualValues(s, 4, s.stored(0))
	})
}

func TestDeadLetterWaitsForAllReplicas(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(1, 10)
		job := newDeadLetterJob(s, 4)
		toAll := s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1, When: func(req kmsg.Request) bool {
			return req.(*kmsg.ProduceRequest).Acks == -1
		}})
		require.NoError(s, job.start(s).wait())
		assert.Equal(s, 1, toAll.Hits())
	})
}

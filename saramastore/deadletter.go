package saramastore

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/IBM/sarama"
)

// DeadLetter returns an OnFailure that produces a copy of the message to topic, and
// returns nil only when Kafka has acknowledged it. After an error, such as the end of
// ctx, the copy may still arrive, so a message can be there twice.
//
// The copy has the message's key, value and headers, and a new timestamp. The headers
// offsetstore-topic, offsetstore-partition, offsetstore-offset and offsetstore-error
// (the first 1,024 bytes) are added, in place of those of an earlier failure.
//
// A message from topic itself is refused with ErrInvalid, since it would go round for
// ever. So is a transactional producer, and one with [sarama.NoResponse]. A producer
// hides its settings, so that one shows only after the copy is sent, by the missing
// offset; a wrapper must pass the offset on. Prefer [sarama.WaitForAll] to the default,
// under which only the leader has the copy. The producer stays the caller's to close.
func DeadLetter(producer sarama.SyncProducer, topic string) func(context.Context, *sarama.ConsumerMessage, error) error {
	return func(ctx context.Context, m *sarama.ConsumerMessage, cause error) error {
		if err := deadLetter(ctx, producer, topic, m, cause); err != nil {
			return fmt.Errorf("dead letter to %q: %w", topic, err)
		}
		return nil
	}
}

func deadLetter(ctx context.Context, producer sarama.SyncProducer, topic string, m *sarama.ConsumerMessage, cause error) error {
	switch {
	case producer == nil:
		return invalid("the producer is nil")
	case topic == "":
		return invalid("the topic is empty")
	case topic == m.Topic:
		return invalid("the record came from that topic, and would go round for ever")
	case producer.IsTransactional():
		return invalid("with Producer.Transaction.ID an abort could take the record back")
	case ctx.Err() != nil:
		return ctx.Err()
	}
	offset, err := send(ctx, producer, &sarama.ProducerMessage{
		Topic: topic, Key: encoder(m.Key), Value: encoder(m.Value), Headers: deadLetterHeaders(m, cause),
		Offset: -1, // only a broker's answer replaces it
	})
	if err == nil && offset < 0 {
		return invalid("no acknowledgement gave the record's offset; Producer.RequiredAcks must not be NoResponse")
	}
	return err
}

// encoder keeps nil apart from empty, which sarama's partitioners would hash.
func encoder(b []byte) sarama.Encoder {
	if b == nil {
		return nil
	}
	return sarama.ByteEncoder(bytes.Clone(b))
}

// send heeds ctx even with a wrapper, such as one for tracing, that takes none.
func send(ctx context.Context, producer sarama.SyncProducer, m *sarama.ProducerMessage) (int64, error) {
	if producer, ok := producer.(sarama.SyncProducerContext); ok {
		_, offset, err := producer.SendMessageContext(ctx, m)
		return offset, err
	}
	return interruptible(ctx, func() (offset int64, err error) {
		defer func() {
			// sarama panics if the producer is closed, as it may be once ctx has ended.
			if panicked := recover(); panicked != nil {
				err = fmt.Errorf("the producer panicked: %v", panicked)
			}
		}()
		_, offset, err = producer.SendMessage(m)
		return offset, err
	})
}

// deadLetterHeaders has twins in franzstore and kafkagostore, which must write the same.
func deadLetterHeaders(m *sarama.ConsumerMessage, cause error) []sarama.RecordHeader {
	text := fmt.Sprint(cause)
	added := []sarama.RecordHeader{
		{Key: []byte("offsetstore-topic"), Value: []byte(m.Topic)},
		{Key: []byte("offsetstore-partition"), Value: []byte(strconv.Itoa(int(m.Partition)))},
		{Key: []byte("offsetstore-offset"), Value: []byte(strconv.FormatInt(m.Offset, 10))},
		{Key: []byte("offsetstore-error"), Value: []byte(strings.ToValidUTF8(text[:min(len(text), 1024)], ""))},
	}
	var kept []sarama.RecordHeader
	for _, h := range m.Headers {
		if h != nil && !slices.ContainsFunc(added, func(a sarama.RecordHeader) bool { return bytes.Equal(a.Key, h.Key) }) {
			kept = append(kept, sarama.RecordHeader{Key: bytes.Clone(h.Key), Value: bytes.Clone(h.Value)})
		}
	}
	return append(kept, added...)
}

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
// returns nil only when all in-sync replicas have it. After an error, such as the end of
// ctx, the copy may still arrive, so a message can be there twice.
//
// The copy has the message's key, value, headers and timestamp. The headers
// offsetstore-topic, offsetstore-partition, offsetstore-offset and offsetstore-error
// (the first 1,024 bytes) are added, in place of those of an earlier failure.
//
// A message from topic itself is refused with ErrInvalid, since it would go round for
// ever.
//
// The copy goes by the client's connections and its Producer settings, but at once, with
// WaitForAll and outside any transaction. The client stays the caller's to close.
func DeadLetter(client sarama.Client, topic string) func(context.Context, *sarama.ConsumerMessage, error) error {
	return func(ctx context.Context, m *sarama.ConsumerMessage, cause error) error {
		var err error
		switch {
		case client == nil:
			err = invalid("the client is nil")
		case topic == "":
			err = invalid("the topic is empty")
		case topic == m.Topic:
			err = invalid("the record came from that topic, and would go round for ever")
		default:
			err = send(ctx, client, &sarama.ProducerMessage{Topic: topic, Key: encoder(m.Key), Value: encoder(m.Value), Headers: deadLetterHeaders(m, cause), Timestamp: m.Timestamp})
		}
		if err != nil {
			return fmt.Errorf("dead letter to %q: %w", topic, err)
		}
		return nil
	}
}

// encoder keeps nil apart from empty, which sarama's partitioners would hash.
func encoder(b []byte) sarama.Encoder {
	if b == nil {
		return nil
	}
	return sarama.ByteEncoder(bytes.Clone(b))
}

// send makes a producer for the one message, since nobody could close one that lasted.
// That is cheap: the connections are the client's.
func send(ctx context.Context, client sarama.Client, m *sarama.ProducerMessage) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	conf, standard := *client.Config(), sarama.NewConfig()
	conf.MetricRegistry = standard.MetricRegistry // a producer's Close empties it
	settings := &conf.Producer
	settings.RequiredAcks, settings.Return.Successes, settings.Return.Errors = sarama.WaitForAll, true, true
	settings.Flush, settings.Transaction, settings.Idempotent = standard.Producer.Flush, standard.Producer.Transaction, false
	producer, err := sarama.NewSyncProducerFromClient(reconfigured{client, &conf})
	if err != nil {
		return err
	}
	defer func() { go producer.Close() }() // it waits for a write that ctx has given up on
	_, _, err = producer.(sarama.SyncProducerContext).SendMessageContext(ctx, m)
	return err
}

type reconfigured struct {
	sarama.Client
	conf *sarama.Config
}

func (c reconfigured) Config() *sarama.Config { return c.conf }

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

package kafkagostore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/segmentio/kafka-go"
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
// writer lends only its settings and its Transport, so its Stats, Completion and Close
// have no part in this. Whatever its Topic, Async, BatchSize, BatchTimeout and
// RequiredAcks say, the copy goes to topic at once and is waited for.
func DeadLetter(writer *kafka.Writer, topic string) func(context.Context, kafka.Message, error) error {
	inTurn := &kafka.RoundRobin{} // a new Writer's own would always choose the first partition
	return func(ctx context.Context, m kafka.Message, cause error) error {
		var err error
		switch {
		case writer == nil:
			err = invalid("the writer is nil")
		case topic == "":
			err = invalid("the topic is empty")
		case topic == m.Topic:
			err = invalid("the record came from that topic, and would go round for ever")
		default:
			err = write(ctx, writer, inTurn, kafka.Message{Topic: topic, Key: bytes.Clone(m.Key), Value: bytes.Clone(m.Value), Headers: deadLetterHeaders(m, cause), Time: m.Time})
		}
		if err != nil {
			return fmt.Errorf("dead letter to %q: %w", topic, err)
		}
		return nil
	}
}

// write makes a Writer for the one message, since nobody could close one that lasted.
// That is cheap: the connections are the Transport's.
func write(ctx context.Context, like *kafka.Writer, balancer kafka.Balancer, m kafka.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if like.Balancer != nil {
		balancer = like.Balancer
	}
	writer := &kafka.Writer{
		BatchSize: 1, RequiredAcks: kafka.RequireAll, Balancer: balancer,
		Addr: like.Addr, Transport: like.Transport, AllowAutoTopicCreation: like.AllowAutoTopicCreation,
		MaxAttempts: like.MaxAttempts, WriteBackoffMin: like.WriteBackoffMin, WriteBackoffMax: like.WriteBackoffMax,
		ReadTimeout: like.ReadTimeout, WriteTimeout: like.WriteTimeout, BatchBytes: like.BatchBytes,
		Compression: like.Compression, Logger: like.Logger, ErrorLogger: like.ErrorLogger,
	}
	err := writer.WriteMessages(ctx, m)
	go writer.Close() // it waits for a write that ctx has given up on
	if each, ok := errors.AsType[kafka.WriteErrors](err); ok {
		return errors.Join(each...) // which errors.Is can look into
	}
	return err
}

// deadLetterHeaders has twins in franzstore and saramastore, which must write the same.
func deadLetterHeaders(m kafka.Message, cause error) []kafka.Header {
	text := fmt.Sprint(cause)
	added := []kafka.Header{
		{Key: "offsetstore-topic", Value: []byte(m.Topic)},
		{Key: "offsetstore-partition", Value: []byte(strconv.Itoa(m.Partition))},
		{Key: "offsetstore-offset", Value: []byte(strconv.FormatInt(m.Offset, 10))},
		{Key: "offsetstore-error", Value: []byte(strings.ToValidUTF8(text[:min(len(text), 1024)], ""))},
	}
	var kept []kafka.Header
	for _, h := range m.Headers {
		if !slices.ContainsFunc(added, func(a kafka.Header) bool { return a.Key == h.Key }) {
			kept = append(kept, kafka.Header{Key: h.Key, Value: bytes.Clone(h.Value)})
		}
	}
	return append(kept, added...)
}

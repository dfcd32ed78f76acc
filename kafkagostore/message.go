package kafkagostore

import (
	"errors"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore"
)

func message(r *kgo.Record) kafka.Message {
	m := kafka.Message{
		Topic: r.Topic, Partition: int(r.Partition), Offset: r.Offset, HighWaterMark: franzstore.HighWatermark(r),
		Key: r.Key, Value: r.Value,
	}
	if r.Timestamp.UnixMilli() > 0 {
		m.Time = r.Timestamp.UTC()
	}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, kafka.Header(h))
	}
	return m
}

func messages(records []*kgo.Record) []kafka.Message {
	batch := make([]kafka.Message, len(records))
	for i, r := range records {
		batch[i] = message(r)
	}
	return batch
}

// withKafkaError lets [errors.Is] find kafka-go's name for a broker's error code.
func withKafkaError(err error) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return codedError{err, kafka.Error(code.Code)}
	}
	return err
}

type codedError struct {
	error
	code kafka.Error
}

func (e codedError) Unwrap() []error { return []error{e.error, e.code} }

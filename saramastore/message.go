package saramastore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// interceptedKey finds, in a record's Context, the message as the interceptors left it.
type interceptedKey struct{}

func message(r *kgo.Record) *sarama.ConsumerMessage {
	if r.Context != nil {
		if m, ok := r.Context.Value(interceptedKey{}).(*sarama.ConsumerMessage); ok {
			return m
		}
	}
	m := &sarama.ConsumerMessage{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value}
	if r.Timestamp.UnixMilli() >= 0 {
		m.Timestamp = r.Timestamp
	}
	m.Headers = make([]*sarama.RecordHeader, len(r.Headers))
	for i, h := range r.Headers {
		m.Headers[i] = &sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value}
	}
	return m
}

func messages(records []*kgo.Record) []*sarama.ConsumerMessage {
	batch := make([]*sarama.ConsumerMessage, len(records))
	for i, r := range records {
		batch[i] = message(r)
	}
	return batch
}

// interceptors runs sarama's on each record as it is fetched.
type interceptors struct {
	all  []sarama.ConsumerInterceptor
	fail func(error) // stops the consumer before the record reaches a handler
}

type interceptorPanic struct{ error }

// OnFetchRecordUnbuffered implements kgo.HookFetchRecordUnbuffered.
func (in interceptors) OnFetchRecordUnbuffered(r *kgo.Record, polled bool) {
	if !polled || r.Attrs.IsControl() {
		return
	}
	defer func() {
		if panicked := recover(); panicked != nil {
			in.fail(interceptorPanic{fmt.Errorf("one of Client.Consumer.Interceptors panicked: %v\n%s", panicked, debug.Stack())})
		}
	}()
	m := message(r)
	for _, interceptor := range in.all {
		interceptor.OnConsume(m)
	}
	r.Key, r.Value = m.Key, m.Value // franzstore orders by the one, and counts the memory of both
	r.Context = context.WithValue(cmp.Or(r.Context, context.Background()), interceptedKey{}, m)
}

// withKError lets [errors.Is] find sarama's name for a broker's error code.
func withKError(err error) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return codedError{err, sarama.KError(code.Code)}
	}
	return err
}

type codedError struct {
	error
	code sarama.KError
}

func (e codedError) Unwrap() []error { return []error{e.error, e.code} }

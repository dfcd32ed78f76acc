package franzstore

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
)

// DeadLetter returns an OnFailure that produces a copy of the record to topic, and
// returns nil only when all in-sync replicas have it. After an error, such as the end of
// ctx, the copy may still arrive, so a record can be there twice.
//
// The copy has the record's key, value, headers and timestamp. The headers
// offsetstore-topic, offsetstore-partition, offsetstore-offset and offsetstore-error
// (the first 1,024 bytes) are added, in place of those of an earlier failure.
//
// A record from topic itself is refused with ErrInvalid, since it would go round for
// ever. So is a client with NoAck, LeaderAck, TransactionalID or ManualFlushing, or one that
// DefaultProduceTopicAlways ties to another topic. The client stays the caller's to close.
func DeadLetter(client *kgo.Client, topic string) func(context.Context, *kgo.Record, error) error {
	return func(ctx context.Context, r *kgo.Record, cause error) error {
		err := checkDeadLetter(client, topic, r.Topic)
		if err == nil {
			letter := &kgo.Record{Topic: topic, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Headers: deadLetterHeaders(r, cause)}
			// The client's hooks go on with the trace that they find there.
			letter.Context = feed.Overlay(context.WithoutCancel(cmp.Or(r.Context, ctx)), ctx)
			if r.Timestamp.UnixMilli() >= 0 {
				letter.Timestamp = r.Timestamp
			}
			err = produce(ctx, client, letter)
		}
		if err != nil {
			return fmt.Errorf("dead letter to %q: %w", topic, err)
		}
		return nil
	}
}

func checkDeadLetter(client *kgo.Client, to, from string) error {
	switch {
	case client == nil:
		return errs.Invalid("the client is nil")
	case to == "":
		return errs.Invalid("the topic is empty")
	case to == from:
		return errs.Invalid("the record came from that topic, and would go round for ever")
	case client.OptValue(kgo.RequiredAcks) != kgo.AllISRAcks():
		return errs.Invalid("with kgo.NoAck or kgo.LeaderAck a broker's failure could lose the record")
	case client.OptValue(kgo.TransactionalID) != "":
		return errs.Invalid("with kgo.TransactionalID an abort could take the record back")
	case client.OptValue(kgo.ManualFlushing) == true:
		return errs.Invalid("with kgo.ManualFlushing the client would not send the record")
	case client.OptValue(kgo.DefaultProduceTopicAlways) == true && client.OptValue(kgo.DefaultProduceTopic) != to:
		return errs.Invalid("with kgo.DefaultProduceTopicAlways the client would send the record to another topic")
	}
	return nil
}

// produce heeds ctx itself. franz-go ignores it once a record is in flight, and before
// that it would fail the partition's other records too, which may be other workers'.
func produce(ctx context.Context, client *kgo.Client, r *kgo.Record) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- client.ProduceSync(context.WithoutCancel(ctx), r).FirstErr() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// deadLetterHeaders has twins in saramastore and kafkagostore, which must write the same.
func deadLetterHeaders(r *kgo.Record, cause error) []kgo.RecordHeader {
	text := fmt.Sprint(cause)
	added := []kgo.RecordHeader{
		{Key: "offsetstore-topic", Value: []byte(r.Topic)},
		{Key: "offsetstore-partition", Value: []byte(strconv.Itoa(int(r.Partition)))},
		{Key: "offsetstore-offset", Value: []byte(strconv.FormatInt(r.Offset, 10))},
		{Key: "offsetstore-error", Value: []byte(strings.ToValidUTF8(text[:min(len(text), 1024)], ""))},
	}
	var kept []kgo.RecordHeader
	for _, h := range r.Headers {
		if !slices.ContainsFunc(added, func(a kgo.RecordHeader) bool { return a.Key == h.Key }) {
			kept = append(kept, kgo.RecordHeader{Key: h.Key, Value: bytes.Clone(h.Value)})
		}
	}
	return append(kept, added...)
}

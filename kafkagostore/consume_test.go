package kafkagostore

import (
	"context"
	"reflect"
	"regexp"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

func TestRefusedSettingIsNamed(t *testing.T) {
	for name, client := range map[string]kafka.ReaderConfig{
		"Brokers": {}, "Topic": {Topic: "a"}, "GroupTopics": {GroupTopics: []string{"a"}}, "Partition": {Partition: 1},
		"GroupID": {GroupID: "g"}, "StartOffset": {StartOffset: kafka.LastOffset}, "CommitInterval": {CommitInterval: 1},
		"IsolationLevel": {IsolationLevel: 2}, "MinBytes": {MinBytes: 2, MaxBytes: 1}, "MaxBytes": {MaxBytes: -1},
		"MaxWait": {MaxWait: 1}, "ReadBatchTimeout": {ReadBatchTimeout: -1}, "ReadBackoffMax": {ReadBackoffMax: 1},
		"SessionTimeout": {SessionTimeout: -1},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "Brokers" {
				client.Brokers = []string{"no address"}
			}
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			err := Consume(ctx, offsetstore.NewMemoryStore(), Config{Topics: []string{"a"}, Client: client},
				func(context.Context, kafka.Message) error { return nil })
			assert.ErrorIs(t, err, offsetstore.ErrInvalid)
			assert.ErrorContains(t, err, name)
		})
	}
}

func TestEverySettingReachesTheEngine(t *testing.T) {
	var failed kafka.Message
	cfg := Config{
		Topics: []string{"orders"}, Group: "g", SingleMember: true, Mirror: "m", Workers: 2, Checkpoint: checkpoint.Config{Interval: 1},
		TopicPattern: regexp.MustCompile("x"), BatchSize: 3, BatchWait: 4, StopAtEnd: true, DrainTimeout: 5,
		BatchBytes: 6, StableBatches: true, MixedBatches: true, Control: &Control{}, Key: func(m kafka.Message) []byte { return m.Value },
		Retry:     func(int, error) (time.Duration, bool) { return 0, false },
		OnFailure: func(_ context.Context, m kafka.Message, err error) error { failed = m; return err },
	}
	translated := cfg.translate([]kgo.Opt{})
	for field, value := range reflect.ValueOf(translated).Fields() {
		assert.False(t, value.IsZero(), field.Name)
	}
	assert.Equal(t, []byte("v"), translated.Key(&kgo.Record{Value: []byte("v")}))
	assert.Equal(t, errPoison, translated.OnFailure(t.Context(), &kgo.Record{Offset: 7}, errPoison))
	assert.EqualValues(t, 7, failed.Offset)
	assert.Nil(t, Config{}.translate(nil).OnFailure, "or else every failed batch would be split")
	assert.ErrorIs(t, ConsumeBatch(t.Context(), offsetstore.NewMemoryStore(), cfg, nil), offsetstore.ErrInvalid)
}

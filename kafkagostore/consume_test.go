package kafkagostore

import (
	"context"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"

	"github.com/offsetstore/offsetstore"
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

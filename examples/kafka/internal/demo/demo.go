// Package demo gives the examples a topic with records in it.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Topic is a topic that exists until Close.
type Topic struct {
	Name    string
	Brokers []string

	orders int
	client *kgo.Client
	broker *kfake.Cluster
}

// NewTopic creates a topic of two partitions and produces order-1 to order-n. With
// no brokers it starts one in this process.
func NewTopic(ctx context.Context, brokers string, n int) (*Topic, error) {
	return newTopic(ctx, brokers, n, nil)
}

// NewCompactedTopic is NewTopic for one that is empty, and keeps each key's latest record.
func NewCompactedTopic(ctx context.Context, brokers string) (*Topic, error) {
	return newTopic(ctx, brokers, 0, map[string]*string{"cleanup.policy": new("compact")})
}

func newTopic(ctx context.Context, brokers string, n int, settings map[string]*string) (_ *Topic, err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	t := &Topic{Brokers: strings.Split(brokers, ",")}
	defer func() {
		if err != nil {
			err = errors.Join(err, t.Close())
		}
	}()
	if brokers == "" {
		if t.broker, err = kfake.NewCluster(kfake.NumBrokers(1)); err != nil {
			return nil, err
		}
		t.Brokers = t.broker.ListenAddrs()
	}
	if t.client, err = kgo.NewClient(kgo.SeedBrokers(t.Brokers...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)); err != nil {
		return nil, err
	}
	name := "offsetstore-demo-" + strings.ToLower(rand.Text()[:6])
	if _, err := kadm.NewClient(t.client).CreateTopic(ctx, 2, -1, settings, name); err != nil {
		return nil, fmt.Errorf("create topic %s on %v: %w", name, t.Brokers, err)
	}
	t.Name = name
	if err := t.produce(ctx, n); err != nil {
		return nil, err
	}
	return t, nil
}

// produce adds the next n orders.
func (t *Topic) produce(ctx context.Context, n int) error {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Partition: int32(t.orders % 2), Value: fmt.Append(nil, "order-", t.orders+1)}
		t.orders++
	}
	return t.Produce(ctx, records...)
}

// Produce adds records, each to the partition that it names.
func (t *Topic) Produce(ctx context.Context, records ...*kgo.Record) error {
	for _, r := range records {
		r.Topic = t.Name
	}
	if err := t.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("produce to %s: %w", t.Name, err)
	}
	return nil
}

// Close deletes the topic, and stops the broker if it is ours.
func (t *Topic) Close() (err error) {
	if t.Name != "" {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_, err = kadm.NewClient(t.client).DeleteTopic(ctx, t.Name)
	}
	if t.client != nil {
		t.client.Close()
	}
	if t.broker != nil {
		t.broker.Close()
	}
	return err
}

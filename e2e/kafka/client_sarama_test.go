package kafka

import (
	"context"
	"database/sql"
	"sync"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
	"go.uber.org/goleak"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/saramastore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// metricsTicker is one goroutine that sarama's metrics start for the whole process.
var metricsTicker = goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick")

func init() {
	clients = append(clients, client{
		name: "sarama", consume: saramaConsume, consumeBatch: saramaConsumeBatch, consumeTx: saramaConsumeTx, poll: saramaPoll,
		batchID: saramastore.BatchID, groupOffsets: saramastore.GroupOffsets,
		refusedLogin: sarama.ErrSASLAuthenticationFailed,
		lacks:        map[string]string{newProtocol: "it has no setting for that"},
	})
}

func tuneSarama(tune func(*sarama.Config)) func(*config) {
	return func(cfg *config) { cfg.sarama = tune }
}

// scramClient is what sarama asks its users to write.
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (c *scramClient) Begin(user, password, authzID string) error {
	client, err := c.hash.NewClient(user, password, authzID)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

func saramaConfig(cfg config) saramastore.Config {
	conf := sarama.NewConfig()
	conf.Consumer.MaxWaitTime = fetchWait
	group := &conf.Consumer.Group
	if cfg.Cooperative {
		group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyCooperativeSticky()}
	}
	if cfg.SessionTimeout > 0 {
		group.Session.Timeout, group.Heartbeat.Interval = cfg.SessionTimeout, cfg.SessionTimeout/10
	}
	group.InstanceId = cfg.InstanceID
	conf.Net.TLS.Enable, conf.Net.TLS.Config = cfg.TLS != nil, cfg.TLS
	if l, sasl := cfg.Login, &conf.Net.SASL; l.mechanism != "" {
		hashes := map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}
		sasl.Enable, sasl.Mechanism, sasl.User, sasl.Password = true, sarama.SASLMechanism(l.mechanism), l.user, l.password
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: hashes[l.mechanism]} }
	}
	if cfg.sarama != nil {
		cfg.sarama(conf)
	}
	return saramastore.Config{
		Brokers: cfg.seeds(), Topics: cfg.Topics, ReadUncommitted: cfg.ReadUncommitted, Client: conf, Workers: cfg.Workers, Checkpoint: cfg.Checkpoint,
		Group: cfg.Group, SingleMember: cfg.SingleMember, Mirror: cfg.Mirror,
		TopicPattern: cfg.TopicPattern, BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, StableBatches: cfg.StableBatches, StopAtEnd: cfg.StopAtEnd, DrainTimeout: cfg.DrainTimeout,
		MixedBatches: cfg.MixedBatches, Control: cfg.Control, Retry: cfg.Retry, OnFailure: onFailureOf(cfg, saramaRecord),
	}
}

func saramaRecord(m *sarama.ConsumerMessage) record {
	return record{m.Topic, m.Partition, m.Offset, m.Key, m.Value}
}

func saramaConsume(ctx context.Context, store offsetstore.Store, cfg config, handle handler) error {
	if handle == nil {
		return saramastore.Consume(ctx, store, saramaConfig(cfg), nil)
	}
	return saramastore.Consume(ctx, store, saramaConfig(cfg), func(ctx context.Context, m *sarama.ConsumerMessage) error {
		return handle(ctx, saramaRecord(m))
	})
}

func saramaConsumeBatch(ctx context.Context, store offsetstore.Store, cfg config, handle batchHandler) error {
	if handle == nil {
		return saramastore.ConsumeBatch(ctx, store, saramaConfig(cfg), nil)
	}
	return saramastore.ConsumeBatch(ctx, store, saramaConfig(cfg), func(ctx context.Context, batch []*sarama.ConsumerMessage) error {
		return handle(ctx, recordsOf(batch, saramaRecord))
	})
}

func saramaConsumeTx(ctx context.Context, store *sqlstore.Store, cfg config, handle txHandler) error {
	if handle == nil {
		return saramastore.ConsumeTx(ctx, store, saramaConfig(cfg), nil)
	}
	return saramastore.ConsumeTx(ctx, store, saramaConfig(cfg), func(ctx context.Context, tx *sql.Tx, batch []*sarama.ConsumerMessage) error {
		return handle(ctx, tx, recordsOf(batch, saramaRecord))
	})
}

// saramaPoll has a goroutine for each partition, which take turns at the handler.
// It stops without waiting for sarama's last, idle fetch.
func saramaPoll(ctx context.Context, cfg config, handle handler) error {
	consumer, err := sarama.NewConsumer([]string{cfg.Broker}, saramaConfig(cfg).Client)
	if err != nil {
		return err
	}
	defer consumer.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var sources []sarama.PartitionConsumer
	for _, topic := range cfg.Topics {
		partitions, err := consumer.Partitions(topic)
		if err != nil {
			return err
		}
		for _, partition := range partitions {
			source, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
			if err != nil {
				return err
			}
			defer source.AsyncClose()
			sources = append(sources, source)
		}
	}
	var turn sync.Mutex
	var failure error
	for _, source := range sources {
		go func() {
			for m := range source.Messages() {
				turn.Lock()
				if ctx.Err() == nil {
					if failure = handle(ctx, saramaRecord(m)); failure != nil {
						cancel()
					}
				}
				turn.Unlock()
			}
		}()
	}
	<-ctx.Done()
	turn.Lock()
	defer turn.Unlock()
	return failure
}

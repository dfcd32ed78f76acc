package kafka

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/kafkagostore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func init() {
	clients = append(clients, client{
		name: "kafka-go", consume: kafkagoConsume, consumeBatch: kafkagoConsumeBatch, consumeTx: kafkagoConsumeTx, poll: kafkagoPoll,
		batchID: kafkagostore.BatchID, groupOffsets: kafkagostore.GroupOffsets,
		refusedLogin: kafkago.SASLAuthenticationFailed,
		lacks: map[string]string{
			cooperative: "its groups rebalance only eagerly", newProtocol: "it has no setting for that", staticMembers: "it has no setting for that",
		},
	})
}

func kafkagoConfig(cfg config) kafkagostore.Config {
	reader := kafkago.ReaderConfig{
		Brokers: cfg.seeds(), MaxWait: fetchWait, PartitionWatchInterval: fetchWait,
		SessionTimeout: cfg.SessionTimeout, HeartbeatInterval: cfg.SessionTimeout / 10,
	}
	reader.Dialer = &kafkago.Dialer{TLS: cfg.TLS}
	switch l := cfg.Login; l.mechanism {
	case "PLAIN":
		reader.Dialer.SASLMechanism = plain.Mechanism{Username: l.user, Password: l.password}
	case "SCRAM-SHA-256":
		reader.Dialer.SASLMechanism, _ = scram.Mechanism(scram.SHA256, l.user, l.password) // fails only on odd characters
	case "SCRAM-SHA-512":
		reader.Dialer.SASLMechanism, _ = scram.Mechanism(scram.SHA512, l.user, l.password)
	}
	if cfg.kafkago != nil {
		cfg.kafkago(&reader)
	}
	return kafkagostore.Config{
		Client: reader, Topics: cfg.Topics, ReadUncommitted: cfg.ReadUncommitted, Group: cfg.Group, SingleMember: cfg.SingleMember, Mirror: cfg.Mirror,
		Workers: cfg.Workers, Checkpoint: cfg.Checkpoint,
		TopicPattern: cfg.TopicPattern, BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, StableBatches: cfg.StableBatches, StopAtEnd: cfg.StopAtEnd, DrainTimeout: cfg.DrainTimeout,
		MixedBatches: cfg.MixedBatches, Control: cfg.Control, Retry: cfg.Retry, OnFailure: onFailureOf(cfg, kafkagoRecord),
	}
}

func kafkagoRecord(m kafkago.Message) record {
	return record{m.Topic, int32(m.Partition), m.Offset, m.Key, m.Value}
}

func kafkagoConsume(ctx context.Context, store offsetstore.Store, cfg config, handle handler) error {
	if handle == nil {
		return kafkagostore.Consume(ctx, store, kafkagoConfig(cfg), nil)
	}
	return kafkagostore.Consume(ctx, store, kafkagoConfig(cfg), func(ctx context.Context, m kafkago.Message) error {
		return handle(ctx, kafkagoRecord(m))
	})
}

func kafkagoConsumeBatch(ctx context.Context, store offsetstore.Store, cfg config, handle batchHandler) error {
	if handle == nil {
		return kafkagostore.ConsumeBatch(ctx, store, kafkagoConfig(cfg), nil)
	}
	return kafkagostore.ConsumeBatch(ctx, store, kafkagoConfig(cfg), func(ctx context.Context, batch []kafkago.Message) error {
		return handle(ctx, recordsOf(batch, kafkagoRecord))
	})
}

func kafkagoConsumeTx(ctx context.Context, store *sqlstore.Store, cfg config, handle txHandler) error {
	if handle == nil {
		return kafkagostore.ConsumeTx(ctx, store, kafkagoConfig(cfg), nil)
	}
	return kafkagostore.ConsumeTx(ctx, store, kafkagoConfig(cfg), func(ctx context.Context, tx *sql.Tx, batch []kafkago.Message) error {
		return handle(ctx, tx, recordsOf(batch, kafkagoRecord))
	})
}

// kafkagoPoll has a Reader for each partition, which take turns at the handler.
func kafkagoPoll(ctx context.Context, cfg config, handle handler) error {
	partitions, err := kafkago.LookupPartitions(ctx, "tcp", cfg.Broker, cfg.Topics[0])
	if err != nil {
		return err
	}
	var turn sync.Mutex
	var readers sync.WaitGroup
	errs := make([]error, len(partitions))
	for i, p := range partitions {
		readers.Go(func() {
			own := kafkagoConfig(cfg).Client
			own.Topic, own.Partition = p.Topic, p.ID
			own.MaxWait = fetchWait / 25 // Close waits for an idle fetch, which is no part of reading
			reader := kafkago.NewReader(own)
			defer reader.Close()
			for errs[i] == nil {
				m, err := reader.FetchMessage(ctx)
				if ctx.Err() != nil {
					return
				}
				if errs[i] = err; err == nil {
					turn.Lock()
					errs[i] = handle(ctx, kafkagoRecord(m))
					turn.Unlock()
				}
			}
		})
	}
	readers.Wait()
	return errors.Join(errs...)
}

// kafkagoTake returns the first n messages, or why there are fewer.
func kafkagoTake(t *testing.T, cfg kafkagostore.Config, n int) (messages []kafkago.Message, _ error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	err := kafkagostore.Consume(ctx, offsetstore.NewMemoryStore(), cfg, func(_ context.Context, m kafkago.Message) error {
		if messages = append(messages, m); len(messages) == n {
			cancel()
		}
		return nil
	})
	return messages, err
}

func TestKafkaGoMessagesEqualThoseOfItsOwnReader(t *testing.T) {
	t.Parallel()
	const topic = "orders"
	broker := kafkatest.Start(t)
	broker.Create(topic, 1)
	total := 0
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		producer, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr), kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codec))
		require.NoError(t, err)
		records := []*kgo.Record{
			{Key: []byte("key"), Value: make([]byte, 5000), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "b"}}},
			{Key: []byte("tombstone")},
			{Value: []byte("no key")},
		}
		require.NoError(t, producer.ProduceSync(t.Context(), records...).FirstErr())
		producer.Close()
		total += len(records)
	}
	cfg := kafkagoConfig(config{Broker: broker.Addr, Topics: []string{topic}})
	got, err := kafkagoTake(t, cfg, total)
	require.NoError(t, err)
	require.Len(t, got, total)

	cfg.Client.Topic = topic
	reader := kafkago.NewReader(cfg.Client)
	defer reader.Close()
	for _, m := range got {
		want, err := reader.FetchMessage(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, m)
	}
}

func TestKafkaGoUsesTheDialersTLSAndSASL(t *testing.T) {
	t.Parallel()
	const topic = "orders"
	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	trust := &tls.Config{RootCAs: web.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(6, topic),
		kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "right"))
	require.NoError(t, err)
	defer cluster.Close()

	login := plain.Mechanism{Username: "user", Password: "right"}
	transport := &kafkago.Transport{TLS: trust, SASL: login}
	defer transport.CloseIdleConnections()
	writer := &kafkago.Writer{Addr: kafkago.TCP(cluster.ListenAddrs()...), Topic: topic, Transport: transport, BatchSize: 1, RequiredAcks: kafkago.RequireAll}
	require.NoError(t, writer.WriteMessages(t.Context(), make([]kafkago.Message, 12)...))
	require.NoError(t, writer.Close())

	cfg := kafkagoConfig(config{Broker: cluster.ListenAddrs()[0], Topics: []string{topic}, SingleMember: true, Group: "group"})
	cfg.Client.Dialer = &kafkago.Dialer{TLS: trust, SASLMechanism: login}
	got, err := kafkagoTake(t, cfg, 12)
	require.NoError(t, err)
	assert.Len(t, got, 12)

	login.Password = "wrong"
	cfg.Client.Dialer = &kafkago.Dialer{TLS: trust, SASLMechanism: login}
	_, err = kafkagoTake(t, cfg, 12)
	assert.ErrorIs(t, err, kafkago.SASLAuthenticationFailed)
}

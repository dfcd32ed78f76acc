package kafka

import (
	"context"
	"crypto/tls"
	"database/sql"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// record and config are what all clients have in common.
type record struct {
	Topic      string
	Partition  int32
	Offset     int64
	Key, Value []byte
}

type config struct {
	Broker          string
	Topics          []string
	Workers         int
	ReadUncommitted bool
	Checkpoint      checkpoint.Config

	Group          string
	SingleMember   bool
	Mirror         string
	SessionTimeout time.Duration // 0 means the client's default; heartbeats come at a fraction of it
	Cooperative    bool          // otherwise rebalances are eager
	NewProtocol    bool          // the broker assigns the partitions (KIP-848)
	InstanceID     string

	TopicPattern  *regexp.Regexp
	BatchSize     int
	BatchWait     time.Duration
	StableBatches bool
	MixedBatches  bool
	Control       *franzstore.Control
	Retry         func(try int, err error) (wait time.Duration, again bool)
	OnFailure     failureHandler
	StopAtEnd     bool
	DrainTimeout  time.Duration

	TLS   *tls.Config
	Login login

	// These change what the rest has made of one client's own settings.
	franz   []kgo.Opt
	sarama  func(*sarama.Config)
	kafkago func(*kafkago.ReaderConfig)
}

func (cfg config) seeds() []string { return strings.Split(cfg.Broker, ",") }

type login struct{ mechanism, user, password string }

type handler func(context.Context, record) error

type batchHandler func(context.Context, []record) error

type failureHandler func(context.Context, record, error) error

type txHandler = func(context.Context, *sql.Tx, []record) error

type client struct {
	name string
	// consume calls the adapter's Consume, with a nil handler if handle is nil.
	consume func(ctx context.Context, store offsetstore.Store, cfg config, handle handler) error
	// consumeBatch calls the adapter's ConsumeBatch, likewise.
	consumeBatch func(ctx context.Context, store offsetstore.Store, cfg config, handle batchHandler) error
	// consumeTx calls the adapter's ConsumeTx, likewise.
	consumeTx func(ctx context.Context, store *sqlstore.Store, cfg config, handle txHandler) error
	// poll is the client's own loop, which saves nothing. It reads from the
	// start until ctx ends.
	poll func(ctx context.Context, cfg config, handle handler) error
	// batchID and groupOffsets are the adapter's BatchID and GroupOffsets.
	batchID      func(context.Context) string
	groupOffsets func() offsetstore.Store
	// refusedLogin is the client's own error for a wrong password.
	refusedLogin error
	// lacks gives the reason for each capability that the client does not have.
	lacks map[string]string
}

// The capabilities that a client may lack.
const (
	cooperative   = "cooperative"
	newProtocol   = "the new group protocol"
	staticMembers = "static members"
)

// need skips the test if its client lacks a capability.
func (s *scene) need(capability string) {
	s.Helper()
	if reason, lacking := s.client.lacks[capability]; lacking {
		s.Skipf("%s lacks %q: %s", s.client.name, capability, reason)
	}
}

// clients is extended by the other clients' files.
var clients = []client{
	{
		name: "franz-go", consume: franzConsume, consumeBatch: franzConsumeBatch, consumeTx: franzConsumeTx, poll: franzPoll,
		batchID: franzstore.BatchID, groupOffsets: franzstore.GroupOffsets,
		refusedLogin: kerr.SaslAuthenticationFailed,
	},
}

func clientNamed(name string) client {
	return clients[slices.IndexFunc(clients, func(c client) bool { return c.name == name })]
}

// message is a client's own type for a record.
type message interface {
	*kgo.Record | *sarama.ConsumerMessage | kafkago.Message
}

func recordsOf[M message](batch []M, convert func(M) record) []record {
	records := make([]record, len(batch))
	for i, m := range batch {
		records[i] = convert(m)
	}
	return records
}

func onFailureOf[M message](cfg config, convert func(M) record) func(context.Context, M, error) error {
	if cfg.OnFailure == nil {
		return nil
	}
	return func(ctx context.Context, m M, err error) error { return cfg.OnFailure(ctx, convert(m), err) }
}

// fetchWait is short so that a change never waits long behind an idle fetch.
const fetchWait = 250 * time.Millisecond

func franzOptions(cfg config) []kgo.Opt {
	opts := []kgo.Opt{kgo.SeedBrokers(cfg.seeds()...), kgo.FetchMaxWait(fetchWait)}
	if cfg.ReadUncommitted {
		opts = append(opts, kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	}
	if cfg.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(cfg.TLS))
	}
	switch l := cfg.Login; l.mechanism {
	case "PLAIN":
		opts = append(opts, kgo.SASL(plain.Auth{User: l.user, Pass: l.password}.AsMechanism()))
	case "SCRAM-SHA-256":
		opts = append(opts, kgo.SASL(scram.Auth{User: l.user, Pass: l.password}.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		opts = append(opts, kgo.SASL(scram.Auth{User: l.user, Pass: l.password}.AsSha512Mechanism()))
	}
	opts = append(opts, cfg.franz...)
	return opts
}

func franzRecord(r *kgo.Record) record {
	return record{r.Topic, r.Partition, r.Offset, r.Key, r.Value}
}

func franzConfig(cfg config) franzstore.Config {
	balancer := kgo.RangeBalancer() // the one that every client has
	if cfg.Cooperative {
		balancer = kgo.CooperativeStickyBalancer()
	}
	opts := append(franzOptions(cfg), kgo.Balancers(balancer))
	if cfg.SessionTimeout > 0 {
		opts = append(opts, kgo.SessionTimeout(cfg.SessionTimeout), kgo.HeartbeatInterval(cfg.SessionTimeout/10))
	}
	if cfg.NewProtocol {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	if cfg.InstanceID != "" {
		opts = append(opts, kgo.InstanceID(cfg.InstanceID))
	}
	return franzstore.Config{
		Topics: cfg.Topics, Client: opts, Workers: cfg.Workers, Checkpoint: cfg.Checkpoint,
		Group: cfg.Group, SingleMember: cfg.SingleMember, Mirror: cfg.Mirror,
		TopicPattern: cfg.TopicPattern, BatchSize: cfg.BatchSize, BatchWait: cfg.BatchWait, StableBatches: cfg.StableBatches, StopAtEnd: cfg.StopAtEnd, DrainTimeout: cfg.DrainTimeout,
		MixedBatches: cfg.MixedBatches, Control: cfg.Control, Retry: cfg.Retry, OnFailure: onFailureOf(cfg, franzRecord),
	}
}

func franzConsumeBatch(ctx context.Context, store offsetstore.Store, cfg config, handle batchHandler) error {
	if handle == nil {
		return franzstore.ConsumeBatch(ctx, store, franzConfig(cfg), nil)
	}
	return franzstore.ConsumeBatch(ctx, store, franzConfig(cfg), func(ctx context.Context, batch []*kgo.Record) error {
		return handle(ctx, recordsOf(batch, franzRecord))
	})
}

func franzConsumeTx(ctx context.Context, store *sqlstore.Store, cfg config, handle txHandler) error {
	if handle == nil {
		return franzstore.ConsumeTx(ctx, store, franzConfig(cfg), nil)
	}
	return franzstore.ConsumeTx(ctx, store, franzConfig(cfg), func(ctx context.Context, tx *sql.Tx, batch []*kgo.Record) error {
		return handle(ctx, tx, recordsOf(batch, franzRecord))
	})
}

func franzConsume(ctx context.Context, store offsetstore.Store, cfg config, handle handler) error {
	own := franzConfig(cfg)
	if handle == nil {
		return franzstore.Consume(ctx, store, own, nil)
	}
	return franzstore.Consume(ctx, store, own, func(ctx context.Context, r *kgo.Record) error {
		return handle(ctx, franzRecord(r))
	})
}

func franzPoll(ctx context.Context, cfg config, handle handler) error {
	cl, err := kgo.NewClient(append(franzOptions(cfg), kgo.ConsumeTopics(cfg.Topics...))...)
	if err != nil {
		return err
	}
	defer cl.Close()
	for {
		fetches := cl.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for records := fetches.RecordIter(); !records.Done(); {
			if err := handle(ctx, franzRecord(records.Next())); err != nil {
				return err
			}
		}
	}
}

// Package kafka is the engine's source.Source, on franz-go.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// defaultFetchWait is that of Kafka's own consumer. A partition that is added or
// resumed waits as long for the fetch in flight.
const defaultFetchWait = 500 * time.Millisecond

const defaultFetchBytes = 8 << 20

// defaults come before the caller's options, which may replace them.
var defaults = []kgo.Opt{
	kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	kgo.FetchMaxWait(defaultFetchWait),
	kgo.FetchMaxBytes(defaultFetchBytes),
	// A partition is fetched only after a metadata update.
	kgo.MetadataMinAge(100 * time.Millisecond),
}

// Source implements source.Source.
type Source struct {
	*Cluster
	fetcher
	coordinator

	*meter
	logins *loginWatch
}

// NewSource makes the client, which connects when it is first used.
func NewSource(opts []kgo.Opt) (*Source, error) {
	logins := &loginWatch{}
	logins.refused, logins.refuse = context.WithCancel(context.Background())
	fetches := &meter{brokers: map[int32]bool{}}
	dialer := &breaker{given: opts}
	opts = slices.Concat(opts, dialer.options())
	client, err := kgo.NewClient(slices.Concat(defaults, opts, []kgo.Opt{
		// The client must not move by itself, and transaction markers move the position.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.KeepControlRecords(),
		// It must outlast the caller's context, for the last commit.
		kgo.WithContext(context.Background()),
		kgo.WithHooks(logins, fetches),
	})...)
	if err == nil {
		if err = errors.Join(checkOptions(client), dialer.err); err != nil {
			client.Close()
		}
	}
	if err != nil && strings.Contains(err.Error(), "group was not specified") {
		err = errors.New("leave out the options for commits and rebalance callbacks; Consume does both itself")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: Client: %w", offsetstore.ErrInvalid, err)
	}
	s := &Source{Cluster: NewCluster(client), meter: fetches, logins: logins}
	s.fetcher = fetcher{client: client, cluster: s.Cluster, topics: map[string]*fetchedTopic{}, unread: map[source.Key]kgo.EpochOffset{}}
	s.opts, s.coordinator.cluster = opts, s.Cluster
	return s, nil
}

func checkOptions(client *kgo.Client) error {
	group, _ := client.OptValue(kgo.ConsumerGroup).(string)
	shareGroup, _ := client.OptValue(kgo.ShareGroup).(string)
	regex, _ := client.OptValue(kgo.ConsumeRegex).(bool)
	switch {
	case group != "" || shareGroup != "":
		return errors.New("name the group in Group; kgo.ConsumerGroup and kgo.ShareGroup would keep the positions in Kafka")
	case regex || len(client.GetConsumeTopics()) > 0:
		return errors.New("name the topics in Topics, not with kgo.ConsumeTopics, ConsumePartitions or ConsumeRegex")
	}
	return nil
}

// WithoutEffect names the options for a start and for markers, which a Source overrides. Only a
// client can tell them. That one has the consumer's options alone, so it calls no hook.
func WithoutEffect(opts []kgo.Opt) (names []string) {
	unset := kgo.NewOffset().At(math.MaxInt64)
	forConsumer := []kgo.Opt{kgo.ConsumeStartOffset(unset), kgo.ConsumeResetOffset(unset), kgo.DisableClientMetrics(), NoDialer}
	for _, opt := range opts {
		if _, ok := opt.(kgo.ConsumerOpt); ok {
			forConsumer = append(forConsumer, opt)
		}
	}
	probe, err := kgo.NewClient(forConsumer...)
	if err != nil {
		return nil // the real client says what is wrong
	}
	defer probe.Close()
	if probe.OptValue(kgo.ConsumeResetOffset) != unset {
		names = append(names, "kgo.ConsumeResetOffset")
	}
	if probe.OptValue(kgo.ConsumeStartOffset) != unset {
		names = append(names, "kgo.ConsumeStartOffset")
	}
	if probe.OptValue(kgo.KeepControlRecords) == true {
		names = append(names, "kgo.KeepControlRecords")
	}
	return names
}

// NoDialer is for a client that is only made to read options back.
var NoDialer = kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported })

// Topics is the engine's first question, and so the one that meets a bad login.
func (s *Source) Topics(ctx context.Context, names []string) (topics map[string]source.Topic, err error) {
	err = s.logins.during(ctx, func(ctx context.Context) error { topics, err = s.Cluster.Topics(ctx, names); return err })
	return topics, err
}

// TopicNames comes before Topics if there is a pattern.
func (s *Source) TopicNames(ctx context.Context) (names []string, err error) {
	err = s.logins.during(ctx, func(ctx context.Context) error { names, err = s.Cluster.TopicNames(ctx); return err })
	return names, err
}

// during ends a question when the login is refused.
func (w *loginWatch) during(ctx context.Context, ask func(context.Context) error) error {
	ctx, refuse := context.WithCancel(ctx)
	defer refuse()
	defer context.AfterFunc(w.refused, refuse)()
	err := ask(ctx)
	if err != nil && w.refused.Err() != nil {
		return checkpoint.Permanent(fmt.Errorf("%w (the broker hangs up on the login)", kerr.SaslAuthenticationFailed))
	}
	return err
}

// loginWatch notices a broker that refuses a login by closing the connection. Once
// could be a broker that is stopping.
type loginWatch struct {
	worked  atomic.Bool // a login has, so hang-ups have other reasons
	hangUps atomic.Int32
	refused context.Context
	refuse  context.CancelFunc
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (w *loginWatch) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	switch kmsg.Key(key) {
	case kmsg.SASLAuthenticate:
		hungUp := errors.Is(e2e.ReadErr, io.EOF) || errors.Is(e2e.ReadErr, syscall.ECONNRESET)
		if hungUp && !w.worked.Load() && w.hangUps.Add(1) == 3 {
			w.refuse()
		}
	case kmsg.Metadata:
		if e2e.Err() == nil {
			w.worked.Store(true)
		}
	}
}

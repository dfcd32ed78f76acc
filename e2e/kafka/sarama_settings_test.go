package kafka

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/saramastore"
)

// settingsScene has a group of one, and two partitions of three records each.
func settingsScene(t *testing.T, client string) *scene {
	t.Parallel()
	s := newScene(t, clientNamed(client), kafkatest.Start(t))
	s.seed(2, 3)
	s.cfg.Group, s.cfg.SingleMember = s.group, true
	return s
}

// overhear returns a func that gives the requests of one kind that have arrived since.
func overhear[R kmsg.Request](s *scene) func() []R {
	var mu sync.Mutex
	var heard []R
	s.broker.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		if _, wanted := req.(R); wanted {
			clone := kmsg.RequestForKey(req.Key()) // the broker goes on to use its own
			clone.SetVersion(req.GetVersion())
			assert.NoError(s, clone.ReadFrom(req.AppendTo(nil)))
			mu.Lock()
			defer mu.Unlock()
			heard = append(heard, clone.(R))
		}
		return nil, nil, false
	})
	return func() []R {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(heard)
	}
}

// fetchLimits is what a fetch request allows its broker.
type fetchLimits struct {
	least, partition, whole, waitMillis int32
	isolation                           int8
}

func (s *scene) firstFetchLimits() fetchLimits {
	fetches := overhear[*kmsg.FetchRequest](s)
	r := s.start(nil)
	r.until("a fetch arrives", func() bool { return len(fetches()) > 0 })
	r.stop()
	f := fetches()[0]
	return fetchLimits{f.MinBytes, f.Topics[0].Partitions[0].PartitionMaxBytes, f.MaxBytes, f.MaxWaitMillis, f.IsolationLevel}
}

// offered returns a join's protocols, and the user data of the first.
func offered(t testing.TB, join *kmsg.JoinGroupRequest) (names []string, userData string) {
	for _, p := range join.Protocols {
		names = append(names, p.Name)
	}
	var meta kmsg.ConsumerMemberMetadata
	require.NoError(t, meta.ReadFrom(join.Protocols[0].Metadata))
	return names, string(meta.UserData)
}

func TestSaramaFetchSettingsReachTheBroker(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		set  fetchLimits
		want fetchLimits
	}{
		"defaults":         {fetchLimits{1, 1 << 20, 50 << 20, 500, 0}, fetchLimits{1, 1 << 20, firstFetch, 500, 1}},
		"all set":          {fetchLimits{7, 2000, 3000, 40, 1}, fetchLimits{7, 2000, 3000, 40, 1}},
		"large partitions": {fetchLimits{1, 20 << 20, 50 << 20, 500, 0}, fetchLimits{1, 20 << 20, 50 << 20, 500, 1}},
		"clamped":          {fetchLimits{1, 1<<31 - 1, 1<<31 - 1, 1, 0}, fetchLimits{1, 1 << 30, 1 << 30, 10, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			s := settingsScene(t, "sarama")
			s.cfg.sarama = func(conf *sarama.Config) {
				consumer := &conf.Consumer
				consumer.Fetch.Min, consumer.Fetch.Default, consumer.Fetch.MaxBytes = c.set.least, c.set.partition, c.set.whole
				consumer.MaxWaitTime, consumer.IsolationLevel = time.Duration(c.set.waitMillis)*time.Millisecond, sarama.IsolationLevel(c.set.isolation)
			}
			assert.Equal(t, c.want, s.firstFetchLimits())
		})
	}
}

func TestSaramaVersionLimitsTheRequests(t *testing.T) {
	t.Parallel()
	for name, negotiates := range map[string]bool{"with ApiVersionsRequest": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			s := settingsScene(t, "sarama")
			s.cfg.sarama = func(conf *sarama.Config) { conf.Version, conf.ApiVersionsRequest = sarama.V2_8_0_0, negotiates }
			greetings, lookups, joins := overhear[*kmsg.ApiVersionsRequest](s), overhear[*kmsg.MetadataRequest](s), overhear[*kmsg.JoinGroupRequest](s)
			r := s.start(nil)
			r.untilStored(3, 3)
			r.stop()
			assert.Equal(t, negotiates, len(greetings()) > 0)
			assert.EqualValues(t, 11, lookups()[0].Version)
			assert.EqualValues(t, 7, joins()[0].Version)
		})
	}
}

func TestSaramaLogsInWithoutApiVersionsRequest(t *testing.T) {
	s := settingsScene(t, "sarama")
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, s.topic), kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "secret"))
	require.NoError(t, err)
	defer cluster.Close()
	s.cfg.Broker, s.cfg.Login = cluster.ListenAddrs()[0], login{"PLAIN", "ann", "secret"}
	s.cfg.sarama = func(conf *sarama.Config) { conf.ApiVersionsRequest = false }
	fetches := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1})
	r := s.start(nil)
	r.until("a fetch arrives", func() bool { return fetches.Hits() > 0 })
	r.stop()
}

// detour dials one address whatever it is asked for.
type detour string

func (d detour) Dial(network, _ string) (net.Conn, error) { return net.Dial(network, string(d)) }

func TestSaramaMemberJoinsWithItsSettingsThroughItsProxy(t *testing.T) {
	s := settingsScene(t, "sarama")
	s.cfg.Broker = "127.0.0.1:0" // of no use without the proxy
	s.cfg.sarama = func(conf *sarama.Config) {
		conf.ClientID, conf.Net.Proxy.Enable, conf.Net.Proxy.Dialer = "till", true, detour(s.broker.Addr)
		group := &conf.Consumer.Group
		group.Session.Timeout, group.Rebalance.Timeout, group.Heartbeat.Interval = 41*time.Second, 42*time.Second, 20*time.Millisecond
		group.InstanceId, group.Member.UserData = "till-1", []byte("mine")
		group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyRoundRobin(), sarama.NewBalanceStrategyRange()}
	}
	joins := overhear[*kmsg.JoinGroupRequest](s)
	r := s.start(nil)
	r.untilStored(3, 3)
	assert.Equal(t, "till", s.broker.Group(s.group).Members[0].ClientID)
	r.stop()
	join := joins()[0]
	assert.EqualValues(t, 41_000, join.SessionTimeoutMillis)
	assert.EqualValues(t, 42_000, join.RebalanceTimeoutMillis)
	assert.Equal(t, new("till-1"), join.InstanceID)
	names, userData := offered(t, join)
	assert.Equal(t, []string{"roundrobin", "range"}, names)
	assert.Equal(t, "mine", userData)
}

func TestSaramaOwnStrategiesShareOutPartitions(t *testing.T) {
	t.Parallel()
	for _, strategy := range []sarama.BalanceStrategy{
		sarama.NewBalanceStrategyRoundRobin(), sarama.NewBalanceStrategySticky(), sarama.NewBalanceStrategyCooperativeSticky(),
	} {
		t.Run(strategy.Name(), func(t *testing.T) {
			s := settingsScene(t, "sarama")
			s.cfg.sarama = func(conf *sarama.Config) {
				conf.Consumer.Group.Heartbeat.Interval = 50 * time.Millisecond
				conf.Consumer.Group.Rebalance.Strategy = strategy // deprecated, but it wins over GroupStrategies
			}
			first := s.start(nil)
			first.untilStored(3, 3)
			second := s.start(nil)
			second.untilSettled(2, 2)
			assert.Equal(t, strategy.Name(), s.broker.Group(s.group).Protocol)
			first.stop()
			second.stop()
		})
	}
}

// pickyStrategy assigns only partition 1, and tells what it is given.
type pickyStrategy struct {
	subscription func() ([]byte, error)
	planned      chan string // a member's user data
	assigned     chan string // an assignment's
	generation   atomic.Int32
}

func (*pickyStrategy) Name() string { return "picky" }

func (p *pickyStrategy) SubscriptionUserData([]string) ([]byte, error) { return p.subscription() }

func (p *pickyStrategy) Plan(members map[string]sarama.ConsumerGroupMemberMetadata, topics map[string][]int32) (sarama.BalanceStrategyPlan, error) {
	plan := sarama.BalanceStrategyPlan{}
	for id, m := range members {
		p.planned <- string(m.UserData)
		plan.Add(id, m.Topics[0], topics[m.Topics[0]][1])
	}
	return plan, nil
}

func (p *pickyStrategy) AssignmentData(_ string, _ map[string][]int32, generation int32) ([]byte, error) {
	p.generation.Store(generation)
	return []byte("assigned"), nil
}

func (p *pickyStrategy) OnAssignment(assignment *sarama.ConsumerGroupMemberAssignment, generation int32) {
	if generation > 0 && generation == p.generation.Load() {
		p.assigned <- string(assignment.UserData)
	}
}

func TestSaramaCustomStrategyGetsItsUserData(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		err           error
		first, second string
	}{
		"from the strategy":                        {nil, "subscribed", "subscribed"},
		"from the Config, and then the assignment": {errors.New("none today"), "configured", "assigned"},
	} {
		t.Run(name, func(t *testing.T) {
			s := settingsScene(t, "sarama")
			picky := &pickyStrategy{planned: make(chan string, 100), assigned: make(chan string, 100)}
			picky.subscription = func() ([]byte, error) { return []byte("subscribed"), c.err }
			s.cfg.sarama = func(conf *sarama.Config) {
				group := &conf.Consumer.Group
				group.Heartbeat.Interval, group.Member.UserData = 50*time.Millisecond, []byte("configured")
				group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{picky}
			}
			r := s.start(nil)
			r.untilHandled(3)
			s.broker.Evict(s.group)
			r.until("it has rejoined", func() bool { return len(picky.assigned) >= 2 })
			r.stop()
			assert.Equal(t, []string{c.first, c.second, "assigned"}, []string{<-picky.planned, <-picky.planned, <-picky.assigned})
			assert.Empty(t, r.offsets(0))
		})
	}
}

// saramaTake returns the first n messages, or why there are fewer.
func (s *scene) saramaTake(cfg saramastore.Config, n int) (messages []*sarama.ConsumerMessage, _ error) {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	err := saramastore.Consume(ctx, s.store, cfg, func(_ context.Context, m *sarama.ConsumerMessage) error {
		if messages = append(messages, m); len(messages) == n {
			cancel()
		}
		return nil
	})
	return messages, err
}

func TestSaramaMessagesEqualThoseOfItsOwnConsumer(t *testing.T) {
	s := settingsScene(t, "sarama")
	s.broker.Produce(
		&kgo.Record{Topic: s.topic, Key: []byte("key"), Value: make([]byte, 5000), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {}}},
		&kgo.Record{Topic: s.topic, Key: []byte("tombstone"), Timestamp: time.UnixMilli(0)},
		&kgo.Record{Topic: s.topic, Value: []byte{}},
	)
	s.broker.Produce(&kgo.Record{Topic: s.topic, Value: []byte("no time"), Timestamp: time.UnixMilli(-1)})
	cfg := saramaConfig(s.cfg)
	cfg.Client.Consumer.Fetch.Default = 10 // no batch fits, and none may be skipped
	got, err := s.saramaTake(cfg, 10)
	require.NoError(t, err)
	require.Len(t, got, 10)

	consumer, err := sarama.NewConsumer(cfg.Brokers, saramaConfig(s.cfg).Client)
	require.NoError(t, err)
	defer consumer.Close()
	own, err := consumer.ConsumePartition(s.topic, 0, sarama.OffsetOldest)
	require.NoError(t, err)
	defer own.Close()
	for _, m := range got {
		if m.Partition == 0 {
			assert.Equal(t, <-own.Messages(), m)
		}
	}
}

type onConsume func(*sarama.ConsumerMessage)

func (f onConsume) OnConsume(m *sarama.ConsumerMessage) { f(m) }

func TestSaramaInterceptorsRunOnceInOrderOnTheHandlersMessage(t *testing.T) {
	s := settingsScene(t, "sarama")
	s.broker.Begin("till", kafkatest.Records(s.topic, 0, 1)...)(kgo.TryCommit) // its marker is no message
	s.broker.Fill(s.topic, 0, 1)
	var seen []*sarama.ConsumerMessage
	cfg := saramaConfig(s.cfg)
	cfg.Client.Consumer.Interceptors = []sarama.ConsumerInterceptor{
		onConsume(func(m *sarama.ConsumerMessage) { m.Topic += " first" }),
		onConsume(func(m *sarama.ConsumerMessage) { m.Topic += " second"; seen = append(seen, m) }),
	}
	got, err := s.saramaTake(cfg, 8)
	require.NoError(t, err)
	require.Len(t, got, 8)
	assert.Len(t, seen, 8)
	for _, m := range got {
		assert.Equal(t, s.topic+" first second", m.Topic)
		assert.True(t, slices.Contains(seen, m))
	}
	assert.EqualValues(t, 6, s.stored(0))
}

func TestSaramaInterceptorsPanicIsAnErrorAndPassesNoRecord(t *testing.T) {
	t.Parallel()
	for name, atMostOnce := range deliveries {
		t.Run(name, func(t *testing.T) {
			s := settingsScene(t, "sarama")
			s.cfg.Checkpoint.AtMostOnce = atMostOnce
			s.cfg.sarama = func(conf *sarama.Config) {
				conf.Consumer.Interceptors = []sarama.ConsumerInterceptor{onConsume(func(*sarama.ConsumerMessage) { panic("oops") })}
			}
			r := s.start(nil)
			assert.ErrorContains(t, r.wait(), "Interceptors panicked: oops")
			assert.Empty(t, r.handled())
			assert.LessOrEqual(t, max(s.stored(0), s.stored(1)), int64(0))
		})
	}
}

func TestSaramaRegistryGetsTheBrokerMetrics(t *testing.T) {
	s := settingsScene(t, "sarama")
	cfg := saramaConfig(s.cfg)
	_, err := s.saramaTake(cfg, 6)
	require.NoError(t, err)
	all := cfg.Client.MetricRegistry.GetAll()
	assert.Contains(t, all, "requests-in-flight")
	for _, name := range []string{
		"incoming-byte-rate", "outgoing-byte-rate", "request-rate", "request-size", "request-latency-in-ms", "response-rate", "response-size",
		"protocol-requests-rate-3", "consumer-fetch-rate", "consumer-fetch-response-size", "consumer-fetch-rate-for-topic-" + s.topic,
	} {
		require.Contains(t, all, name)
		assert.Positive(t, all[name]["count"], name)
	}
}

func TestSaramaErrorsAreFoundByItsOwnNames(t *testing.T) {
	t.Parallel()
	for want, key := range map[sarama.KError]kmsg.Key{
		sarama.ErrTopicAuthorizationFailed: kmsg.Fetch, sarama.ErrInvalidTopic: kmsg.Metadata, sarama.ErrInvalidSessionTimeout: kmsg.JoinGroup,
	} {
		t.Run(key.Name(), func(t *testing.T) {
			s := settingsScene(t, "sarama")
			s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.TypedErrorForCode(int16(want)), Count: -1})
			assert.ErrorIs(t, s.start(nil).wait(), want)
		})
	}
}

// firstFetch is the limit of a response until records have shown their size.
const firstFetch = 128 << 10

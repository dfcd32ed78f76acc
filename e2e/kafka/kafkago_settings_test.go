package kafka

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestKafkaGoFetchSettingsReachTheBroker(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		set  kafkago.ReaderConfig
		want fetchLimits
	}{
		"defaults":       {kafkago.ReaderConfig{}, fetchLimits{1, 1e6, firstFetch, 500, 1}},
		"all set":        {kafkago.ReaderConfig{MinBytes: 7, MaxBytes: 2000, MaxWait: 40 * time.Millisecond, IsolationLevel: kafkago.ReadCommitted}, fetchLimits{7, 2000, firstFetch, 40, 1}},
		"MinBytes alone": {kafkago.ReaderConfig{MinBytes: 7}, fetchLimits{7, 1e6, firstFetch, 10_000, 1}},
		"clamped":        {kafkago.ReaderConfig{MaxBytes: 1<<31 - 1, MaxWait: time.Millisecond}, fetchLimits{1, 1 << 30, 1 << 30, 10, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			s := settingsScene(t, "kafka-go")
			c.set.Brokers = []string{s.broker.Addr}
			s.cfg.kafkago = func(reader *kafkago.ReaderConfig) { *reader = c.set }
			assert.Equal(t, c.want, s.firstFetchLimits())
		})
	}
}

func TestKafkaGoMemberJoinsWithItsSettingsThroughItsDialFunc(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		set                kafkago.ReaderConfig
		id, wantID         string
		session, rebalance int32
		protocols          []string
	}{
		"defaults": {kafkago.ReaderConfig{}, "", kafkago.DefaultClientID, 30_000, 30_000, []string{"range", "roundrobin"}},
		"all set": {kafkago.ReaderConfig{
			SessionTimeout: 41 * time.Second, RebalanceTimeout: 42 * time.Second, GroupBalancers: []kafkago.GroupBalancer{kafkago.RoundRobinGroupBalancer{}},
		}, "till", "till", 41_000, 42_000, []string{"roundrobin"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := settingsScene(t, "kafka-go")
			c.set.Brokers = []string{"127.0.0.1:0"} // of no use without the DialFunc
			c.set.Dialer = &kafkago.Dialer{ClientID: c.id, DialFunc: func(_ context.Context, network, addr string) (net.Conn, error) {
				return detour(s.broker.Addr).Dial(network, addr)
			}}
			s.cfg.kafkago = func(reader *kafkago.ReaderConfig) { *reader = c.set }
			joins := overhear[*kmsg.JoinGroupRequest](s)
			r := s.start(nil)
			r.untilStored(3, 3)
			assert.Equal(t, c.wantID, s.broker.Group(s.group).Members[0].ClientID)
			r.stop()
			join := joins()[0]
			names, _ := offered(t, join)
			assert.Equal(t, c.protocols, names)
			assert.Equal(t, c.session, join.SessionTimeoutMillis)
			assert.Equal(t, c.rebalance, join.RebalanceTimeoutMillis)
		})
	}
}

// rackWitness is kafka-go's rack affinity, and tells what it is given. It has no user
// data for the first so many tries.
type rackWitness struct {
	kafkago.RackAffinityGroupBalancer
	failures   atomic.Int32
	members    []kafkago.GroupMember
	partitions []kafkago.Partition
}

func (w *rackWitness) UserData() ([]byte, error) {
	if w.failures.Add(-1) >= 0 {
		return nil, errors.New("the rack is not known yet")
	}
	return w.RackAffinityGroupBalancer.UserData()
}

func (w *rackWitness) AssignGroups(members []kafkago.GroupMember, partitions []kafkago.Partition) kafkago.GroupMemberAssignments {
	w.members, w.partitions = members, partitions
	return w.RackAffinityGroupBalancer.AssignGroups(members, partitions[1:])
}

func (s *scene) useRackWitness(failures int32, backoff time.Duration) *rackWitness {
	w := &rackWitness{RackAffinityGroupBalancer: kafkago.RackAffinityGroupBalancer{Rack: "north"}}
	w.failures.Store(failures)
	s.cfg.kafkago = func(reader *kafkago.ReaderConfig) {
		reader.GroupBalancers, reader.JoinGroupBackoff = []kafkago.GroupBalancer{w}, backoff
	}
	return w
}

func TestKafkaGoBalancerGetsUserDataAndRacks(t *testing.T) {
	s := settingsScene(t, "kafka-go")
	witness, joins := s.useRackWitness(2, time.Millisecond), overhear[*kmsg.JoinGroupRequest](s)
	r := s.start(nil)
	r.untilHandled(3)
	r.stop()
	assert.Empty(t, r.offsets(0))
	_, userData := offered(t, joins()[0])
	assert.Equal(t, "north", userData)
	require.Len(t, witness.members, 1)
	assert.Equal(t, "north", string(witness.members[0].UserData))

	want, err := kafkago.LookupPartitions(t.Context(), "tcp", s.broker.Addr, s.topic)
	require.NoError(t, err)
	require.NotEmpty(t, want[0].Leader.Rack)
	for i := range want {
		want[i].OfflineReplicas = nil // empty either way
	}
	assert.ElementsMatch(t, want, witness.partitions)
}

func TestKafkaGoBalancerWithoutUserDataCannotHoldUpTheStop(t *testing.T) {
	s := settingsScene(t, "kafka-go")
	s.useRackWitness(100, time.Hour)
	r := s.start(nil)
	r.untilLogged("the rack is not known yet")
	r.stop()
	assert.Empty(t, r.handled())
}

func TestKafkaGoJoinGroupBackoffDelaysTheJoinButNotTheWarningOrTheStop(t *testing.T) {
	s := settingsScene(t, "kafka-go")
	s.cfg.kafkago = func(reader *kafkago.ReaderConfig) {
		reader.JoinGroupBackoff, reader.ReadBackoffMin = time.Hour, time.Millisecond
	}
	s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupMaxSizeReached})
	joins, lookups := overhear[*kmsg.JoinGroupRequest](s), overhear[*kmsg.MetadataRequest](s)
	r := s.start(nil)
	r.untilLogged(kerr.GroupMaxSizeReached.Message)
	before := len(lookups())
	r.until("it has had time to rejoin", func() bool { return len(lookups()) > before+2 })
	r.stop()
	assert.Len(t, joins(), 1)
}

func TestKafkaGoErrorsAreFoundByItsOwnNames(t *testing.T) {
	t.Parallel()
	for want, key := range map[kafkago.Error]kmsg.Key{
		kafkago.TopicAuthorizationFailed: kmsg.Fetch, kafkago.InvalidTopic: kmsg.Metadata, kafkago.InvalidSessionTimeout: kmsg.JoinGroup,
	} {
		t.Run(key.Name(), func(t *testing.T) {
			s := settingsScene(t, "kafka-go")
			s.cfg.kafkago = func(reader *kafkago.ReaderConfig) { reader.JoinGroupBackoff = time.Hour } // a refusal does not wait for it
			s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: kerr.TypedErrorForCode(int16(want)), Count: -1})
			assert.ErrorIs(t, s.start(nil).wait(), want)
		})
	}
}

func TestKafkaGoErrorsGoToErrorLoggerOrElseToLogger(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ info, errors bool }{"both": {true, true}, "Logger": {true, false}, "ErrorLogger": {false, true}} {
		t.Run(name, func(t *testing.T) {
			s := settingsScene(t, "kafka-go")
			var log logBuffer
			logger := func(name string) kafkago.LoggerFunc {
				return func(format string, args ...any) { fmt.Fprintln(&log, name, fmt.Sprintf(format, args...)) }
			}
			s.cfg.kafkago = func(reader *kafkago.ReaderConfig) {
				reader.JoinGroupBackoff = time.Millisecond
				if c.info {
					reader.Logger = logger("Logger")
				}
				if c.errors {
					reader.ErrorLogger = logger("ErrorLogger")
				}
			}
			s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.GroupMaxSizeReached})
			r := s.start(nil)
			r.untilStored(3, 3)
			r.stop()
			to := "Logger"
			if c.errors {
				to = "ErrorLogger"
			}
			assert.Regexp(t, "(?m)^"+to+" .*"+kerr.GroupMaxSizeReached.Message, log.String())
			assert.Equal(t, c.info, strings.Contains(log.String(), "Logger joining group"))
		})
	}
}

// addressedLogin is PLAIN, and checks the address in the context of each step.
type addressedLogin struct {
	plain.Mechanism
	check func(context.Context)
}

func (l addressedLogin) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	l.check(ctx)
	_, first, err := l.Mechanism.Start(ctx)
	return l, first, err
}

func (l addressedLogin) Next(ctx context.Context, _ []byte) (bool, []byte, error) {
	l.check(ctx)
	return true, []byte("not to be sent"), nil
}

func TestKafkaGoLoginIsToldItsBroker(t *testing.T) {
	s := settingsScene(t, "kafka-go")
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, s.topic), kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "secret"))
	require.NoError(t, err)
	defer cluster.Close()
	s.cfg.Broker = cluster.ListenAddrs()[0]
	s.cfg.kafkago = func(reader *kafkago.ReaderConfig) {
		reader.Dialer.SASLMechanism = addressedLogin{plain.Mechanism{Username: "ann", Password: "secret"}, func(ctx context.Context) {
			broker := sasl.MetadataFromContext(ctx)
			assert.Equal(t, s.cfg.Broker, fmt.Sprint(broker.Host, ":", broker.Port))
		}}
	}
	fetches := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1})
	r := s.start(nil)
	r.until("a fetch arrives", func() bool { return fetches.Hits() > 0 })
	r.stop()
}

//go:build synctests

package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
	"github.com/offsetstore/offsetstore/franzstore"
)

// This file stages brokers that are old, throttle or refuse, one case at a time, on the fake clock.

// stage is a cluster with a topic of one partition, and the settings of its consumer.
type stage struct {
	*testing.T
	*kfake.Cluster
	store   offsetstore.Store
	cfg     franzstore.Config
	monitor checkpoint.Monitor
	handled atomic.Int64

	mu       sync.Mutex
	log      strings.Builder
	requests map[kmsg.Key]int // of the consumer
}

func onStage(t *testing.T, opts []kfake.Opt, test func(*stage)) {
	synctest.Test(t, func(t *testing.T) {
		network := &kfake.VirtualNetwork{}
		s := &stage{T: t, store: offsetstore.NewMemoryStore(), requests: map[kmsg.Key]int{}}
		s.Cluster = kfake.MustCluster(append([]kfake.Opt{kfake.ListenFn(network.Listen), kfake.Ports(9092), kfake.SeedTopics(1, firstTopic)}, opts...)...)
		defer time.Sleep(time.Minute)
		defer s.Close()
		s.cfg = franzstore.Config{
			Topics: []string{firstTopic}, Client: []kgo.Opt{kgo.SeedBrokers(s.ListenAddrs()...), kgo.Dialer(network.DialContext), kgo.DisableClientMetrics()},
			Checkpoint: checkpoint.Config{Monitor: &s.monitor, Logger: slog.New(slog.NewTextHandler(s, nil))},
		}
		test(s)
	})
}

func (s *stage) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (s *stage) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[kmsg.Key(key)]++
}

func (s *stage) producer(opts ...kgo.Opt) (produce func(topic string, n int, value []byte), closeIt func()) {
	client, err := kgo.NewClient(append(append(opts, s.cfg.Client...), kgo.ProducerLinger(0))...)
	require.NoError(s, err)
	return func(topic string, n int, value []byte) {
		records := make([]*kgo.Record, n)
		for i := range records {
			records[i] = &kgo.Record{Topic: topic, Value: value}
		}
		require.NoError(s, client.ProduceSync(s.Context(), records...).FirstErr())
	}, client.Close
}

func (s *stage) fill(n int) {
	produce, closeIt := s.producer()
	defer closeIt()
	produce(firstTopic, n, nil)
}

// consume runs the consumer beside a script, and returns its result.
func (s *stage) consume(handle func(), script func()) error {
	ctx, stop := context.WithCancel(s.Context())
	defer stop()
	done, cfg := make(chan error, 1), s.cfg
	cfg.Client = append([]kgo.Opt{kgo.WithHooks(s)}, cfg.Client...)
	go func() {
		done <- franzstore.Consume(ctx, s.store, cfg, func(context.Context, *kgo.Record) error {
			if s.handled.Add(1); handle != nil {
				handle()
			}
			return nil
		})
	}()
	script()
	stop()
	return <-done
}

func aMinute() { time.Sleep(time.Minute) }

func without(key kmsg.Key, above int16) []kfake.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(key.Int16(), above)
	return []kfake.Opt{kfake.MaxVersions(versions)}
}

func TestFetchesThatAreRefusedInSilenceAreUnhealthy(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.KafkaStorageError, kerr.NotLeaderForPartition, kerr.CorruptMessage, kerr.UnknownServerError} {
		onStage(t, nil, func(s *stage) {
			s.fill(3)
			fault := s.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: code, Count: -1})
			require.NoError(s, s.consume(nil, func() {
				time.Sleep(10 * time.Second)
				for range 20 {
					assert.ErrorIs(s, s.monitor.Healthy(5*time.Second), code)
					time.Sleep(time.Second)
				}
				fault.Remove()
				time.Sleep(10 * time.Second)
				assert.NoError(s, s.monitor.Healthy(0))
			}))
			assert.EqualValues(s, 3, s.handled.Load())
			assert.Contains(s, s.log.String(), code.Message)
		})
	}
}

func TestNoProbeUsesUpAQuota(t *testing.T) {
	onStage(t, nil, func(s *stage) {
		s.fill(3)
		var probes atomic.Int64
		s.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			s.KeepControl()
			if req.(*kmsg.FetchRequest).MaxWaitMillis == 0 {
				probes.Add(1)
			}
			throttled := req.ResponseKind().(*kmsg.FetchResponse)
			throttled.ThrottleMillis = 500
			return throttled, nil, true
		})
		require.NoError(s, s.consume(nil, func() {
			time.Sleep(45 * time.Second)
			assert.NoError(s, s.monitor.Healthy(10*time.Second))
		}))
		assert.Zero(s, probes.Load())
	})
}

func TestABrokerWithoutOffsetForLeaderEpochIsResumed(t *testing.T) {
	onStage(t, without(kmsg.OffsetForLeaderEpoch, -1), func(s *stage) {
		for range 3 {
			s.fill(10)
			require.NoError(s, s.consume(nil, func() { time.Sleep(5 * time.Second) }))
			s.ShufflePartitionLeaders()
		}
		assert.EqualValues(s, 30, s.handled.Load())
	})
}

func TestFetchesWithoutATopicIDCostNoMoreRequestsAndMissNoNewTopic(t *testing.T) {
	onStage(t, without(kmsg.Fetch, 12), func(s *stage) {
		s.cfg.Checkpoint.Monitor = nil
		produce, closeIt := s.producer()
		defer closeIt()
		err := s.consume(nil, func() {
			for range 2000 {
				produce(firstTopic, 1, nil)
				time.Sleep(5 * time.Millisecond)
			}
			time.Sleep(time.Second)
			s.mu.Lock()
			assert.Less(s, s.requests[kmsg.Metadata], 12*11, "in 11 s")
			s.mu.Unlock()
			require.NoError(s, s.DeleteTopic(firstTopic))
			require.NoError(s, s.CreateTopic(firstTopic, 1, nil))
			s.fill(3000)
			aMinute()
		})
		assert.ErrorIs(s, err, checkpoint.ErrTopicRecreated)
		assert.EqualValues(s, 2000, s.handled.Load())
	})
}

func TestARefusedLoginIsAnErrorOnceTwoBrokersAgree(t *testing.T) {
	for name, c := range map[string]struct {
		ports    []int
		refusing int32 // the brokers from this one on
		want     error
	}{
		"one of three": {[]int{9092, 9093, 9094}, 2, nil},
		"all":          {[]int{9092, 9093, 9094}, 0, kerr.SaslAuthenticationFailed},
		"the only one": {[]int{9092}, 0, kerr.SaslAuthenticationFailed},
	} {
		t.Run(name, func(t *testing.T) {
			onStage(t, []kfake.Opt{kfake.Ports(c.ports...), kfake.EnableSASL(), kfake.Superuser("PLAIN", "ann", "secret")}, func(s *stage) {
				require.NoError(s, s.MoveTopicPartition(firstTopic, 0, 0))
				s.cfg.Client = append(s.cfg.Client, kgo.SASL(plain.Auth{User: "ann", Pass: "secret"}.AsMechanism()))
				s.fill(3)
				s.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
					s.KeepControl()
					refusal := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
					refusal.ErrorCode = kerr.SaslAuthenticationFailed.Code
					return refusal, nil, s.CurrentNode() >= c.refusing
				})
				require.ErrorIs(s, s.consume(nil, aMinute), c.want)
				assert.Equal(s, c.want == nil, s.handled.Load() == 3)
			})
		})
	}
}

func TestAFencedPartitionResumesWhereTheGroupMayNotBeDescribed(t *testing.T) {
	onStage(t, nil, func(s *stage) {
		conn := &connection{shared: newStore(new(oracle.History)), dead: new(atomic.Bool)}
		s.store, s.cfg.Group = conn.as(plan{Fences: true}), "g"
		s.cfg.Client = append(s.cfg.Client, kgo.ServerSideBalancer())
		s.ControlKey(kmsg.ConsumerGroupDescribe.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			s.KeepControl()
			refusal := req.ResponseKind().(*kmsg.ConsumerGroupDescribeResponse)
			refusal.Groups = []kmsg.ConsumerGroupDescribeResponseGroup{{Group: "g", ErrorCode: kerr.TopicAuthorizationFailed.Code}}
			return refusal, nil, true
		})
		require.NoError(s, s.consume(nil, func() {
			aMinute()
			_, _, err := s.store.(offsetstore.Claimer).Claim(s.Context(), firstTopic, 0)
			require.NoError(s, err)
			s.fill(3)
			aMinute()
			assert.NoError(s, s.monitor.Healthy(0))
		}))
		assert.EqualValues(s, 6, s.handled.Load())
	})
}

func TestATopicThatMayNotBeReadIsNamed(t *testing.T) {
	allow := func(kind kmsg.ACLResourceType, name string, op kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: kind, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: op, Allow: true}
	}
	for name, opts := range map[string][]kgo.Opt{"no group": nil, "classic": nil, "KIP-848": {kgo.ServerSideBalancer()}} {
		t.Run(name, func(t *testing.T) {
			onStage(t, []kfake.Opt{kfake.SeedTopics(1, secondTopic), kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "ann", "secret",
				allow(kmsg.ACLResourceTypeTopic, firstTopic, kmsg.ACLOperationRead), allow(kmsg.ACLResourceTypeTopic, secondTopic, kmsg.ACLOperationDescribe),
				allow(kmsg.ACLResourceTypeGroup, "g", kmsg.ACLOperationRead))}, func(s *stage) {
				s.cfg.Topics, s.cfg.TopicPattern = nil, regexp.MustCompile("^orders")
				s.cfg.Client = append(append(s.cfg.Client, opts...), kgo.SASL(plain.Auth{User: "ann", Pass: "secret"}.AsMechanism()))
				if name != "no group" {
					s.cfg.Group, s.cfg.SingleMember = "g", true
				}
				err := s.consume(nil, aMinute)
				assert.ErrorIs(s, err, kerr.TopicAuthorizationFailed)
				assert.ErrorContains(s, err, `"`+secondTopic+`"`)
				assert.NotContains(s, err.Error(), `"`+firstTopic+`"`)
			})
		})
	}
}

func TestAMirrorKeepsAQuietOffsetAliveAndLetsADeletedTopicGo(t *testing.T) {
	onStage(t, nil, func(s *stage) {
		s.cfg.Mirror = "lag"
		s.fill(3)
		commitsIn := func(d time.Duration) int {
			s.mu.Lock()
			clear(s.requests)
			s.mu.Unlock()
			time.Sleep(d)
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.requests[kmsg.OffsetCommit] + s.requests[kmsg.OffsetFetch]
		}
		require.NoError(s, s.consume(nil, func() {
			aMinute()
			assert.InDelta(s, 6, commitsIn(time.Minute), 2)
			s.fill(3)
			time.Sleep(10 * time.Millisecond)
			require.NoError(s, s.DeleteTopic(firstTopic))
			time.Sleep(10 * time.Second)
			assert.Zero(s, commitsIn(time.Minute))
		}))
		assert.NotContains(s, s.log.String(), "mirroring")
	})
}

func TestCompressedRecordsStayInTheBudget(t *testing.T) {
	onStage(t, nil, func(s *stage) {
		produce, closeIt := s.producer(kgo.ProducerBatchCompression(kgo.GzipCompression()))
		for i := range 400 { // as many MB, which take a few kB each
			produce(firstTopic, 100, []byte(strings.Repeat(fmt.Sprintf("line %04d ", i), 1000)))
		}
		closeIt()
		heap := func() uint64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return stats.HeapAlloc
		}
		before := heap()
		require.NoError(s, s.consume(func() { time.Sleep(10 * time.Millisecond) }, func() {
			aMinute()
			assert.Less(s, heap(), before+200<<20)
		}))
		assert.Greater(s, s.handled.Load(), int64(5000))
	})
}

// Apache Kafka refuses such a commit, but kfake takes it from a member that has joined again.
func TestACommitIsNotSentAgainOnceItsPartitionIsLost(t *testing.T) {
	onStage(t, nil, func(s *stage) {
		s.store, s.cfg.Group = franzstore.GroupOffsets(), "g"
		s.cfg.Client = append(s.cfg.Client, kgo.ServerSideBalancer())
		require.NoError(s, s.consume(nil, func() {
			aMinute()
			var isLoading atomic.Bool
			var lostAt, sentAt atomic.Int64
			isLoading.Store(true)
			s.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				s.KeepControl()
				topic, refusal := req.(*kmsg.OffsetCommitRequest).Topics[0], req.ResponseKind().(*kmsg.OffsetCommitResponse)
				refusal.Topics = []kmsg.OffsetCommitResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID,
					Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: kerr.CoordinatorLoadInProgress.Code}}}}
				sentAt.Store(time.Now().UnixMilli())
				return refusal, nil, isLoading.Load()
			})
			s.fill(3)
			time.Sleep(2 * time.Second)
			require.NotZero(s, sentAt.Load())
			s.ControlKey(kmsg.ConsumerGroupHeartbeat.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				s.KeepControl()
				refusal := req.ResponseKind().(*kmsg.ConsumerGroupHeartbeatResponse)
				refusal.ErrorCode = kerr.FencedMemberEpoch.Code
				lostAt.CompareAndSwap(0, time.Now().UnixMilli())
				return refusal, nil, isLoading.Load()
			})
			aMinute()
			assert.LessOrEqual(s, sentAt.Load(), lostAt.Load()+100)
			isLoading.Store(false)
			aMinute()
		}))
	})
}

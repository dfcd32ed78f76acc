package kafka

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
)

// useGroupOffsets makes every later run a member that commits to Kafka. The scene's store reads that from outside.
func (s *scene) useGroupOffsets() {
	client := s.broker.Client()
	s.Cleanup(client.Close)
	outside, err := franzstore.NewStore(client, s.group)
	require.NoError(s, err)
	require.Eventually(s, func() bool { _, err := outside.List(s.Context()); return err == nil }, patience, 100*time.Millisecond, "a new broker has no coordinator yet")
	s.store.Store, s.inKafka, s.cfg.Group, s.cfg.SessionTimeout = outside, true, s.group, 10*time.Second
}

var rebalances = map[string]string{"eager": "", "cooperative": cooperative, "new protocol": newProtocol}

func (s *scene) useRebalances(capability string) {
	s.need(capability)
	s.cfg.Cooperative, s.cfg.NewProtocol = capability == cooperative, capability == newProtocol
}

func TestGroupOffsetsHandOverWithoutARepeatBehindAKeyThatIsDown(t *testing.T) {
	eachCase(t, rebalances, func(s *scene, kind string) {
		s.useRebalances(kind)
		const partitions, each = 4, 200
		s.broker.Create(s.topic, partitions)
		wave := func() {
			for p := range int32(partitions) {
				records := kafkatest.Records(s.topic, p, each/2)
				for i, r := range records {
					r.Key = []byte{byte(p), byte(i % 10)}
				}
				s.broker.Produce(records...)
			}
		}
		wave()
		s.useGroupOffsets()
		s.cfg.Workers, s.cfg.Checkpoint.Interval = 8, never // so only a revocation can hand over
		s.cfg.Retry = func(int, error) (time.Duration, bool) { return 200 * time.Millisecond, true }
		var isUp atomic.Bool
		work := func(_ context.Context, _ *run, r record) error {
			if r.Key[1] == 3 && !isUp.Load() {
				return errHandler
			}
			return nil
		}
		a := s.start(work)
		a.untilHandled(partitions * each / 2 * 9 / 10)
		b := s.start(work)
		b.untilSettled(2, partitions)
		wave()
		b.untilHandled(1)
		a.stop()
		b.untilSettled(1, partitions)
		isUp.Store(true)
		b.untilHandled(partitions*each - len(a.handled()))
		b.stop()
		for p := range int32(partitions) {
			assert.Equal(s, span(0, each), slices.Sorted(slices.Values(append(a.offsets(p), b.offsets(p)...))))
		}
		assert.Equal(s, slices.Repeat([]int64{each}, partitions), s.broker.Committed(s.group, s.topic))
	})
}

func TestKafkaFencesAMemberThatWasPutOut(t *testing.T) {
	eachCase(t, map[string]string{"eager": "", "cooperative": cooperative}, func(s *scene, kind string) {
		s.useRebalances(kind)
		s.seed(1, 10)
		s.useGroupOffsets()
		s.cfg.SessionTimeout = 30 * time.Second // so that its commit comes before its next heartbeat
		release := make(chan struct{})
		r := s.start(onceFirst(5, func(ctx context.Context, _ *run) error { return await(ctx, release) }))
		r.untilStored(5)
		s.broker.Evict(s.group)
		s.broker.Commit(s.group, s.topic, 2) // as the next owner
		close(release)
		r.until("it has gone back", func() bool { return len(slices.DeleteFunc(r.offsets(0), func(o int64) bool { return o != 2 })) == 2 })
		r.untilStored(10)
		r.stop()
	})
}

func TestAPlainConsumerAndGroupOffsetsTakeTurns(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		s.useGroupOffsets()
		for i, metadata := range []string{"", "state\x00of another program", "offsetstore: offset 3, epoch 0, topic ID ?, progress AAAA", strings.Repeat("x", 4096)} {
			s.broker.Admin(func(admin *kadm.Client) error {
				var offsets kadm.Offsets
				offsets.Add(kadm.Offset{Topic: s.topic, At: int64(i + 1), LeaderEpoch: -1, Metadata: metadata})
				return admin.CommitAllOffsets(s.Context(), s.group, offsets)
			})
			r := s.start(nil)
			r.untilStored(10)
			r.stop()
			assert.Equal(s, span(int64(i+1), 10), r.offsets(0))
		}
		assert.Empty(s, s.log.String())

		s.broker.Fill(s.topic, 0, 1)
		plain := s.broker.Client(kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topic))
		defer plain.Close()
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		defer cancel()
		records := plain.PollFetches(ctx).Records()
		require.Len(s, records, 1)
		assert.EqualValues(s, 10, records[0].Offset)
	})
}

func TestAStoreTakesOverTheProgressOfGroupOffsets(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.keyed(100, 10, 0)
		s.useGroupOffsets()
		var isDown atomic.Bool
		isDown.Store(true)
		first := s.withKeyDown(&isDown)
		first.untilHandled(90)
		first.stop()

		isDown.Store(false)
		s.inKafka = false
		s.useGroup()
		second := s.withKeyDown(&isDown)
		second.untilStored(100)
		second.stop()
		assert.Len(s, second.handled(), 10)
	})
}

func TestGroupOffsetsFitABrokerThatTakesLessMetadata(t *testing.T) {
	for name, limit := range map[string]int{"a little": 300, "none": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, clients[0], kafkatest.Start(t))
			s.keyed(10_000, 10, 0)
			s.useGroupOffsets()
			s.broker.ControlKey(kmsg.OffsetCommit.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				s.broker.KeepControl()
				topic := req.(*kmsg.OffsetCommitRequest).Topics[0]
				refusal := req.ResponseKind().(*kmsg.OffsetCommitResponse)
				refusal.Topics = []kmsg.OffsetCommitResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID,
					Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: kerr.OffsetMetadataTooLarge.Code}}}}
				return refusal, nil, len(*topic.Partitions[0].Metadata) > limit
			})
			var isDown atomic.Bool
			isDown.Store(true)
			first := s.withKeyDown(&isDown)
			first.untilHandled(500)
			first.stop()
			isDown.Store(false)
			second := s.withKeyDown(&isDown)
			second.untilStored(10_000)
			second.stop()
			assert.Equal(s, span(0, 10_000), slices.Compact(slices.Sorted(slices.Values(append(first.offsets(0), second.offsets(0)...)))))
			assert.NotContains(s, s.log.String(), "commit failed")
		})
	}
}

func TestARecreatedTopicNeverGetsTheOldOnesOffset(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(1, 10)
		s.useGroupOffsets()
		s.cfg.Checkpoint.Interval = never
		r := s.start(nil)
		r.untilHandled(10)
		s.broker.Delete(s.topic)
		s.seed(1, 20)
		r.untilHandled(30)
		r.stop()
		assert.Equal(s, append(span(0, 10), span(0, 20)...), r.offsets(0))
	})
}

func TestWhatKafkaCannotKeepIsRefusedBeforeAnythingConnects(t *testing.T) {
	client, err := kgo.NewClient(kgo.SeedBrokers("127.0.0.1:1"))
	require.NoError(t, err)
	defer client.Close()
	outside, err := franzstore.NewStore(client, "billing")
	require.NoError(t, err)
	inKafka := franzstore.GroupOffsets()
	for _, c := range clients {
		for _, mistake := range []struct {
			store offsetstore.Store
			cfg   config
			named string
		}{
			{inKafka, config{}, "needs a Group"},
			{inKafka, config{Group: "billing", Mirror: "billing"}, "Mirror"},
			{inKafka, config{Group: "billing", StableBatches: true}, "StableBatches"},
			{inKafka, config{Group: "billing", Checkpoint: checkpoint.Config{Records: -1}}, "Records"},
			{outside, config{Group: "billing"}, "GroupOffsets()"},
			{outside, config{Group: "billing", SingleMember: true}, "GroupOffsets()"},
		} {
			mistake.cfg.Broker, mistake.cfg.Topics = "127.0.0.1:1", []string{"orders"}
			err := c.consumeBatch(t.Context(), mistake.store, mistake.cfg, func(context.Context, []record) error { return nil })
			assert.ErrorIs(t, err, offsetstore.ErrInvalid)
			assert.ErrorContains(t, err, mistake.named)
		}
	}
}

// Kafka takes a member's commit of any partition, so another's start could land on top of the owner's commits.
func TestOnlyAPartitionsOwnerStoresItsStartUnderLatest(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.seed(2, 10)
	s.useGroupOffsets()
	s.cfg.Checkpoint.OnMissing = checkpoint.Latest
	a, b := s.start(nil), s.start(nil)
	a.untilSettled(2, 2)
	a.untilStored(10, 10)

	commits := overhear[*kmsg.OffsetCommitRequest](s)
	s.broker.Grow(s.topic, 8)
	a.untilStored(10, 10, 0, 0, 0, 0, 0, 0)
	a.untilSettled(2, 8)
	want := map[int32][]string{}
	for _, m := range s.broker.Group(s.group).Members {
		for partition := range m.Assigned[s.topic] {
			if partition >= 2 {
				want[partition] = []string{m.ID}
			}
		}
	}
	a.stop()
	b.stop()
	writers := map[int32][]string{}
	for _, commit := range commits() {
		for _, p := range commit.Topics[0].Partitions {
			writers[p.Partition] = slices.Compact(append(writers[p.Partition], commit.MemberID))
		}
	}
	assert.Equal(s, want, writers)
}

func TestAPlainConsumerThatCommitsNothingDoesNotHoldUpAStartUnderLatest(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.seed(2, 10)
	s.useGroupOffsets()
	s.cfg.Checkpoint.OnMissing = checkpoint.Latest
	plain := s.broker.Client(kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topic), kgo.DisableAutoCommit(),
		kgo.Balancers(kgo.RangeBalancer()), kgo.ClientID("z"), kgo.HeartbeatInterval(100*time.Millisecond))
	defer plain.Close()
	require.Eventually(s, func() bool { _, settled := s.broker.Settled(s.group, 1, 2); return settled }, patience, 50*time.Millisecond)
	r := s.start(nil)
	r.untilSettled(2, 2)
	for _, m := range s.broker.Group(s.group).Members {
		require.Equal(s, m.ClientID == "z", m.Assigned.Lookup(s.topic, 1), "the plain consumer has the highest partition")
	}
	r.untilStored(10, 10)
	r.stop()
}

package kafka

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/saramastore"
)

type saramaSession = sarama.ConsumerGroupSession

// groupHandler is a program's handler, which does not watch the session's context.
// Without message, it marks each one.
type groupHandler struct {
	setup, cleanup func(saramaSession) error
	message        func(saramaSession, *sarama.ConsumerMessage)
	handle         handler
}

func (h groupHandler) Setup(s saramaSession) error {
	if h.setup == nil {
		return nil
	}
	return h.setup(s)
}

func (h groupHandler) Cleanup(s saramaSession) error {
	if h.cleanup == nil {
		return nil
	}
	return h.cleanup(s)
}

func (h groupHandler) ConsumeClaim(s saramaSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		if h.message == nil {
			s.MarkMessage(m, "")
		} else {
			h.message(s, m)
		}
		if err := h.handle(s.Context(), saramaRecord(m)); err != nil {
			return err
		}
	}
	return nil
}

// saramaGroup is the loop of a program with a ConsumerGroup.
func saramaGroup(ctx context.Context, cfg config, wrap func(sarama.Client) sarama.ConsumerGroupHandler) error {
	client, err := sarama.NewClient(cfg.seeds(), saramaConfig(cfg).Client)
	if err != nil {
		return err
	}
	defer client.Close()
	group, err := sarama.NewConsumerGroupFromClient(cfg.Group, client)
	if err != nil {
		return err
	}
	defer group.Close()
	for h := wrap(client); ctx.Err() == nil; {
		if err := group.Consume(ctx, cfg.Topics, h); err != nil && err != ctx.Err() { //nolint:errorlint // a failed commit may wrap it
			return err
		}
	}
	return nil
}

func (s *scene) wrapConfig() saramastore.WrapConfig {
	return saramastore.WrapConfig{Group: s.group, SingleMember: s.cfg.SingleMember, Checkpoint: s.cfg.Checkpoint}
}

func (s *scene) startWrapped(h groupHandler) *run {
	wrapCfg, store := s.wrapConfig(), s.consumerStore()
	return s.startSarama(h, func(client sarama.Client, h sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
		return saramastore.Wrap(client, store, wrapCfg, h)
	})
}

func (s *scene) startSarama(h groupHandler, wrap func(sarama.Client, sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler) *run {
	cfg := s.cfg
	return s.launch(func(ctx context.Context, r *run) error {
		h.handle = func(ctx context.Context, rec record) error { return r.deliver(ctx, nil, rec) }
		return saramaGroup(ctx, cfg, func(client sarama.Client) sarama.ConsumerGroupHandler { return wrap(client, h) })
	})
}

func fakeGroupScene(t *testing.T, partitions int32) *scene {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.seed(partitions, 10)
	s.useGroup()
	return s
}

// It runs apart from the parallel tests, which would starve sarama's start of 100 claims.
func TestWrapAsksForAllPartitionsAtOnce(t *testing.T) {
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.seed(100, 10)
	s.useGroup()
	s.cfg.Checkpoint.Monitor = new(checkpoint.Monitor)
	r := s.startWrapped(groupHandler{})
	r.untilHandled(1000)
	var requests, partitions atomic.Int64
	s.broker.ControlKey(kmsg.ListOffsets.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		requests.Add(1)
		partitions.Add(int64(len(req.(*kmsg.ListOffsetsRequest).Topics[0].Partitions)))
		return nil, nil, false
	})
	r.until("each was asked for three times", func() bool { return partitions.Load() >= 900 })
	r.stop()
	assert.Less(t, requests.Load(), partitions.Load()/10)
}

func TestAWrappedHandlerStartsFromTheStoreThenKafkaThenOnMissing(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(4, 10)
		s.useGroup()
		s.cfg.Checkpoint.Interval = never
		s.broker.Commit(s.group, s.topic, 5, 5, 5)
		require.NoError(s, errors.Join(s.store.Save(s.topic, 0, 2), s.store.Save(s.topic, 1, 8)))
		r := s.startWrapped(groupHandler{})
		r.untilHandled(25)
		r.untilStored(2, 8, 5, 0)
		r.stop()
		for p, from := range []int64{2, 8, 5, 0} { // sarama's own default is the newest
			assert.Equal(s, span(from, 10), r.offsets(int32(p)))
			assert.EqualValues(s, 10, s.stored(int32(p)))
		}
		assert.Equal(s, s.broker.TopicID(s.topic), s.storedTopicID())
		assert.Equal(s, []int64{2, 8, 5, 0}, s.broker.Committed(s.group, s.topic), "Kafka hears of the start, and of no mark")
	})
}

func TestAWrappedHandlerNeverStartsAnywhereButAtItsPosition(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		prepare func(*scene, *groupHandler)
		want    error
	}{
		"deleted records":  {func(s *scene, _ *groupHandler) { require.NoError(s, s.store.Save(s.topic, 0, 2)) }, checkpoint.ErrOutOfRange},
		"past the end":     {func(s *scene, _ *groupHandler) { require.NoError(s, s.store.Save(s.topic, 0, 11)) }, checkpoint.ErrOutOfRange},
		"Kafka's, deleted": {func(s *scene, _ *groupHandler) { s.broker.Commit(s.group, s.topic, 2) }, checkpoint.ErrOutOfRange},
		"nothing, Fail":    {func(s *scene, _ *groupHandler) { s.cfg.Checkpoint.OnMissing = checkpoint.Fail }, checkpoint.ErrNoOffset},
		"recreated": {func(s *scene, _ *groupHandler) {
			require.NoError(s, s.store.Commit(s.Context(), offsetstore.Position{Topic: s.topic, Offset: 7, TopicID: "AAAAAAAAAAAAAAAAAAAAAQ"}))
		}, checkpoint.ErrTopicRecreated},
		"deleted after the check": {func(s *scene, h *groupHandler) {
			h.setup = func(saramaSession) error {
				s.broker.Trim(s.topic, 0, 7)
				return nil
			}
		}, checkpoint.ErrOutOfRange},
	} {
		t.Run(name, func(t *testing.T) {
			eachBroker(t, func(s *scene) {
				s.seed(1, 10)
				s.useGroup()
				s.broker.Trim(s.topic, 0, 5)
				var h groupHandler
				tc.prepare(s, &h)
				r := s.startWrapped(h)
				require.ErrorIs(s, r.wait(), tc.want)
				assert.Empty(s, r.handled())
			})
		})
	}
}

func TestAStartThatAMiddlewareMovesIsAnError(t *testing.T) {
	s := fakeGroupScene(t, 1)
	r := s.startSarama(groupHandler{}, func(client sarama.Client, h sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
		return skipsAhead{saramastore.Wrap(client, s.consumerStore(), s.wrapConfig(), h), s.topic}
	})
	require.ErrorContains(t, r.wait(), "sarama would start at offset 6, and the store says 0")
	assert.Empty(t, r.handled())
}

type skipsAhead struct {
	sarama.ConsumerGroupHandler
	topic string
}

func (h skipsAhead) Setup(s saramaSession) error {
	defer s.MarkOffset(h.topic, 0, 6, "")
	return h.ConsumerGroupHandler.Setup(s)
}

func TestSetupMovesAWrappedHandlerBothWaysAsInSarama(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(6, 10)
		s.useGroup()
		for p := range int32(6) {
			require.NoError(s, s.store.Save(s.topic, p, 5))
		}
		r := s.startWrapped(groupHandler{setup: func(session saramaSession) error {
			session.MarkOffset(s.topic, 0, 8, "")
			session.MarkOffset(s.topic, 1, 2, "")
			session.ResetOffset(s.topic, 2, 2, "")
			session.ResetOffset(s.topic, 3, 8, "")
			session.ResetOffset(s.topic, 4, sarama.OffsetOldest, "")
			session.ResetOffset(s.topic, 5, sarama.OffsetNewest, "")
			session.MarkOffset("another", 0, 1, "")
			return nil
		}})
		r.untilHandled(30)
		r.stop()
		for p, from := range []int64{8, 5, 2, 5, 0, 10} {
			assert.Equal(s, span(from, 10), r.offsets(int32(p)), "partition %d", p)
		}
	})
}

func TestAWrappedHandlersCallsGoToTheStore(t *testing.T) {
	s := fakeGroupScene(t, 1)
	s.cfg.Checkpoint.Interval = never
	r := s.startWrapped(groupHandler{
		message: func(session saramaSession, m *sarama.ConsumerMessage) {
			switch m.Offset {
			case 6:
				session.MarkMessage(m, "six")
				assert.Zero(t, s.stored(0))
				session.Commit()
				position, err := s.store.Get(t.Context(), s.topic, 0)
				if assert.NoError(t, err) {
					assert.Equal(t, "7 six", strconv.Itoa(int(position.Offset))+" "+position.Metadata)
				}
			case 9:
				session.ResetOffset(s.topic, 0, 3, "")
				assert.EqualValues(t, 3, s.stored(0))
			}
		},
		cleanup: func(session saramaSession) error {
			session.MarkOffset(s.topic, 0, 4, "")
			return nil
		},
	})
	r.untilHandled(10)
	r.stop()
	assert.EqualValues(t, 4, s.stored(0))
}

// rebalanceWithoutRepeats has a second member join, on 4 partitions of 10 records.
func (s *scene) rebalanceWithoutRepeats(begin func() *run) {
	first := begin()
	first.untilHandled(40)
	second := begin()
	first.untilSettled(2, 4)
	s.broker.Spread(s.topic, 4, 40)
	first.until("all are handled", func() bool { return len(first.handled())+len(second.handled()) >= 80 })
	first.stop()
	second.stop()
	assert.NotEmpty(s, second.handled())
	for p := range int32(4) {
		assert.Equal(s, span(0, 20), append(first.offsets(p), second.offsets(p)...))
		assert.EqualValues(s, 20, s.stored(p))
	}
}

func TestAWrappedGroupRebalancesWithoutRepeating(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(4, 10)
		s.useGroup()
		s.cfg.Checkpoint.Interval = never
		s.rebalanceWithoutRepeats(func() *run { return s.startWrapped(groupHandler{}) })
	})
}

func TestAWrappedHandlerReportsEveryWriteThatItGivesUp(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		happen func(*run)
		want   error
	}{
		"an operator's write": {func(r *run) { require.NoError(r, r.store.Save(r.topic, 0, 3)) }, offsetstore.ErrFenced},
		"a broken store":      {func(r *run) { r.store.beforeCommit(func() error { return offsetstore.ErrBroken }) }, offsetstore.ErrBroken},
		"the last commit":     {func(r *run) { r.store.fail() }, errDisk},
	} {
		t.Run(name, func(t *testing.T) {
			s := fakeGroupScene(t, 1)
			r := s.startWrapped(groupHandler{})
			r.untilStored(10)
			tc.happen(r)
			before := s.stored(0)
			s.broker.Fill(s.topic, 0, 1)
			if errors.Is(tc.want, errDisk) {
				r.untilHandled(11)
				r.cancel()
			}
			require.ErrorIs(t, r.wait(), tc.want)
			assert.Equal(t, before, s.stored(0))
		})
	}
}

func TestAWrappedHandlerDoesNotSkipRecordsThatAreDeletedWhileItRuns(t *testing.T) {
	s := fakeGroupScene(t, 1)
	r := s.startWrapped(groupHandler{})
	r.untilStored(10)
	s.broker.WithoutFetches(func() {
		s.broker.Fill(s.topic, 0, 10)
		s.broker.Trim(s.topic, 0, 15)
	})
	require.ErrorIs(t, r.wait(), checkpoint.ErrOutOfRange)
	assert.Equal(t, span(0, 10), r.offsets(0))
}

func TestAWrappedHandlerOutlastsTroubleAtItsStart(t *testing.T) {
	s := fakeGroupScene(t, 2)
	var claims atomic.Int32
	flaky := func(context.Context) error {
		if claims.Add(1) == 1 {
			return errDisk
		}
		return nil
	}
	s.store.claims.before.Store(&flaky)
	s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.NotLeaderForPartition, Count: 2})
	r := s.startWrapped(groupHandler{})
	r.untilStored(10, 10)
	r.stop()
}

func TestTheErrorsOfAWrappedHandlerComeFromConsume(t *testing.T) {
	s := fakeGroupScene(t, 1)
	fail := func(saramaSession) error { return errHandler }
	require.ErrorIs(t, s.startWrapped(groupHandler{setup: fail}).wait(), errHandler)
	r := s.startWrapped(groupHandler{cleanup: fail})
	r.untilHandled(10)
	r.cancel()
	require.ErrorIs(t, r.wait(), errHandler)
	assert.EqualValues(t, 10, s.stored(0))
}

func TestAWrappedHandlerIsHealthyBetweenTwoSessions(t *testing.T) {
	s := fakeGroupScene(t, 2)
	monitor := s.useMonitor()
	first := s.startWrapped(groupHandler{})
	first.untilStored(10, 10)
	s.cfg.Checkpoint.Monitor = nil
	var between atomic.Pointer[[2]error]
	s.broker.ControlKey(kmsg.SyncGroup.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		between.CompareAndSwap(nil, &[2]error{monitor.Healthy(forever), monitor.Healthy(0)})
		return nil, nil, false
	})
	second := s.startWrapped(groupHandler{})
	second.untilSettled(2, 2)
	require.NoError(t, between.Load()[0])
	require.Error(t, between.Load()[1])
	first.until("its next session runs", func() bool { return monitor.Healthy(0) == nil })
	first.stop()
	second.stop()
	require.Error(t, monitor.Healthy(forever))
}

func TestWrapEndsWhenItsTopicIsRecreatedWhateverSaramasVersion(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(1, 10)
		s.useGroup()
		s.cfg.sarama = func(conf *sarama.Config) { conf.Version = sarama.V2_6_0_0 }
		r := s.startWrapped(groupHandler{})
		r.untilStored(10)
		s.broker.Delete(s.topic)
		s.seed(1, 15)
		require.ErrorIs(s, r.wait(), checkpoint.ErrTopicRecreated)
		assert.EqualValues(s, 10, s.stored(0))

		s.cfg.Checkpoint.OnOutOfRange = checkpoint.Earliest
		r = s.startWrapped(groupHandler{})
		r.untilStored(15)
		r.stop()
		assert.Equal(s, span(0, 15), r.offsets(0))
	})
}

func TestWrapRefusesWhatItCannotKeepSafe(t *testing.T) {
	t.Parallel()
	for says, change := range map[string]func(*scene){
		"SingleMember":         func(s *scene) { s.useFileStore() },
		"AtMostOnce":           func(s *scene) { s.cfg.Checkpoint.AtMostOnce = true },
		"cooperative":          func(s *scene) { s.cfg.Cooperative = true },
		"Group is empty":       func(s *scene) { s.group = "" },
		"Group must be the ID": func(s *scene) { s.group, s.cfg.SessionTimeout = "misspelt", 3*time.Second },
	} {
		t.Run(says, func(t *testing.T) {
			s := fakeGroupScene(t, 1)
			change(s)
			r := s.startWrapped(groupHandler{})
			require.ErrorIs(t, r.wait(), offsetstore.ErrInvalid)
			assert.ErrorContains(t, r.err, says)
			assert.Empty(t, r.handled())
		})
	}
}

// BenchmarkWrap gives the throughput of a sarama group that marks each message to a new
// FileStore over that of the same handler marking to Kafka.
func BenchmarkWrap(b *testing.B) {
	const total = 2_000_000
	cfg := backlog(b, 8, total)
	cfg.sarama = func(conf *sarama.Config) { conf.Consumer.Offsets.Initial = sarama.OffsetOldest }
	broker := kafkatest.Apache(b)
	var groups int
	read := func(ctx context.Context, wrap func(sarama.Client) sarama.ConsumerGroupHandler) error {
		groups++
		cfg.Group = broker.Name(strconv.Itoa(groups))
		return saramaGroup(ctx, cfg, wrap)
	}
	reportThroughput(b, total, func(ctx context.Context, h handler) error {
		store, err := offsetstore.NewFileStore(b.TempDir())
		require.NoError(b, err)
		defer store.Close()
		return read(ctx, func(client sarama.Client) sarama.ConsumerGroupHandler {
			return saramastore.Wrap(client, store, saramastore.WrapConfig{Group: cfg.Group, SingleMember: true}, groupHandler{handle: h})
		})
	}, func(ctx context.Context, h handler) error {
		return read(ctx, func(sarama.Client) sarama.ConsumerGroupHandler { return groupHandler{handle: h} })
	})
}

package kafka

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
)

// ownLoop is a program with a franz-go client of its own, and a Member.
type ownLoop struct {
	*run
	member *franzstore.Member
	mark   func(...*kgo.Record) error // the member's, unless the test has another way

	opts   []kgo.Opt
	goesOn bool // after an error from PollFetches
}

func (s *scene) newOwnLoop(opts ...kgo.Opt) *ownLoop {
	member, err := franzstore.NewMember(s.consumerStore(), franzstore.MemberConfig{SingleMember: s.cfg.SingleMember, Checkpoint: s.cfg.Checkpoint})
	require.NoError(s, err)
	opts = slices.Concat(franzConfig(s.cfg).Client, []kgo.Opt{kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topic)}, opts)
	return &ownLoop{run: &run{scene: s}, member: member, mark: member.Mark, opts: opts}
}

func (o *ownLoop) begin() *ownLoop {
	o.run = o.launch(func(ctx context.Context, r *run) (err error) {
		defer func() { err = errors.Join(err, o.member.Close(ctx)) }()
		client, err := kgo.NewClient(o.member.Options(o.opts...)...)
		if err != nil {
			return err
		}
		defer client.Close()
		for {
			fetches := client.PollFetches(ctx)
			if ctx.Err() != nil {
				return nil
			}
			if err := o.member.Err(fetches); err != nil && !o.goesOn {
				return err
			}
			err := o.mark(fetches.Records()...) // first, so that a test which has seen a record knows it to be marked
			for record := range fetches.RecordsAll() {
				_ = r.deliver(ctx, nil, franzRecord(record))
			}
			if err != nil {
				return err
			}
		}
	})
	return o
}

// sink holds records back, as a program that writes in bulk does.
type sink struct {
	mu      sync.Mutex
	records []*kgo.Record
}

func (k *sink) add(records ...*kgo.Record) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.records = append(k.records, records...)
	return nil
}

func (k *sink) take() (records []*kgo.Record) {
	k.mu.Lock()
	defer k.mu.Unlock()
	records, k.records = k.records, nil
	return records
}

func TestAMemberStartsFromTheStoreThenKafkaThenOnMissing(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(4, 10)
		s.useGroup()
		s.cfg.Checkpoint.OnMissing, s.cfg.Checkpoint.Interval = checkpoint.Latest, never
		s.broker.Commit(s.group, s.topic, 5, 5)
		require.NoError(s, errors.Join(s.store.Save(s.topic, 0, 2), s.store.Save(s.topic, 3, 8)))
		o := s.newOwnLoop(kgo.ConsumeResetOffset(kgo.NewOffset().AtStart())).begin()
		o.untilHandled(15)
		o.untilStored(2, 5, 10, 8)
		o.stop()
		for p, from := range []int64{2, 5, 10, 8} {
			assert.Equal(s, span(from, 10), o.offsets(int32(p)))
			assert.EqualValues(s, 10, s.stored(int32(p)))
		}
		position, err := s.store.Get(s.Context(), s.topic, 0)
		require.NoError(s, err)
		assert.Equal(s, s.broker.TopicID(s.topic), position.TopicID)
		assert.EqualValues(s, 10, position.Epoch.Offset)
		assert.Equal(s, []int64{5, 5}, s.broker.Committed(s.group, s.topic))
		assert.Contains(s, s.log.String(), "kgo.ConsumeResetOffset")
	})
}

func TestAMemberNeverStartsAnywhereButAtItsPosition(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		prepare func(*scene)
		want    error
	}{
		"deleted records":  {func(s *scene) { require.NoError(s, s.store.Save(s.topic, 0, 2)) }, checkpoint.ErrOutOfRange},
		"Kafka's, deleted": {func(s *scene) { s.broker.Commit(s.group, s.topic, 2) }, checkpoint.ErrOutOfRange},
		"nothing, Fail":    {func(s *scene) { s.cfg.Checkpoint.OnMissing = checkpoint.Fail }, checkpoint.ErrNoOffset},
		"recreated": {func(s *scene) {
			require.NoError(s, s.store.Commit(s.Context(), offsetstore.Position{Topic: s.topic, Offset: 7, TopicID: "AAAAAAAAAAAAAAAAAAAAAQ"}))
		}, checkpoint.ErrTopicRecreated},
	} {
		t.Run(name, func(t *testing.T) {
			eachBroker(t, func(s *scene) {
				s.seed(1, 10)
				s.useGroup()
				s.broker.Trim(s.topic, 0, 5)
				tc.prepare(s)
				o := s.newOwnLoop().begin()
				require.ErrorIs(s, o.wait(), tc.want)
				assert.Empty(s, o.handled())
			})
		})
	}
}

func TestAMemberDoesNotSkipRecordsThatAreDeletedWhileItRuns(t *testing.T) {
	s := fakeGroupScene(t, 1)
	o := s.newOwnLoop().begin()
	o.untilStored(10)
	s.broker.WithoutFetches(func() {
		s.broker.Fill(s.topic, 0, 10)
		s.broker.Trim(s.topic, 0, 15)
	})
	require.ErrorContains(t, o.wait(), "OFFSET_OUT_OF_RANGE")
	assert.EqualValues(t, 10, s.stored(0))
}

func TestAnIdleMemberNoticesACutBeforeItsFirstRecord(t *testing.T) {
	s := newScene(t, clients[0], kafkatest.StartOnDisk(t))
	s.seed(1, 30)
	s.useGroup()
	s.cfg.SessionTimeout = 4 * time.Minute // so that the broker's restart brings no new assignment
	restore := s.broker.Backup()
	s.broker.Fill(s.topic, 0, 10)
	o := s.newOwnLoop().begin()
	o.untilStored(40)
	o.stop()

	fetches := s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1})
	o = s.newOwnLoop().begin()
	o.until("it fetches", func() bool { return fetches.Hits() > 1 })
	s.broker.WithoutFetches(func() {
		restore()
		s.broker.ShufflePartitionLeaders()
		s.broker.Fill(s.topic, 0, 25)
	})
	require.ErrorAs(t, o.wait(), new(*kgo.ErrDataLoss))
	assert.EqualValues(t, 40, s.stored(0))
}

func TestAMemberReadsARecreatedTopicAfterItsNextAssignment(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(1, 10)
		s.useGroup()
		s.cfg.Checkpoint.OnOutOfRange = checkpoint.Earliest
		o := s.newOwnLoop()
		o.goesOn = true
		o.begin().untilStored(10)
		s.broker.Delete(s.topic)
		s.seed(1, 4)
		s.broker.Evict(s.group)
		o.untilStored(4)
		o.stop()
		assert.Equal(s, append(span(0, 10), span(0, 4)...), o.offsets(0))
	})
}

func TestAMemberThatCannotStartIsNotHealthy(t *testing.T) {
	s := fakeGroupScene(t, 1)
	monitor := s.useMonitor()
	fail := func(context.Context) error { return errDisk }
	s.store.claims.before.Store(&fail)
	o := s.newOwnLoop().begin()
	o.until("it is not healthy", func() bool { return errors.Is(monitor.Healthy(0), errDisk) })
	require.NoError(t, monitor.Healthy(forever))
	s.store.claims.before.Store(nil)
	o.untilStored(10)
	o.until("it is healthy", func() bool { return monitor.Healthy(0) == nil })
	o.stop()
}

func TestASinkThatFlushesOnARevokeRepeatsNothing(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"eager", "cooperative", "new"} {
		t.Run(protocol, func(t *testing.T) {
			eachBroker(t, func(s *scene) {
				s.seed(4, 10)
				s.useGroup()
				s.cfg.Cooperative, s.cfg.NewProtocol, s.cfg.Checkpoint.Interval = protocol == "cooperative", protocol == "new", never
				s.rebalanceWithoutRepeats(func() *run {
					var held sink
					var o *ownLoop
					o = s.newOwnLoop(kgo.OnPartitionsRevoked(func(context.Context, *kgo.Client, map[string][]int32) {
						assert.NoError(s, o.member.Mark(held.take()...))
					}))
					o.mark = held.add
					return o.begin().run
				})
			})
		})
	}
}

func TestAMarkFromBeforeALossDoesNotCount(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(1, 10)
		s.useGroup()
		var held sink
		var o *ownLoop
		var before atomic.Pointer[[]*kgo.Record]
		o = s.newOwnLoop(kgo.OnPartitionsLost(func(ctx context.Context, _ *kgo.Client, _ map[string][]int32) {
			records := held.take()
			if len(records) > 0 {
				assert.ErrorIs(s, o.member.Commit(ctx, records...), checkpoint.ErrRevoked)
			}
			before.CompareAndSwap(nil, &records)
		}))
		o.mark = held.add
		o.begin().untilHandled(10)
		s.broker.Evict(s.group)
		o.untilHandled(20)
		require.Len(s, *before.Load(), 10)
		require.NoError(s, o.member.Mark(*before.Load()...))
		require.ErrorIs(s, o.member.Commit(s.Context(), *before.Load()...), checkpoint.ErrRevoked)
		require.Zero(s, s.stored(0))

		require.ErrorIs(s, o.member.Commit(s.Context(), held.take()[3], &kgo.Record{Topic: "another"}), checkpoint.ErrRevoked)
		require.EqualValues(s, 4, s.stored(0))
		require.NoError(s, o.member.Commit(s.Context(), &kgo.Record{Topic: s.topic, Offset: 6, LeaderEpoch: -1}))
		require.EqualValues(s, 7, s.stored(0))
		o.stop()
	})
}

func TestARebalanceThatCutsTheClaimsShortLosesNoPartition(t *testing.T) {
	eachBroker(t, func(s *scene) {
		s.seed(4, 10)
		s.useGroup()
		s.cfg.Cooperative = true
		var claims atomic.Int32
		stall := func(ctx context.Context) error {
			switch claims.Add(1) {
			case 1:
				<-ctx.Done()
				return ctx.Err()
			case 2:
				return errDisk
			}
			return nil
		}
		s.store.claims.before.Store(&stall)
		first := s.newOwnLoop().begin()
		first.until("it claims", func() bool { return claims.Load() >= 5 })
		second := s.newOwnLoop().begin()
		first.untilStored(10, 10, 10, 10)
		first.stop()
		second.stop()
	})
}

func TestAMemberReportsEveryWriteThatItGivesUp(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		happen func(*ownLoop)
		want   error
	}{
		"an operator's write": {func(o *ownLoop) { require.NoError(o, o.store.Save(o.topic, 0, 3)) }, offsetstore.ErrFenced},
		"a broken store":      {func(o *ownLoop) { o.store.beforeCommit(func() error { return offsetstore.ErrBroken }) }, offsetstore.ErrBroken},
	} {
		t.Run(name, func(t *testing.T) {
			s := fakeGroupScene(t, 1)
			var failed atomic.Bool
			s.cfg.Checkpoint.OnCommit = func(_ []offsetstore.Position, err error) { failed.Store(err != nil) }
			o := s.newOwnLoop().begin()
			o.untilStored(10)
			tc.happen(o)
			before := s.stored(0)
			s.broker.Fill(s.topic, 0, 1)
			o.until("a commit has failed", failed.Load)
			s.broker.Fill(s.topic, 0, 1) // a mark that the loop makes after the failure
			require.ErrorIs(t, o.wait(), tc.want)
			assert.Equal(t, before, s.stored(0))
		})
	}
}

func TestAMadeUpRecordGivesAPositionNoEpoch(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.broker.Create(s.topic, 1)
	s.broker.ShufflePartitionLeaders()
	s.broker.Fill(s.topic, 0, 10)
	s.useGroup()
	o := s.newOwnLoop()
	o.mark = func(records ...*kgo.Record) error {
		return o.member.Mark(&kgo.Record{Topic: s.topic, Offset: records[len(records)-1].Offset})
	}
	o.begin().untilStored(10)
	o.stop()
	position, err := s.store.Get(s.Context(), s.topic, 0)
	require.NoError(s, err)
	assert.NotEqual(s, offsetstore.Epoch{Number: 0, Offset: 10}, position.Epoch)
}

func TestAMemberCountsEachRecordOfABatchOnce(t *testing.T) {
	s := fakeGroupScene(t, 2)
	var monitor checkpoint.Monitor
	s.cfg.Checkpoint.Monitor, s.cfg.Checkpoint.Interval, s.cfg.Checkpoint.Records = &monitor, never, 10
	o := s.newOwnLoop()
	o.mark = func(records ...*kgo.Record) error {
		return errors.Join(o.member.Mark(records...), o.member.Mark(records...))
	}
	o.begin().untilStored(10, 10)
	o.stop()
	assert.EqualValues(t, 20, monitor.Stats().Handled)
}

func TestAMembersLoopGoesOnAfterItsSessionHasEnded(t *testing.T) {
	s := fakeGroupScene(t, 1)
	o := s.newOwnLoop().begin()
	o.untilStored(10)
	lost := s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID, Count: 1})
	o.until("the session has ended", func() bool { return lost.Hits() > 0 })
	s.broker.Fill(s.topic, 0, 5)
	o.untilStored(15)
	o.stop()
}

func TestAMemberRefusesWhatItCannotKeepSafe(t *testing.T) {
	t.Parallel()
	for says, cfg := range map[string]franzstore.MemberConfig{"SingleMember": {}, "AtMostOnce": {SingleMember: true, Checkpoint: checkpoint.Config{AtMostOnce: true}}} {
		_, err := franzstore.NewMember(offsetstore.NewMemoryStore(), cfg)
		require.ErrorIs(t, err, offsetstore.ErrInvalid)
		assert.ErrorContains(t, err, says)
	}
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.seed(1, 1)
	s.useGroup()
	for says, opt := range map[string]kgo.Opt{
		"marked autocommitting": kgo.AutoCommitMarks(),
		"AdjustFetchOffsetsFn": kgo.AdjustFetchOffsetsFn(func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return offsets, nil
		}),
	} {
		assert.ErrorContains(t, s.newOwnLoop(opt).begin().wait(), says)
	}
}

func TestAPositionWithKadmsSpellingOfTheTopicIDIsResumed(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(1, 10)
		s.cfg.Checkpoint.OnOutOfRange, s.cfg.StopAtEnd = checkpoint.Latest, true
		id := kadm.TopicID(s.broker.Describe(s.topic).TopicID).String()
		require.NotEqual(s, s.broker.TopicID(s.topic), id)
		require.NoError(s, s.store.Commit(s.Context(), offsetstore.Position{Topic: s.topic, Offset: 3, TopicID: id}))
		r := s.start(nil)
		require.NoError(s, r.wait())
		assert.Equal(s, span(3, 10), r.offsets(0))
	})
}

// BenchmarkMember gives the throughput of a group's loop that marks to a new FileStore
// over that of the same loop marking to Kafka, by the record and by the fetch.
func BenchmarkMember(b *testing.B) {
	const total = 2_000_000
	cfg := backlog(b, 8, total)
	broker := kafkatest.Apache(b)
	var groups int
	read := func(ctx context.Context, h handler, eachRecord bool, wire func(...kgo.Opt) []kgo.Opt, mark func(*kgo.Client, ...*kgo.Record) error) error {
		groups++
		group := broker.Name(strconv.Itoa(groups))
		client, err := kgo.NewClient(wire(append(franzOptions(cfg), kgo.ConsumerGroup(group), kgo.ConsumeTopics(cfg.Topics...))...)...)
		if err != nil {
			return err
		}
		defer client.Close()
		for err == nil && ctx.Err() == nil {
			client.PollFetches(ctx).EachPartition(func(p kgo.FetchTopicPartition) {
				for i, r := range p.Records {
					if err == nil {
						err = h(ctx, franzRecord(r))
					}
					if err == nil && eachRecord {
						err = mark(client, p.Records[i:i+1]...)
					}
				}
				if err == nil && !eachRecord {
					err = mark(client, p.Records...)
				}
			})
		}
		return err
	}
	for name, eachRecord := range map[string]bool{"each record": true, "each fetch": false} {
		b.Run(name, func(b *testing.B) {
			reportThroughput(b, total, func(ctx context.Context, h handler) error {
				store, err := offsetstore.NewFileStore(b.TempDir())
				require.NoError(b, err)
				defer store.Close()
				member, err := franzstore.NewMember(store, franzstore.MemberConfig{SingleMember: true})
				require.NoError(b, err)
				mark := func(_ *kgo.Client, records ...*kgo.Record) error { return member.Mark(records...) }
				return errors.Join(read(ctx, h, eachRecord, member.Options, mark), member.Close(ctx))
			}, func(ctx context.Context, h handler) error {
				return read(ctx, h, eachRecord, func(opts ...kgo.Opt) []kgo.Opt { return append(opts, kgo.AutoCommitMarks()) },
					func(client *kgo.Client, records ...*kgo.Record) error {
						client.MarkCommitRecords(records...)
						return nil
					})
			})
		})
	}
}

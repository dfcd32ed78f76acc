package kafka

import (
	"encoding/binary"
	"hash/crc32"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

// These tests stage what the brokers of a real cluster say while they are deposed,
// cut off or starting.

// metadata returns the cluster's true answer about the topic.
func (s *scene) metadata() kmsg.MetadataResponse {
	client := s.broker.Client()
	defer client.Close()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &s.topic}}
	resp, err := req.RequestWith(s.Context(), client)
	require.NoError(s, err)
	return *resp
}

// answerMetadata gives resp to the requests about topics for which when holds.
func (s *scene) answerMetadata(resp kmsg.MetadataResponse, when func() bool) {
	s.broker.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if len(req.(*kmsg.MetadataRequest).Topics) == 0 || !when() {
			return nil, nil, false
		}
		s.broker.KeepControl()
		answer := resp
		answer.Version = req.GetVersion()
		return &answer, nil, true
	})
}

// nth holds on its nth call, counted from 1.
func nth(n int32) func() bool {
	var calls atomic.Int32
	return func() bool { return calls.Add(1) == n }
}

var wrongMetadata = map[string]func(*kmsg.MetadataResponse){
	"leader not available": func(m *kmsg.MetadataResponse) {
		m.Topics[0].ErrorCode, m.Topics[0].Partitions = kerr.LeaderNotAvailable.Code, nil
	},
	"still starting": func(m *kmsg.MetadataResponse) {
		m.Brokers, m.Topics[0].ErrorCode, m.Topics[0].Partitions = nil, kerr.UnknownTopicOrPartition.Code, nil
	},
	"unknown topic": func(m *kmsg.MetadataResponse) {
		m.Topics[0].ErrorCode, m.Topics[0].Partitions, m.Topics[0].TopicID = kerr.UnknownTopicOrPartition.Code, nil, [16]byte{}
	},
	"no topics":        func(m *kmsg.MetadataResponse) { m.Topics = nil },
	"fewer partitions": func(m *kmsg.MetadataResponse) { m.Topics[0].Partitions = m.Topics[0].Partitions[:1] },
	"an old topic ID":  func(m *kmsg.MetadataResponse) { m.Topics[0].TopicID[0]++ },
}

// eachReply runs test once for each of a start's first metadata replies. The engine
// is the same under every client.
func eachReply(t *testing.T, test func(s *scene, spoil func())) {
	t.Parallel()
	for name, change := range wrongMetadata {
		for n := range int32(6) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := newScene(t, clients[0], kafkatest.Start(t))
				s.seed(2, 10)
				wrong := s.metadata()
				change(&wrong)
				test(s, func() { s.answerMetadata(wrong, nth(n+1)) })
			})
		}
	}
}

func TestOneWrongMetadataReplyMakesNoOldTopicNew(t *testing.T) {
	eachReply(t, func(s *scene, spoil func()) {
		spoil()
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		r := s.start(nil)
		r.untilStored(10, 10)
		s.broker.Spread(s.topic, 2, 2)
		r.untilStored(11, 11)
		r.stop()
		assert.Len(s, r.handled(), 2)
		assert.Equal(s, s.broker.TopicID(s.topic), s.storedTopicID())
	})
}

func TestOneWrongMetadataReplyMovesNoPosition(t *testing.T) {
	eachReply(t, func(s *scene, spoil func()) {
		s.cfg.Checkpoint.OnOutOfRange = checkpoint.Earliest
		first := s.start(nil)
		first.untilStored(10, 10)
		first.stop()
		s.broker.Spread(s.topic, 2, 2)
		spoil()
		r := s.start(nil)
		r.untilStored(11, 11)
		r.stop()
		assert.Len(s, r.handled(), 2)
	})
}

func TestATopicWithoutALeaderIsNotNewHoweverLongThatLasts(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(1, 10)
		s.cfg.Checkpoint.OnMissing = checkpoint.Fail
		s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: s.topic, Err: kerr.LeaderNotAvailable, Count: 8})
		r := s.start(nil)
		require.ErrorIs(s, r.wait(), checkpoint.ErrNoOffset)
		assert.Empty(s, r.handled())
	})
}

func TestABrokerThatIsCutOffIsOutvoted(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.StartThree(t))
	// The client picks the broker that it asks. Each time that is the wrong one, it backs off five times before it tells.
	s.cfg.franz = []kgo.Opt{kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond })}
	const cutOff = 0 // and the only seed
	s.broker.Create(s.topic, 1)
	old := s.metadata()
	s.broker.Delete(s.topic)
	s.seed(1, 10)
	require.NoError(s, s.broker.MoveTopicPartition(s.topic, 0, 1))
	s.cfg.Checkpoint.OnOutOfRange = checkpoint.Earliest
	first := s.start(nil)
	first.untilStored(10)
	first.stop()
	s.broker.Fill(s.topic, 0, 2)

	s.answerMetadata(old, func() bool { return s.broker.CurrentNode() == cutOff })
	r := s.start(nil)
	r.untilStored(12)
	r.stop()
	assert.Equal(s, span(10, 12), r.offsets(0))
}

func isForEnd(req kmsg.Request) bool {
	return req.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].Timestamp == -1
}

// answerEnd says that partition 0 ends at end, to the requests for which when holds.
func (s *scene) answerEnd(end int64, when func() bool) {
	s.broker.ControlKey(kmsg.ListOffsets.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if !isForEnd(req) || !when() {
			return nil, nil, false
		}
		s.broker.KeepControl()
		resp := req.ResponseKind().(*kmsg.ListOffsetsResponse)
		resp.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: s.topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: end}}}}
		return resp, nil, true
	})
}

func TestOneOldEndOffsetDecidesNothing(t *testing.T) {
	type setting struct {
		policy checkpoint.Reset
		stored bool
		reply  int32
	}
	eachCaseOnFake(t, map[string]setting{
		"Fail":                     {checkpoint.Fail, true, 1},
		"Earliest":                 {checkpoint.Earliest, true, 1},
		"Latest":                   {checkpoint.Latest, true, 1},
		"nothing stored":           {checkpoint.Latest, false, 1},
		"nothing stored, a second": {checkpoint.Latest, false, 2},
	}, func(s *scene, c setting) {
		s.seed(1, 10)
		if c.stored {
			require.NoError(s, s.store.Save(s.topic, 0, 10))
		}
		s.cfg.Checkpoint.OnMissing, s.cfg.Checkpoint.OnOutOfRange = c.policy, c.policy
		s.answerEnd(4, nth(c.reply))
		r := s.start(nil)
		r.until("it has started", func() bool { return s.stored(0) != absent && s.storedTopicID() != "" })
		s.broker.Fill(s.topic, 0, 2)
		r.untilStored(12)
		r.stop()
		assert.Equal(s, span(10, 12), r.offsets(0))
	})
}

func TestTheBacklogIsReadWhileTheEndIsNotAvailable(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(2, 10)
		require.NoError(s, s.store.Save(s.topic, 1, 4))
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		fault := s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: s.topic, Err: kerr.OffsetNotAvailable, Count: -1, When: isForEnd})
		r := s.start(nil)
		r.untilStored(absent, 10) // Latest cannot do without the end
		fault.Remove()
		r.untilStored(10, 10)
		r.stop()
		assert.Empty(s, r.offsets(0))
		assert.Equal(s, span(4, 10), r.offsets(1))
	})
}

func TestTheClientDoesNotWaitForAnEndThatIsNotAvailable(t *testing.T) {
	t.Parallel()
	s := newScene(t, clients[0], kafkatest.Start(t))
	s.seed(1, 10)
	require.NoError(s, s.store.Save(s.topic, 0, 4))
	s.cfg.franz = []kgo.Opt{kgo.MetadataMinAge(10 * time.Millisecond), kgo.MetadataMaxAge(10 * time.Millisecond)}
	s.store.beforeCommit(func() error { // the start is saved, and then the partition is added
		s.store.heal()
		inFlight := make(chan struct{})
		s.broker.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			if len(req.(*kmsg.MetadataRequest).Topics) == 0 {
				s.broker.DropControl()
				close(inFlight)
				s.broker.SleepControl(func() { time.Sleep(500 * time.Millisecond) })
			}
			return nil, nil, false
		})
		return await(s.Context(), inFlight)
	})
	s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Topic: s.topic, Err: kerr.OffsetNotAvailable, Count: -1, When: isForEnd})
	r := s.start(nil)
	r.untilStored(10)
	r.stop()
	assert.Equal(s, span(4, 10), r.offsets(0))
}

func TestAGoodHeartbeatDoesNotProveMembership(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(1, 10)
		s.useGroup()
		r := s.start(nil)
		r.untilStored(10)

		// As a coordinator does while it loads.
		s.broker.ControlKey(kmsg.Heartbeat.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			s.broker.KeepControl()
			return req.ResponseKind(), nil, true
		})
		s.broker.Evict(s.group)
		_, _, err := s.sql.Claim(s.Context(), s.topic, 0)
		require.NoError(s, err)
		s.broker.Fill(s.topic, 0, 1)
		r.untilLogged("does not confirm")
		r.stop()
		assert.EqualValues(s, 1, s.store.claims.count.Load())
	})
}

func TestRecordsThatDoNotFitInAFetchAreNotPassedOver(t *testing.T) {
	eachClient(t, func(s *scene) {
		const partitions, each = 12, 2
		s.broker.Create(s.topic, partitions)
		for range each {
			var records []*kgo.Record
			for p := range int32(partitions) {
				records = append(records, &kgo.Record{Topic: s.topic, Partition: p, Value: noise(900 << 10)})
			}
			s.broker.Produce(records...)
		}
		r := s.start(nil)
		r.untilHandled(partitions * each)
		r.stop()
		assert.Len(s, r.handled(), partitions*each)
	})
}

// emptyLastBatch answers a fetch at 5 as if compaction had removed 5 to 9 of 10 records.
func (s *scene) emptyLastBatch() {
	empty := (&kmsg.RecordBatch{FirstOffset: 5, Length: 49, Magic: 2, LastOffsetDelta: 4, ProducerID: -1}).AppendTo(nil)
	binary.BigEndian.PutUint32(empty[17:], crc32.Checksum(empty[21:], crc32.MakeTable(crc32.Castagnoli)))
	s.broker.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		topics := req.(*kmsg.FetchRequest).Topics
		if len(topics) == 0 || topics[0].Partitions[0].FetchOffset != 5 {
			return nil, nil, false
		}
		s.broker.KeepControl()
		p := kmsg.NewFetchResponseTopicPartition()
		p.HighWatermark, p.RecordBatches = 10, empty
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{Topic: s.topic, TopicID: topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
		return resp, nil, true
	})
}

func TestThePositionPassesALastBatchThatCompactionHasEmptied(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(1, 10)
		require.NoError(s, s.store.Save(s.topic, 0, 5))
		s.emptyLastBatch()
		r := s.start(nil)
		r.untilStored(10)
		s.broker.Fill(s.topic, 0, 1)
		r.untilStored(11)
		r.stop()
		assert.Equal(s, span(10, 11), r.offsets(0))
	})
}

func TestASilentBrokerHoldsBackOnlyItsOwnPartitions(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*scene){"direct": func(*scene) {}, "in a group": (*scene).useGroup} {
		t.Run(name, func(t *testing.T) {
			eachClientOn(t, kafkatest.StartThree, func(s *scene) {
				prepare(s)
				s.seed(3, 10)
				silent := (s.broker.CoordinatorFor(s.group) + 1) % 3
				addrs := s.broker.ListenAddrs()
				for p := range int32(3) {
					require.NoError(s, s.broker.MoveTopicPartition(s.topic, p, (silent+1+p)%3))
				}
				s.cfg.Broker = strings.Join([]string{addrs[silent], addrs[(silent+1)%3]}, ",")
				var answering atomic.Bool
				s.broker.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
					s.broker.KeepControl()
					return nil, nil, s.broker.CurrentNode() == silent && !answering.Load()
				})
				began := time.Now()
				r := s.start(nil)
				r.untilStored(10, 10)
				s.Logf("the other brokers' records took %v", time.Since(began))
				assert.Empty(s, r.offsets(2))
				answering.Store(true)
				r.untilStored(10, 10, 10)
				r.stop()
				assert.Len(s, r.handled(), 30)
			})
		})
	}
}

func TestADeletedTopicCostsNoClaimsAndNoFetches(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(20, 1)
		s.useGroup()
		r := s.start(nil)
		r.untilHandled(20)
		s.broker.Delete(s.topic)
		r.untilLogged("does not exist")

		// The consumer's own looks at the metadata are the clock.
		looks := s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Observe: true, Count: -1})
		r.until("things have settled", func() bool { return looks.Hits() > 10 })
		claims, fetches := s.store.claims.count.Load(), s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Observe: true, Count: -1})
		r.until("some time has passed", func() bool { return looks.Hits() > 25 })
		assert.Equal(s, claims, s.store.claims.count.Load())
		assert.LessOrEqual(s, fetches.Hits(), 1)
		r.stop()
	})
}

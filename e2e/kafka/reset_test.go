package kafka

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

var policies = map[string]checkpoint.Reset{
	"default": 0, "Earliest": checkpoint.Earliest, "Latest": checkpoint.Latest, "Fail": checkpoint.Fail,
}

func TestOnMissingChoosesTheStart(t *testing.T) {
	eachCase(t, policies, func(s *scene, policy checkpoint.Reset) {
		s.seed(1, 30)
		s.broker.Trim(s.topic, 0, 20)
		s.cfg.Checkpoint.OnMissing = policy
		r := s.start(nil)
		if policy == checkpoint.Fail {
			require.ErrorIs(s, r.wait(), checkpoint.ErrNoOffset)
			assert.ErrorContains(s, r.err, "OnMissing")
			assert.Empty(s, r.handled())
			assert.EqualValues(s, absent, s.stored(0))
			return
		}
		r.untilStored(30)
		s.broker.Fill(s.topic, 0, 2)
		r.untilStored(32)
		r.stop()
		if policy == checkpoint.Latest {
			assert.Equal(s, span(30, 32), r.offsets(0))
		} else {
			assert.Equal(s, span(20, 32), r.offsets(0))
		}
	})
}

// mishap makes position 17 unusable, and leaves a log from start to end.
type mishap struct {
	want       error
	start, end int64
	// prepare gets a log of 12 records, to which 5 are added before happen.
	prepare func(*scene) (happen func())
}

func recreate(records int) func(*scene) func() {
	return func(s *scene) func() {
		return func() {
			s.broker.Delete(s.topic)
			s.seed(1, records)
		}
	}
}

var mishaps = map[string]mishap{
	"below the start": {checkpoint.ErrOutOfRange, 25, 37, func(s *scene) func() {
		return func() {
			s.broker.Fill(s.topic, 0, 20)
			s.broker.Trim(s.topic, 0, 25)
		}
	}},
	"past the end":      {checkpoint.ErrOutOfRange, 0, 12, func(s *scene) func() { return s.broker.Backup() }},
	"recreated longer":  {checkpoint.ErrTopicRecreated, 0, 41, recreate(41)},
	"recreated shorter": {checkpoint.ErrTopicRecreated, 0, 13, recreate(13)},
}

func TestUnusableOffsetFollowsOnOutOfRange(t *testing.T) {
	t.Parallel()
	for when, running := range map[string]bool{"at the start": false, "while running": true} {
		for what, m := range mishaps {
			for name, policy := range policies {
				t.Run(when+"/"+what+"/"+name, func(t *testing.T) {
					test := func(s *scene) { testMishap(s, m, policy, running) }
					eachClientOn(t, kafkatest.StartOnDisk, test)
					if !running && what != "past the end" {
						runClients(t, "@apache", kafkatest.Apache, test)
					}
				})
			}
		}
	}
}

func testMishap(s *scene, m mishap, policy checkpoint.Reset, running bool) {
	s.seed(1, 12)
	happen := m.prepare(s)
	s.broker.Fill(s.topic, 0, 5)
	oldID := s.broker.TopicID(s.topic)
	s.cfg.Checkpoint.OnOutOfRange = policy
	r := s.start(nil)
	r.untilStored(17)

	var want []int64
	if running {
		want = span(0, 17)
		s.broker.WithoutFetches(happen)
	} else {
		r.stop()
		happen()
		r = s.start(nil)
	}

	if policy == 0 || policy == checkpoint.Fail {
		require.ErrorIs(s, r.wait(), m.want)
		for _, number := range []int64{17, m.start} {
			assert.Regexp(s, `\b`+strconv.FormatInt(number, 10)+`\b`, r.err.Error())
		}
		assert.ErrorContains(s, r.err, s.topic)
		assert.ErrorContains(s, r.err, "OnOutOfRange")
		assert.Equal(s, want, r.offsets(0))
		assert.EqualValues(s, 17, s.stored(0))
		assert.Equal(s, oldID, s.storedTopicID())
		return
	}

	r.untilStored(m.end)
	s.broker.Fill(s.topic, 0, 2)
	r.untilStored(m.end + 2)
	r.stop()
	from := m.start
	if policy == checkpoint.Latest {
		from = m.end
		if running && oldID != s.broker.TopicID(s.topic) {
			from = r.offsets(0)[17] // it may have seen the new topic before that was filled
		}
	}
	assert.Equal(s, append(want, span(from, m.end+2)...), r.offsets(0))
	assert.Equal(s, s.broker.TopicID(s.topic), s.storedTopicID())
	assert.Contains(s, s.log.String(), "reset")
}

func TestRecordsDeletedBetweenTheCheckAndTheFirstFetchAreNotSkipped(t *testing.T) {
	// A client that lacks the partition's metadata may fit its offset to the log.
	eachCaseOnFake(t, map[string]bool{"with metadata": false, "metadata is late": true}, func(s *scene, late bool) {
		s.seed(1, 30)
		// The start is saved after the bounds were read, and before any fetch.
		s.store.beforeCommit(func() error {
			s.store.heal()
			if late {
				s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: s.topic, Err: kerr.LeaderNotAvailable})
			}
			return s.broker.DeleteRecords(s.topic, 0, 20)
		})
		r := s.start(func(context.Context, *run, record) error { return errHandler })
		require.ErrorIs(s, r.wait(), checkpoint.ErrOutOfRange)
		assert.Zero(s, s.stored(0))
	})
}

func TestLogThatWasTruncatedAndGrewAgainIsNoticed(t *testing.T) {
	t.Parallel()
	for name, policy := range policies {
		t.Run(name, func(t *testing.T) {
			eachClientOn(t, kafkatest.StartOnDisk, func(s *scene) {
				s.seed(1, 12)
				restore := s.broker.Backup()
				s.broker.Fill(s.topic, 0, 5)
				s.cfg.Checkpoint.OnOutOfRange = policy
				r := s.start(nil)
				r.untilStored(17)
				s.broker.WithoutFetches(func() {
					restore()
					s.broker.ShufflePartitionLeaders() // a new leader epoch, as after an unclean election
					s.broker.Fill(s.topic, 0, 20)
				})
				if policy == 0 || policy == checkpoint.Fail {
					require.ErrorIs(s, r.wait(), checkpoint.ErrOutOfRange)
					assert.Regexp(s, `\b12\b.*\b17\b`, r.err.Error())
					assert.Equal(s, span(0, 17), r.offsets(0))
					return
				}
				r.untilStored(32)
				r.stop()
				assert.Equal(s, append(span(0, 17), span(12, 32)...), r.offsets(0))
			})
		})
	}
}

func TestTruncationIsNoticedAfterAFailedFetch(t *testing.T) {
	eachClientOn(t, kafkatest.StartOnDisk, func(s *scene) {
		s.seed(1, 12)
		restore := s.broker.Backup()
		s.broker.Fill(s.topic, 0, 5)
		r := s.start(nil)
		r.untilStored(17)
		s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Topic: s.topic, Err: kerr.UnknownServerError})
		r.untilLogged("reading a partition failed")
		s.broker.WithoutFetches(func() {
			restore()
			s.broker.ShufflePartitionLeaders()
			s.broker.Fill(s.topic, 0, 20)
		})
		require.ErrorIs(s, r.wait(), checkpoint.ErrOutOfRange)
		assert.Equal(s, span(0, 17), r.offsets(0))
	})
}

func TestTopicRecreatedUnderLiveFetchesIsNeverReadFromTheOldOffset(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 17)
		r := s.start(nil)
		r.untilStored(17)
		recreate(41)(s)()
		require.ErrorIs(s, r.wait(), checkpoint.ErrTopicRecreated)
		assert.Equal(s, span(0, 17), r.offsets(0))
		assert.EqualValues(s, 17, s.stored(0))
	})
}

func TestTopicRecreatedWithFewerPartitionsIsReadAgainUnderEarliest(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(3, 5)
		s.cfg.Checkpoint.OnOutOfRange = checkpoint.Earliest
		r := s.start(nil)
		r.untilStored(5, 5, 5)
		recreate(8)(s)()
		r.untilStored(8)
		s.broker.Grow(s.topic, 2)
		s.broker.Fill(s.topic, 1, 9)
		r.untilStored(8, 9)
		r.stop()
		assert.Equal(s, append(span(0, 5), span(0, 8)...), r.offsets(0))
		assert.Equal(s, append(span(0, 5), span(0, 9)...), r.offsets(1))
	})
}

func TestCorruptPositionIsNeverTakenForAMissingOne(t *testing.T) {
	eachCase(t, policies, func(s *scene, policy checkpoint.Reset) {
		s.seed(1, 10)
		path := filepath.Join(s.useFileStore(), s.topic, "0.offset")
		require.NoError(s, s.store.Save(s.topic, 0, 4))
		require.NoError(s, os.WriteFile(path, []byte("4x\n"), 0o666))
		s.cfg.Checkpoint.OnMissing, s.cfg.Checkpoint.OnOutOfRange = policy, policy

		r := s.start(nil)
		require.ErrorIs(s, r.wait(), offsetstore.ErrCorrupt)
		assert.ErrorContains(s, r.err, path)
		assert.Empty(s, r.handled())
		content, err := os.ReadFile(path)
		require.NoError(s, err)
		assert.Equal(s, "4x\n", string(content))
	})
}

func TestRecreationIsNoticedOnAStoreWithoutTopicIDs(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.store.Store = offsetstore.Adapt(offsetstore.NewMemoryStore())
		s.seed(1, 10)
		r := s.start(nil)
		r.untilStored(10)
		s.broker.WithoutFetches(recreate(15)(s))
		require.ErrorIs(s, r.wait(), checkpoint.ErrTopicRecreated)
		assert.Equal(s, span(0, 10), r.offsets(0))
	})
}

package checkpoint_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/filetest"
)

var errBroker = errors.New("the broker is away")

// scene is a cluster whose logs run from 0 to 1,000, a store, and the settings of the next start.
type scene struct {
	*testing.T
	dir   string
	files *offsetstore.FileStore
	store offsetstore.Store
	cfg   checkpoint.Config
	sub   checkpoint.Subscription

	endsInMarker bool

	mu         sync.Mutex
	topics     map[string]checkpoint.Topic
	commits    map[int32]offsetstore.Position // of topic, in any group
	leaderless map[int32]bool
	awayUntil  time.Time // the coordinator
}

func inScene(t *testing.T, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scene{T: t, dir: t.TempDir(), topics: map[string]checkpoint.Topic{topic: {ID: "id", Partitions: 2}}, commits: map[int32]offsetstore.Position{}}
		s.files = filetest.Open(t, s.dir)
		s.store = s.files
		s.sub = checkpoint.Subscription{Group: "billing", Topics: s.listTopics, Bounds: s.bounds, Committed: s.committed, Patience: time.Minute}
		test(s)
	})
}

func (s *scene) listTopics(context.Context) (map[string]checkpoint.Topic, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.topics), nil
}

func (s *scene) bounds(_ context.Context, topic string, partition int32) (checkpoint.Bounds, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leaderless[partition] {
		return checkpoint.Bounds{}, errBroker
	}
	bounds := checkpoint.Bounds{End: 1000, TopicID: s.topics[topic].ID, Partitions: s.topics[topic].Partitions}
	if s.endsInMarker {
		bounds.Watch, bounds.Markers = true, markerAt999{}
	}
	return bounds, nil
}

type markerAt999 struct{}

func (markerAt999) Pass(_ context.Context, p offsetstore.Position) (offsetstore.Position, error) {
	if p.Offset == 999 {
		p.Offset, p.Epoch = 1000, offsetstore.Epoch{Number: 3, Offset: 1000}
	}
	return p, nil
}

func (s *scene) committed(context.Context, string) ([]offsetstore.Position, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.awayUntil) {
		return nil, errBroker
	}
	return slices.Collect(maps.Values(s.commits)), nil
}

func (s *scene) commit(positions []offsetstore.Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range positions {
		s.commits[p.Partition] = p
	}
	return nil
}

// foreign is another program's commit of partition 0.
func (s *scene) foreign(offset int64, epoch offsetstore.Epoch) {
	_ = s.commit([]offsetstore.Position{{Topic: topic, Offset: offset, Epoch: epoch, Metadata: "theirs"}})
}

// run is one life of a consumer, of at most two minutes.
func (s *scene) run(life func(context.Context, *checkpoint.Subscriber) error) error {
	c := open(s.T, s.store, s.cfg)
	defer func() { require.NoError(s, c.Close(ctx)) }()
	limited := within(s.T, 2*time.Minute)
	subscriber, err := c.Subscribe(limited, s.sub)
	if err != nil {
		return err
	}
	return life(limited, subscriber)
}

func (s *scene) start(topic string, partition int32) (next int64, _ error) {
	err := s.run(func(ctx context.Context, subscriber *checkpoint.Subscriber) error {
		p, err := subscriber.Claim(ctx, topic, partition)
		if err == nil {
			next = p.Next()
		}
		return err
	})
	return next, err
}

func (s *scene) startsAt(want int64, topic string, partition int32) {
	s.Helper()
	next, err := s.start(topic, partition)
	require.NoError(s, err)
	require.Equal(s, want, next)
}

// mirror consumes partition 0 up to an offset, and mirrors that.
func (s *scene) mirror(next int64) error {
	s.sub.Mirror = "billing"
	return s.run(func(ctx context.Context, subscriber *checkpoint.Subscriber) error {
		p, err := subscriber.Claim(ctx, topic, 0)
		if err != nil {
			return err
		}
		require.NoError(s, errors.Join(p.Mark(next, ""), p.Commit(ctx)))
		return subscriber.Mirror(ctx, []offsetstore.Position{p.Stored()}, s.commit)
	})
}

func (s *scene) startHistoryAfresh() {
	require.NoError(s, os.RemoveAll(filepath.Join(s.dir, "@history")))
}

func TestAnotherProgramsOffsetIsTakenOverOnce(t *testing.T) {
	for name, change := range map[string]func(*scene){
		"Group":            func(*scene) {},
		"Mirror":           func(s *scene) { s.sub.Group, s.sub.Mirror = "", "billing" },
		"NoHistory":        func(s *scene) { s.cfg.NoHistory = true },
		"a failed look-up": func(s *scene) { s.awayUntil = time.Now().Add(90 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				change(s)
				s.foreign(600, offsetstore.Epoch{Offset: 600})
				s.startsAt(600, topic, 0)
				require.Equal(s, offsetstore.Position{Topic: topic, Offset: 600, TopicID: "id"}, position(s, s.store, 0), "its epoch and metadata are not ours")

				require.NoError(s, s.store.Delete(ctx, topic, 0))
				s.startHistoryAfresh()
				s.startsAt(0, topic, 0)
			})
		})
	}
}

func TestAPositionThatWasDeletedBeforeThereWereFactsDoesNotComeBack(t *testing.T) {
	inScene(t, func(s *scene) {
		s.foreign(600, offsetstore.Epoch{})
		require.NoError(s, history.Append(ctx, s.files, history.Note{Position: offsetstore.Position{Topic: topic, Offset: 600}, At: time.Now(), Why: history.Stopped}))
		s.startsAt(0, topic, 0)
	})
}

func TestAStoreServesOneGroup(t *testing.T) {
	inScene(t, func(s *scene) {
		s.startsAt(0, topic, 0)
		s.startHistoryAfresh()
		s.sub.Group = "audit"
		_, err := s.start(topic, 1)
		require.ErrorIs(s, err, offsetstore.ErrInvalid)
		require.Regexp(s, `"audit".*"billing".*offsetstore copy`, err.Error())
		s.sub.Group = ""
		s.startsAt(0, topic, 1)
	})
}

func TestOfGroupsThatStartAtOnceOneGetsTheStore(t *testing.T) {
	for range 20 {
		inScene(t, func(s *scene) {
			errs := make([]error, 3)
			var starting sync.WaitGroup
			for i := range errs {
				c, sub := open(s.T, s.store, s.cfg), s.sub
				sub.Group = string(rune('a' + i))
				starting.Go(func() { _, errs[i] = c.Subscribe(ctx, sub) })
			}
			starting.Wait()
			require.Len(s, slices.DeleteFunc(errs, func(err error) bool { return err != nil }), 1)
		})
	}
}

func TestALostStoreIsRefusedBeforeAnyWrite(t *testing.T) {
	inScene(t, func(s *scene) {
		require.NoError(s, s.mirror(600))
		require.NoError(s, s.store.Delete(ctx, topic, 0))
		s.startsAt(0, topic, 1) // an operator's doing, and no loss

		empty := filetest.Open(s.T, s.TempDir())
		s.store = empty
		for _, s.cfg.OnMissing = range []checkpoint.Reset{0, checkpoint.Latest, checkpoint.Fail} {
			_, err := s.start(topic, 1)
			require.ErrorIs(s, err, checkpoint.ErrNoOffset)
			require.ErrorContains(s, err, "not mounted")
		}
		pages, err := empty.ListHistory(ctx)
		require.NoError(s, err)
		require.Empty(s, pages)

		s.cfg.OnMissing = checkpoint.Earliest
		s.startsAt(0, topic, 0)
	})
}

func TestALostStoreIsRefusedForATopicThatIsAddedLater(t *testing.T) {
	inScene(t, func(s *scene) {
		require.NoError(s, s.mirror(600))
		s.store = filetest.Open(s.T, s.TempDir())
		s.sub.Topics = func(context.Context) (map[string]checkpoint.Topic, error) { return map[string]checkpoint.Topic{}, nil }
		_, err := s.start(topic, 0)
		require.ErrorIs(s, err, checkpoint.ErrNoOffset)
	})
}

func TestAMirroredOffsetThatWasChangedIsAnError(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*scene)
		want   error
	}{
		"by Kafka's tool":            {func(s *scene) { s.foreign(200, offsetstore.Epoch{}) }, checkpoint.ErrMirrorChanged},
		"by a tool that keeps a tag": {func(s *scene) { p := s.commits[0]; p.Offset = 200; s.commits[0] = p }, checkpoint.ErrMirrorChanged},
		"to the stored offset":       {func(s *scene) { s.foreign(600, offsetstore.Epoch{}) }, nil},
		"by a release without a tag": {func(s *scene) { s.foreign(550, offsetstore.Epoch{Number: 2, Offset: 550}) }, nil},
		"removed":                    {func(s *scene) { delete(s.commits, 0) }, nil},
		"left behind by the store":   {func(s *scene) { require.NoError(s, s.store.Save(topic, 0, 100)) }, nil},
		"and set in the store too": {func(s *scene) {
			s.foreign(200, offsetstore.Epoch{})
			require.NoError(s, s.store.Save(topic, 0, 200))
		}, nil},
		"before any commit of ours": {func(s *scene) {
			require.NoError(s, os.RemoveAll(filepath.Join(s.dir, "@facts")))
			s.foreign(200, offsetstore.Epoch{})
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				require.NoError(s, s.mirror(600))
				tc.change(s)
				err := s.mirror(700)
				if require.ErrorIs(s, err, tc.want); err != nil {
					require.Regexp(s, `600.*200.*set orders 0 200.*--group billing delete --topic orders:0`, err.Error())
					require.EqualValues(s, 600, stored(s, s.store))
					require.EqualValues(s, 200, s.commits[0].Offset)
				}
			})
		})
	}
}

func TestNothingIsMirroredUntilKafkaHasToldWhatIsThere(t *testing.T) {
	inScene(t, func(s *scene) {
		require.NoError(s, s.mirror(600))
		s.foreign(200, offsetstore.Epoch{})
		s.awayUntil = time.Now().Add(time.Minute)
		require.NoError(s, s.run(func(ctx context.Context, subscriber *checkpoint.Subscriber) error {
			p, err := subscriber.Claim(ctx, topic, 0)
			require.NoError(s, err)
			require.ErrorIs(s, subscriber.Mirror(ctx, []offsetstore.Position{p.Stored()}, s.commit), errBroker)
			pass(time.Minute)
			require.ErrorIs(s, subscriber.Mirror(ctx, []offsetstore.Position{p.Stored()}, s.commit), checkpoint.ErrMirrorChanged)
			return nil
		}))
		require.EqualValues(s, 200, s.commits[0].Offset)
	})
}

func TestLatestSparesWhatCameAfterTheFirstStart(t *testing.T) {
	inScene(t, func(s *scene) {
		s.cfg.OnMissing, s.sub.Patterns = checkpoint.Latest, []*regexp.Regexp{regexp.MustCompile("^ord")}
		s.topics["awaited"] = checkpoint.Topic{}
		s.startsAt(1000, topic, 0)
		s.startHistoryAfresh()
		for _, name := range []string{topic, "orders-eu", "awaited", "added-to-the-settings"} {
			s.topics[name] = checkpoint.Topic{ID: "id", Partitions: 3}
		}
		s.startsAt(0, topic, 2)
		s.startsAt(0, "orders-eu", 0)
		s.startsAt(0, "awaited", 0)
		s.startsAt(1000, "added-to-the-settings", 0)
		s.startsAt(1000, topic, 1) // which the first start did not get to

		s.topics[topic] = checkpoint.Topic{ID: "id", Partitions: 4}
		s.cfg.OnMissing = checkpoint.Fail
		_, err := s.start(topic, 3)
		require.ErrorIs(s, err, checkpoint.ErrNoOffset)
	})
}

func TestALoopOfOnesOwnKnowsANewPartitionToo(t *testing.T) {
	inScene(t, func(s *scene) {
		for partition, want := range []int64{1000, 1000, 0} {
			c := open(s.T, s.store, checkpoint.Config{OnMissing: checkpoint.Latest})
			p, err := c.Assign(ctx, topic, int32(partition), func(ctx context.Context) (checkpoint.Bounds, error) { return s.bounds(ctx, topic, 0) })
			require.NoError(s, err)
			require.Equal(s, want, p.Next())
			require.NoError(s, c.Close(ctx))
			s.topics[topic] = checkpoint.Topic{ID: "id", Partitions: 3}
		}
	})
}

func TestALoopOfOnesOwnKnowsANewPartitionByAnOlderStoresPositions(t *testing.T) {
	inScene(t, func(s *scene) {
		require.NoError(s, s.store.Save(topic, 0, 1000))
		c := open(s.T, s.store, checkpoint.Config{OnMissing: checkpoint.Latest})
		p, err := c.Assign(ctx, topic, 1, func(ctx context.Context) (checkpoint.Bounds, error) { return s.bounds(ctx, topic, 1) })
		require.NoError(s, err)
		require.Zero(s, p.Next())
		require.NoError(s, c.Close(ctx))
	})
}

// troubledPages is a FileStore whose pages fail until a time.
type troubledPages struct {
	*offsetstore.FileStore
	reading, writing error
	until            time.Time
}

func (s *troubledPages) ListHistory(ctx context.Context) (map[string]int64, error) {
	if s.reading != nil && time.Now().Before(s.until) {
		return nil, s.reading
	}
	return s.FileStore.ListHistory(ctx)
}

func (s *troubledPages) WriteHistory(ctx context.Context, page string, data []byte) error {
	if s.writing != nil && time.Now().Before(s.until) {
		return s.writing
	}
	return s.FileStore.WriteHistory(ctx, page, data)
}

func TestAStoreWithoutFactsSkipsNothingNewAndReplaysNothingOld(t *testing.T) {
	forever := time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, store := range map[string]func(*offsetstore.FileStore) offsetstore.Store{
		"no pages":    func(s *offsetstore.FileStore) offsetstore.Store { return wrapped(s) },
		"two methods": func(s *offsetstore.FileStore) offsetstore.Store { return offsetstore.Adapt(s) },
		"may not write": func(s *offsetstore.FileStore) offsetstore.Store {
			return &troubledPages{s, nil, fs.ErrPermission, forever}
		},
		"pages that fail": func(s *offsetstore.FileStore) offsetstore.Store { return &troubledPages{s, errDisk, errDisk, forever} },
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				s.store, s.cfg.OnMissing = store(s.files), checkpoint.Latest
				s.topics[topic] = checkpoint.Topic{ID: "id", Partitions: 3}
				s.startsAt(1000, topic, 0)
				s.startsAt(1000, topic, 1)

				s.topics[topic], s.leaderless = checkpoint.Topic{ID: "id", Partitions: 5}, map[int32]bool{3: true}
				_, err := s.start(topic, 4)
				require.ErrorIs(s, err, context.DeadlineExceeded)
				s.leaderless = nil
				s.startsAt(0, topic, 4)
				s.startsAt(0, topic, 3)
				s.startsAt(1000, topic, 2)
			})
		})
	}
}

func TestAnOlderStoreShowsItsFirstStartByItsPositions(t *testing.T) {
	inScene(t, func(s *scene) {
		s.cfg.OnMissing, s.topics[topic] = checkpoint.Latest, checkpoint.Topic{ID: "id", Partitions: 4}
		require.NoError(s, s.store.Save(topic, 1, 1000))
		s.startsAt(0, topic, 3)
		s.startsAt(0, topic, 2)
		s.startsAt(1000, topic, 0)
	})
}

func TestPagesThatFailForAMomentAreNotTakenForNone(t *testing.T) {
	inScene(t, func(s *scene) {
		s.cfg.OnMissing, s.sub.Group, s.sub.Patterns = checkpoint.Latest, "", []*regexp.Regexp{regexp.MustCompile("^ord")}
		s.startsAt(1000, topic, 0)
		s.topics["orders-eu"] = checkpoint.Topic{ID: "eu", Partitions: 1}
		s.store = &troubledPages{s.files, errDisk, nil, time.Now().Add(8 * time.Second)}
		s.startsAt(0, "orders-eu", 0)
	})
}

func TestAClaimWaitsForTheLogForEverAndForTheStoreForItsPatience(t *testing.T) {
	inScene(t, func(s *scene) {
		var log strings.Builder
		var monitor checkpoint.Monitor
		store := newStore()
		s.store, s.cfg.Monitor, s.cfg.Logger, s.leaderless = store, &monitor, textLogger(&log), map[int32]bool{0: true}
		time.AfterFunc(90*time.Second, func() { assert.ErrorIs(s, monitor.Healthy(time.Minute), errBroker) })
		_, err := s.start(topic, 0)
		require.ErrorIs(s, err, context.DeadlineExceeded)
		require.Equal(s, 4, strings.Count(log.String(), "level=WARN"), "twice a minute")

		s.cfg.Logger = nil
		store.fail(errDisk, false)
		began := time.Now()
		_, err = s.start(topic, 1)
		require.ErrorIs(s, err, errDisk)
		require.InDelta(s, 61, time.Since(began).Seconds(), 1)
	})
}

func TestHiddenMarkersArePassedWhenIdleAndAtTheLastCommit(t *testing.T) {
	for _, idle := range []time.Duration{0, 5 * time.Second} {
		inScene(t, func(s *scene) {
			s.endsInMarker = true
			require.NoError(s, s.run(func(ctx context.Context, subscriber *checkpoint.Subscriber) error {
				p, err := subscriber.Claim(ctx, topic, 0)
				require.NoError(s, err)
				pass(idle)
				require.Zero(s, p.Next())
				require.NoError(s, p.Mark(999, "last"))
				pass(idle)
				require.Equal(s, idle > 0, stored(s, s.store) == 1000)
				return nil
			}))
			want := offsetstore.Position{Topic: topic, Offset: 1000, TopicID: "id", Metadata: "last", Epoch: offsetstore.Epoch{Number: 3, Offset: 1000}}
			require.Equal(s, want, position(s, s.store, 0))
		})
	}
}

func TestTheTagHasFormat1(t *testing.T) {
	stored := offsetstore.Position{Offset: 42, Epoch: offsetstore.Epoch{Number: 7, Offset: 42}}
	require.Equal(t, "offsetstore: copy of offset 42, epoch 7", checkpoint.Tag(stored))
	believed, ours := checkpoint.Untag(offsetstore.Position{Offset: 42, Metadata: "offsetstore: copy of offset 42, epoch 7"})
	require.True(t, ours)
	require.Equal(t, stored, believed)

	believed, ours = checkpoint.Untag(offsetstore.Position{Offset: 42, Metadata: "offsetstore: copy of offset 42, epoch -1", Epoch: stored.Epoch})
	require.True(t, ours)
	require.Zero(t, believed.Epoch)

	stored.Metadata = "mine;"
	believed, ours = checkpoint.Untag(offsetstore.Position{Offset: 42, Metadata: "mine;offsetstore: offset 42, epoch 7"})
	require.False(t, ours)
	require.Equal(t, stored, believed)
}

func TestAnOffsetThatWentWithItsTopicIsNotTakenOver(t *testing.T) {
	inScene(t, func(s *scene) {
		s.foreign(600, offsetstore.Epoch{})
		s.sub.Bounds = func(ctx context.Context, name string, partition int32) (checkpoint.Bounds, error) {
			s.mu.Lock()
			s.topics[topic] = checkpoint.Topic{ID: "another", Partitions: 2}
			clear(s.commits)
			s.mu.Unlock()
			return s.bounds(ctx, name, partition)
		}
		s.startsAt(0, topic, 0)
	})
}

package checkpoint_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// slowStore takes 10 ms for each call, and refuses writes to one partition.
type slowStore struct {
	*offsetstore.MemoryStore
	refused int32

	mu                  sync.Mutex
	open, most, commits int
}

func (s *slowStore) call(commits int) {
	count := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open += n
		s.most = max(s.most, s.open)
		s.commits += max(0, n*commits)
	}
	count(1)
	time.Sleep(10 * time.Millisecond)
	count(-1)
}

func (s *slowStore) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	s.call(0)
	return s.MemoryStore.Get(ctx, topic, partition)
}

func (s *slowStore) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	s.call(1)
	for _, p := range positions {
		if p.Partition == s.refused {
			return errDisk
		}
	}
	return s.MemoryStore.Commit(ctx, positions...)
}

func inCrowd(n int, act func(i int32)) {
	var crowd sync.WaitGroup
	for i := range int32(n) {
		crowd.Go(func() { act(i) })
	}
	crowd.Wait()
}

func TestACrowdOfPartitionsSharesFewCallsOfTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &slowStore{MemoryStore: offsetstore.NewMemoryStore(), refused: -1}
		c := open(t, s, byHand)
		parts := make([]*checkpoint.Partition, 300)
		inCrowd(len(parts), func(i int32) { parts[i] = assign(t, c, i) })
		assert.LessOrEqual(t, s.most, 24)

		s.commits = 0
		inCrowd(len(parts), func(i int32) { assert.NoError(t, parts[i].Seek(ctx, 5)) })
		assert.LessOrEqual(t, s.commits, 16)

		s.refused = 200
		inCrowd(len(parts), func(i int32) {
			assert.Equal(t, i == s.refused, parts[i].Seek(ctx, 6) != nil, "one caller's failure is not another's")
		})
		parts[s.refused].Lose()
		pass(time.Minute) // for the retry that is under way
		assert.LessOrEqual(t, s.most, 24)
	})
}

func TestRevokingManyIsOneBatchThatIsRetried(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		q := assign(t, c, 1)
		require.NoError(t, p.Advance(3))
		require.NoError(t, q.Advance(4))
		s.fail(errDisk, false)
		time.AfterFunc(20*time.Second, func() { s.take(); s.fail(nil, false) })
		require.NoError(t, c.Revoke(ctx, p, q))
		writes := s.written()
		require.Len(t, writes, 1)
		assert.ElementsMatch(t, []offsetstore.Position{{Topic: topic, Offset: 3}, {Topic: topic, Partition: 1, Offset: 4}}, writes[0])
		assert.ErrorIs(t, q.Err(), checkpoint.ErrRevoked)
	})
}

func TestRecordsThatCannotBeGivenBackAreNamed(t *testing.T) {
	for name, end := range map[string]func(*checkpoint.Checkpointer, *checkpoint.Partition) error{
		"Revoke":      func(_ *checkpoint.Checkpointer, p *checkpoint.Partition) error { return p.Revoke(ctx) },
		"Revoke many": func(c *checkpoint.Checkpointer, p *checkpoint.Partition) error { return c.Revoke(ctx, p) },
		"Close":       func(c *checkpoint.Checkpointer, _ *checkpoint.Partition) error { return c.Close(ctx) },
	} {
		bubble(t, atMostOnce, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
			require.NoError(t, p.Process(ctx, 50, func() error { return p.GiveBack(20) }))
			s.fail(errDisk, false)
			err := end(c, p)
			assert.ErrorIs(t, err, errDisk, name)
			assert.ErrorIs(t, err, checkpoint.ErrRecordsLost, name)
			assert.ErrorContains(t, err, "offsets 20 to 49", name)
			assert.ErrorContains(t, p.GiveBack(10), "offsets 10 to 49", name)
		})
	}
}

func TestTransactIsTheOnlyWriteAndAFailedOneMovesNothing(t *testing.T) {
	bubble(t, checkpoint.Config{}, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		expect := func(wantFrom, wantTo int64, result error) func(int64, offsetstore.Position) error {
			return func(from int64, to offsetstore.Position) error {
				assert.Equal(t, []int64{wantFrom, wantTo}, []int64{from, to.Offset})
				return result
			}
		}
		require.NoError(t, p.Transact(ctx, 10, expect(0, 10, nil)))
		require.Equal(t, errHandler, p.Transact(ctx, 20, expect(10, 20, errHandler)))
		require.NoError(t, p.Transact(ctx, 15, expect(10, 15, nil)))
		require.ErrorIs(t, p.Transact(ctx, 14, nil), offsetstore.ErrInvalid)
		pass(time.Minute)
		assert.EqualValues(t, 15, c.Stats().Partitions[0].Committed)

		require.ErrorIs(t, p.Transact(ctx, 20, expect(15, 20, offsetstore.ErrFenced)), offsetstore.ErrFenced)
		assert.ErrorIs(t, p.Err(), offsetstore.ErrFenced)
		assert.Empty(t, s.written())
	})
}

// briefStore keeps a write in flight for long enough that others queue up.
type briefStore struct{ *offsetstore.MemoryStore }

func (s briefStore) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	time.Sleep(200 * time.Microsecond)
	return s.MemoryStore.Commit(context.WithoutCancel(ctx), positions...)
}

// On the real clock: the flush that takes a queue along must race with those that give up.
func TestFlushesThatGiveUpInTheQueueLeaveTheOthersAlone(t *testing.T) {
	s := briefStore{offsetstore.NewMemoryStore()}
	c := open(t, s, checkpoint.Config{Interval: time.Millisecond})
	inCrowd(300, func(i int32) {
		p := assign(t, c, i)
		for n := range int64(300) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(n*int64(i)%2000)*time.Microsecond)
			_ = p.Seek(ctx, n)
			cancel()
		}
		assert.NoError(t, p.Seek(t.Context(), 1000))
		stored, err := s.Load(topic, i)
		if assert.NoError(t, err) {
			assert.EqualValues(t, 1000, *stored)
		}
	})
}

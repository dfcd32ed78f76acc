package checkpoint_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

func bounds(start, end int64, id string) checkpoint.BoundsFunc {
	return func(context.Context) (checkpoint.Bounds, error) {
		return checkpoint.Bounds{Start: start, End: end, TopicID: id}, nil
	}
}

func TestAssignChoosesTheStartAndSavesIt(t *testing.T) {
	at := func(offset int64, id string) *offsetstore.Position {
		return &offsetstore.Position{Topic: topic, Offset: offset, TopicID: id}
	}
	type config = checkpoint.Config
	log := bounds(100, 200, "new")
	for name, tc := range map[string]struct {
		before, want *offsetstore.Position
		cfg          config
		log          checkpoint.BoundsFunc
		err          error
		says         string
	}{
		"missing":               {log: log, want: at(100, "new")},
		"missing, Latest":       {cfg: config{OnMissing: checkpoint.Latest}, log: log, want: at(200, "new")},
		"missing, Fail":         {cfg: config{OnMissing: checkpoint.Fail}, log: log, err: checkpoint.ErrNoOffset, says: "OnMissing"},
		"no log":                {want: at(0, "")},
		"no log, Latest":        {cfg: config{OnMissing: checkpoint.Latest}, err: offsetstore.ErrInvalid, says: "bounds"},
		"no log keeps the ID":   {before: at(7, "old"), want: at(7, "old")},
		"at the start":          {before: at(100, "new"), log: log, want: at(100, "new")},
		"at the end":            {before: at(200, "new"), log: log, want: at(200, "new")},
		"ID is added":           {before: at(150, ""), log: log, want: at(150, "new")},
		"ID is carried forward": {before: at(150, "old"), log: bounds(100, 200, ""), want: at(150, "old")},
		"below":                 {before: at(99, ""), log: log, err: checkpoint.ErrOutOfRange, says: "99.*100.*200.*OnOutOfRange"},
		"past":                  {before: at(201, ""), log: log, err: checkpoint.ErrOutOfRange, says: "201.*100.*200.*OnOutOfRange"},
		"recreated":             {before: at(150, "old"), log: log, err: checkpoint.ErrTopicRecreated, says: "150.*old.*new.*100.*200.*OnOutOfRange"},
		"below, Latest":         {before: at(99, ""), cfg: config{OnOutOfRange: checkpoint.Latest}, log: log, want: at(200, "new")},
		"past, Earliest":        {before: at(201, ""), cfg: config{OnOutOfRange: checkpoint.Earliest}, log: log, want: at(100, "new")},
		"recreated, Earliest":   {before: at(150, "old"), cfg: config{OnOutOfRange: checkpoint.Earliest}, log: log, want: at(100, "new")},
		"an open transaction": {cfg: config{OnMissing: checkpoint.Latest}, want: at(170, ""), log: func(context.Context) (checkpoint.Bounds, error) {
			return checkpoint.Bounds{End: 200, Unstable: 30}, nil
		}},
		"reversed bounds": {log: bounds(2, 1, ""), err: offsetstore.ErrInvalid, says: "bounds"},
		"negative bounds": {log: bounds(-1, -1, ""), err: offsetstore.ErrInvalid, says: "bounds"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore()
			if tc.before != nil {
				require.NoError(t, s.MemoryStore.Commit(ctx, *tc.before))
			}
			c := open(t, s, tc.cfg)
			p, err := c.Assign(ctx, topic, 0, tc.log)
			require.ErrorIs(t, err, tc.err)
			if tc.err != nil {
				require.Regexp(t, tc.says, err.Error())
				require.NoError(t, c.Close(ctx))
				require.Empty(t, s.written())
				return
			}
			require.Equal(t, tc.want.Offset, p.Next())
			require.Equal(t, *tc.want, position(t, s, 0))
			require.NoError(t, p.Process(ctx, 500, succeed))
			require.Equal(t, *at(500, tc.want.TopicID), position(t, s, 0))
		})
	}
}

func TestBoundsAreTakenAfterTheClaim(t *testing.T) {
	s := newClaimer()
	_, err := open(t, s, byHand).Assign(ctx, topic, 0, func(context.Context) (checkpoint.Bounds, error) {
		require.EqualValues(t, 1, s.tokens[0])
		return checkpoint.Bounds{}, nil
	})
	require.NoError(t, err)
}

func TestAFailedAssignCanBeRepeatedAndAGoodOneCannot(t *testing.T) {
	s := newStore()
	c := open(t, s, byHand)
	_, err := c.Assign(ctx, topic, 0, func(context.Context) (checkpoint.Bounds, error) { return checkpoint.Bounds{}, errHandler })
	require.ErrorIs(t, err, errHandler)
	require.ErrorAs(t, err, new(checkpoint.LogError))
	require.NotErrorAs(t, err, new(checkpoint.StoreError))
	require.Panics(t, func() {
		_, _ = c.Assign(ctx, topic, 0, func(context.Context) (checkpoint.Bounds, error) { panic(errHandler) })
	})
	s.fail(errDisk, false)
	_, err = c.Assign(ctx, topic, 0, nil)
	require.ErrorIs(t, err, errDisk)
	require.ErrorAs(t, err, new(checkpoint.StoreError))
	require.NotErrorAs(t, err, new(checkpoint.LogError))
	s.fail(nil, false)
	p := assign(t, c, 0)
	for _, name := range []string{topic, "a/b"} {
		_, err = c.Assign(ctx, name, 0, nil)
		require.ErrorIs(t, err, offsetstore.ErrInvalid)
	}
	require.NoError(t, p.Err())
}

func TestACorruptPositionIsNotAMissingOne(t *testing.T) {
	dir := t.TempDir()
	s, err := offsetstore.NewFileStore(dir)
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, s.Save(topic, 0, 1))
	require.NoError(t, os.WriteFile(filepath.Join(dir, topic, "0.offset"), []byte("junk\n"), 0o666))
	_, err = open(t, s, checkpoint.Config{OnOutOfRange: checkpoint.Earliest}).Assign(ctx, topic, 0, bounds(0, 9, ""))
	require.ErrorIs(t, err, offsetstore.ErrCorrupt)
	_, err = s.Load(topic, 0)
	require.ErrorIs(t, err, offsetstore.ErrCorrupt)
}

func TestATwoMethodStoreResumesThoughItKeepsNoTopicID(t *testing.T) {
	s := offsetstore.NewMemoryStore()
	for run := range int64(3) {
		c := open(t, offsetstore.Adapt(s), byHand)
		p, err := c.Assign(ctx, topic, 0, bounds(0, 9, "id"))
		require.NoError(t, err)
		require.Equal(t, run, p.Next())
		track(t, p, run).Ack()
		require.NoError(t, c.Close(cancelled()))
	}
}

type hungLoad struct {
	offsetstore.OffsetStore
	gate chan struct{}
}

func (s hungLoad) Load(string, int32) (*int64, error) {
	<-s.gate
	return nil, errDisk
}

func TestAssignGivesUpOnAHungLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := hungLoad{gate: make(chan struct{})}
		defer close(s.gate)
		c := open(t, offsetstore.Adapt(s), byHand)
		_, err := c.Assign(within(t, time.Second), topic, 0, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, c.Close(ctx))
	})
}

// claimer fences as a database does: one stale token fails the whole batch.
type claimer struct {
	*fakeStore
	refuse    func(offsetstore.Position) error
	hangClaim atomic.Bool // the next claim waits for claimGate
	claimGate chan struct{}

	claims sync.Mutex
	tokens map[int32]int64
}

func newClaimer() *claimer {
	return &claimer{fakeStore: newStore(), tokens: map[int32]int64{}, refuse: func(p offsetstore.Position) error {
		return &offsetstore.Error{Op: "save", Topic: p.Topic, Partition: p.Partition, Err: offsetstore.ErrFenced}
	}}
}

func (s *claimer) Claim(_ context.Context, topic string, partition int32) (*offsetstore.Position, int64, error) {
	if s.hangClaim.Swap(false) {
		<-s.claimGate
	}
	s.claims.Lock()
	defer s.claims.Unlock()
	s.tokens[partition]++
	stored, err := s.Get(ctx, topic, partition)
	return stored, s.tokens[partition], err
}

func (s *claimer) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	s.claims.Lock()
	defer s.claims.Unlock()
	var errs []error
	for _, p := range positions {
		if p.Token != s.tokens[p.Partition] {
			errs = append(errs, s.refuse(p))
		}
	}
	if errs != nil {
		return errors.Join(errs...)
	}
	return s.fakeStore.Commit(ctx, positions...)
}

func TestFencingEndsThatPartitionValueOnly(t *testing.T) {
	for name, refusal := range map[string]error{
		"the store names the partition": nil,
		"it names none":                 offsetstore.ErrFenced,
		"it names another":              &offsetstore.Error{Topic: "prefix." + topic, Err: offsetstore.ErrFenced},
	} {
		t.Run(name, func(t *testing.T) {
			s := newClaimer()
			if refusal != nil {
				s.refuse = func(offsetstore.Position) error { return refusal }
			}
			c := open(t, s, byHand)
			zombie, healthy := assign(t, c, 0), assign(t, c, 1)
			require.NoError(t, assign(t, open(t, s, byHand), 0).Process(ctx, 50, succeed))
			track(t, zombie, 9).Ack()
			track(t, healthy, 9).Ack()

			require.ErrorIs(t, c.Commit(within(t, 5*time.Second)), offsetstore.ErrFenced)
			require.EqualValues(t, 50, stored(t, s))
			require.EqualValues(t, 10, position(t, s, 1).Offset)
			require.NoError(t, healthy.Err())
			require.ErrorIs(t, zombie.Err(), checkpoint.ErrRevoked)
			require.ErrorIs(t, zombie.Revoke(ctx), offsetstore.ErrFenced)

			again := assign(t, c, 0)
			zombie.Lose()
			require.EqualValues(t, 50, again.Next())
			track(t, again, 50).Ack()
			require.NoError(t, c.Close(ctx))
			require.EqualValues(t, 51, stored(t, s))
		})
	}
}

func TestAllWhoWaitForAFencedWriteAreTold(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 0).Ack()
		s.fail(offsetstore.ErrFenced, false)
		release := s.hangNext(t)
		var waiting []<-chan error
		for _, call := range []func(context.Context) error{c.Commit, c.Commit, p.Revoke, c.Close} {
			waiting = append(waiting, start(func() error { return call(ctx) }))
		}
		release()
		for _, done := range waiting {
			require.ErrorIs(t, <-done, offsetstore.ErrFenced)
		}
	})
}

func TestAHungClaimCannotFenceALaterAssign(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newClaimer()
		s.claimGate = make(chan struct{})
		s.hangClaim.Store(true)
		c := open(t, s, byHand)
		_, err := c.Assign(ctx, topic, 0, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		var p *checkpoint.Partition
		done := start(func() (err error) { p, err = c.Assign(ctx, topic, 0, nil); return err })
		close(s.claimGate)
		synctest.Wait()
		require.NoError(t, <-done)
		require.NoError(t, p.Process(ctx, 1, succeed))
	})
}

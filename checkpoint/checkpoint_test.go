package checkpoint_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunChild(map[string]func([]string) error{"consumer": holdPartitions})
	goleak.VerifyTestMain(m)
}

const topic = "orders"

var (
	ctx        = context.Background()
	errDisk    = errors.New("disk on fire")
	errHandler = errors.New("handler failed")
	quiet      = slog.New(slog.DiscardHandler)
	byHand     = checkpoint.Config{Interval: -1}
	atMostOnce = checkpoint.Config{Interval: -1, AtMostOnce: true}
)

// fakeStore records its writes, and fails or hangs on demand.
type fakeStore struct {
	*offsetstore.MemoryStore

	mu     sync.Mutex
	writes [][]offsetstore.Position
	times  []time.Time
	err    error
	lands  bool          // a write that fails is stored all the same
	gate   chan struct{} // the next write waits for it, whatever its context says
}

func newStore() *fakeStore { return &fakeStore{MemoryStore: offsetstore.NewMemoryStore()} }

func (s *fakeStore) Commit(_ context.Context, positions ...offsetstore.Position) error {
	s.mu.Lock()
	s.writes, s.times = append(s.writes, positions), append(s.times, time.Now())
	err, lands, gate := s.err, s.lands, s.gate
	s.gate = nil
	s.mu.Unlock()
	if gate != nil {
		<-gate
	}
	if err != nil && !lands {
		return err
	}
	return errors.Join(err, s.MemoryStore.Commit(ctx, positions...))
}

func (s *fakeStore) fail(err error, lands bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err, s.lands = err, lands
}

// hangNext makes the next write hang until release, or the end of the test.
func (s *fakeStore) hangNext(t *testing.T) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gate := make(chan struct{})
	s.gate = gate
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return release
}

// take returns the writes since the last call, and when they started.
func (s *fakeStore) take() ([][]offsetstore.Position, []time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	writes, times := slices.Clone(s.writes), slices.Clone(s.times)
	s.writes, s.times = nil, nil
	return writes, times
}

func (s *fakeStore) written() [][]offsetstore.Position {
	writes, _ := s.take()
	return writes
}

// bubble runs a test on a fake clock.
func bubble(t *testing.T, cfg checkpoint.Config, test func(*testing.T, *fakeStore, *checkpoint.Checkpointer, *checkpoint.Partition)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := newStore()
		c := open(t, s, cfg)
		p := assign(t, c, 0)
		s.take()
		test(t, s, c, p)
	})
}

// pass moves the fake clock on, and lets everything that is due happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// start runs f until it ends or blocks.
func start(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	synctest.Wait()
	return done
}

func open(t testing.TB, s offsetstore.Store, cfg checkpoint.Config) *checkpoint.Checkpointer {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = quiet
	}
	c, err := checkpoint.New(s, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close(ctx) })
	return c
}

func assign(t require.TestingT, c *checkpoint.Checkpointer, partition int32) *checkpoint.Partition {
	p, err := c.Assign(ctx, topic, partition, nil)
	require.NoError(t, err)
	return p
}

func track(t require.TestingT, p *checkpoint.Partition, offset int64) checkpoint.Ticket {
	ticket, err := p.Track(ctx, offset)
	require.NoError(t, err)
	return ticket
}

func position(t require.TestingT, s offsetstore.Store, partition int32) offsetstore.Position {
	p, err := s.Get(ctx, topic, partition)
	require.NoError(t, err)
	require.NotNil(t, p)
	return *p
}

func stored(t require.TestingT, s offsetstore.Store) int64 { return position(t, s, 0).Offset }

func committed(t require.TestingT, c *checkpoint.Checkpointer, s offsetstore.Store) int64 {
	require.NoError(t, c.Commit(ctx))
	return stored(t, s)
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(ctx, d)
	t.Cleanup(cancel)
	return ctx
}

func textLogger(to io.Writer) *slog.Logger { return slog.New(slog.NewTextHandler(to, nil)) }

func succeed() error { return nil }

func TestNewNamesWhatIsInvalid(t *testing.T) {
	for field, cfg := range map[string]checkpoint.Config{
		"Records": {Records: -1}, "MaxInFlight": {MaxInFlight: -1}, "OnMissing": {OnMissing: 4}, "OnOutOfRange": {OnOutOfRange: -1},
	} {
		_, err := checkpoint.New(newStore(), cfg)
		require.ErrorIs(t, err, offsetstore.ErrInvalid)
		require.ErrorContains(t, err, field)
	}
	_, err := checkpoint.New(nil, byHand)
	require.ErrorIs(t, err, offsetstore.ErrInvalid)
}

func TestLastCommit(t *testing.T) {
	for name, stop := range map[string]func(context.Context, *checkpoint.Checkpointer, *checkpoint.Partition) error{
		"Close": func(ctx context.Context, c *checkpoint.Checkpointer, _ *checkpoint.Partition) error {
			return c.Close(ctx)
		},
		"Revoke": func(ctx context.Context, _ *checkpoint.Checkpointer, p *checkpoint.Partition) error {
			return p.Revoke(ctx)
		},
	} {
		run := func(promise string, test func(*testing.T, *fakeStore, func(context.Context) error)) {
			t.Run(name+" "+promise, func(t *testing.T) {
				bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
					track(t, p, 0).Ack()
					track(t, p, 1)
					test(t, s, func(ctx context.Context) error { return stop(ctx, c, p) })
					require.ErrorIs(t, p.Err(), checkpoint.ErrRevoked)
				})
			})
		}
		run("commits with a cancelled context and waits for no ticket", func(t *testing.T, s *fakeStore, stop func(context.Context) error) {
			began := time.Now()
			require.NoError(t, stop(cancelled()))
			require.Zero(t, time.Since(began))
			require.EqualValues(t, 1, stored(t, s))
			require.NoError(t, stop(ctx))
		})
		run("commits if it is cancelled on the way", func(t *testing.T, s *fakeStore, stop func(context.Context) error) {
			release := s.hangNext(t)
			ctx, cancel := context.WithCancel(ctx)
			done := start(func() error { return stop(ctx) })
			cancel()
			pass(4 * time.Second)
			release()
			require.NoError(t, <-done)
			require.EqualValues(t, 1, stored(t, s))
		})
		run("gives up 5s after it is cancelled on the way", func(t *testing.T, s *fakeStore, stop func(context.Context) error) {
			s.hangNext(t)
			ctx, cancel := context.WithCancel(ctx)
			began := time.Now()
			time.AfterFunc(time.Second, cancel)
			require.ErrorIs(t, stop(ctx), context.DeadlineExceeded)
			require.Equal(t, 6*time.Second, time.Since(began))
		})
		run("reports a failure and writes no more", func(t *testing.T, s *fakeStore, stop func(context.Context) error) {
			s.fail(errDisk, false)
			require.ErrorIs(t, stop(cancelled()), errDisk)
			require.Equal(t, name == "Revoke", len(s.written()) > 1, "Revoke tries again")
			pass(time.Minute)
			require.Empty(t, s.written())
		})
		for limit, given := range map[time.Duration]func(*testing.T) context.Context{
			time.Second:      func(t *testing.T) context.Context { return within(t, time.Second) },
			5 * time.Second:  func(*testing.T) context.Context { return cancelled() },
			30 * time.Second: func(*testing.T) context.Context { return ctx },
		} {
			run("gives up on a hung store after "+limit.String(), func(t *testing.T, s *fakeStore, stop func(context.Context) error) {
				s.hangNext(t)
				began := time.Now()
				require.ErrorIs(t, stop(given(t)), context.DeadlineExceeded)
				require.Equal(t, limit, time.Since(began))
			})
		}
	}
}

func TestAFailedCloseIsNoSuccessForThoseWhoWaitedWithIt(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		track(t, p, 0).Ack()
		s.fail(errDisk, false)
		release := s.hangNext(t)
		first := start(func() error { return c.Commit(ctx) })
		second := start(func() error { return c.Commit(ctx) })
		revoke := start(func() error { return p.Revoke(ctx) })
		require.Error(t, c.Close(cancelled()))
		release()
		require.Error(t, <-first)
		require.Error(t, <-second)
		require.Error(t, <-revoke)
	})
}

func TestCloseEndsEverythingButTheStore(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.NoError(t, c.Close(ctx))
		require.ErrorIs(t, c.Commit(ctx), offsetstore.ErrClosed)
		done := make(chan error)
		c.CommitAsync(func(err error) { done <- err })
		require.ErrorIs(t, <-done, offsetstore.ErrClosed)
		_, err := c.Assign(ctx, topic, 1, nil)
		require.ErrorIs(t, err, offsetstore.ErrClosed)
		_, err = p.Track(ctx, 0)
		for _, err := range []error{err, p.Seek(ctx, 1), p.Advance(1), p.SetMetadata("m"), p.Process(ctx, 1, succeed)} {
			require.ErrorIs(t, err, checkpoint.ErrRevoked)
		}
		require.Empty(t, s.written())
		require.NoError(t, s.Save(topic, 0, 1))
	})
}

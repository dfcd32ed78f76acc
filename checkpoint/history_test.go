package checkpoint_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/history"
)

// notingStore is a FileStore whose history a test can step in before.
type notingStore struct {
	*offsetstore.FileStore
	before atomic.Pointer[func(context.Context) error]
}

func (s *notingStore) WriteHistory(ctx context.Context, page string, data []byte) error {
	if before := s.before.Load(); before != nil {
		if err := (*before)(ctx); err != nil {
			return err
		}
	}
	return s.FileStore.WriteHistory(ctx, page, data)
}

func withHistory(t *testing.T, cfg checkpoint.Config, test func(*testing.T, *notingStore, *checkpoint.Checkpointer)) {
	synctest.Test(t, func(t *testing.T) {
		files, err := offsetstore.NewFileStore(t.TempDir())
		require.NoError(t, err)
		defer files.Close()
		s := &notingStore{FileStore: files}
		c, err := checkpoint.New(s, cfg)
		require.NoError(t, err)
		defer func() { require.NoError(t, c.Close(ctx)) }()
		test(t, s, c)
	})
}

func (s *notingStore) notes(t *testing.T) (notes []history.Note) {
	require.NoError(t, history.Read(ctx, s, func(n history.Note) { notes = append(notes, n) }))
	slices.SortFunc(notes, history.Note.Compare)
	return notes
}

func (s *notingStore) story(t *testing.T) string {
	var parts []string
	for _, n := range s.notes(t) {
		parts = append(parts, fmt.Sprint(n.Why, " ", n.Offset))
	}
	return strings.Join(parts, ", ")
}

func TestTheHistoryHasEachMinuteOfAPartitionThatMoves(t *testing.T) {
	withHistory(t, checkpoint.Config{}, func(t *testing.T, s *notingStore, c *checkpoint.Checkpointer) {
		began, p := time.Now(), assign(t, c, 0)
		for next := int64(1); next <= 300; next++ {
			pass(time.Second)
			require.NoError(t, p.Mark(next, fmt.Sprint("m", next)))
		}
		pass(time.Hour)
		require.NoError(t, c.Close(ctx))

		notes := s.notes(t)
		require.Less(t, len(notes), 10, "standing still is not noted")
		require.Equal(t, history.Started, notes[0].Why)
		for i, n := range notes[1:] {
			require.LessOrEqual(t, n.At.Sub(notes[i].At), time.Minute)
			require.LessOrEqual(t, time.Duration(n.Offset)*time.Second, n.At.Sub(began), "it was not stored yet")
			require.Equal(t, fmt.Sprint("m", n.Offset), n.Metadata)
		}
		last := notes[len(notes)-1]
		require.Equal(t, history.Stopped, last.Why)
		require.EqualValues(t, 300, last.Offset)
		require.True(t, last.Until.Equal(time.Now()))
		require.GreaterOrEqual(t, time.Since(last.At), 59*time.Minute, "an operator may have written since")
	})
}

func TestAMoveBackIsNotedAtOnceAndAnAckOnlyOnceItIsStored(t *testing.T) {
	withHistory(t, byHand, func(t *testing.T, s *notingStore, c *checkpoint.Checkpointer) {
		p := assign(t, c, 0)
		require.NoError(t, p.Process(ctx, 500, func() error { return nil }))
		require.NoError(t, p.Seek(ctx, 100))
		pass(200 * time.Millisecond)
		require.Equal(t, "started 0, running 500, running 100", s.story(t))

		require.NoError(t, p.Transact(ctx, 120, func(_ int64, to offsetstore.Position) error { return s.Commit(ctx, to) }))
		require.NoError(t, p.Mark(150, ""))
		pass(time.Minute)
		p.Lose()
		pass(time.Second)
		require.Equal(t, "started 0, running 500, running 100, running 120, stopped 120", s.story(t))
	})
}

func TestAHistoryThatFailsIsOneWarningAndCatchesUp(t *testing.T) {
	var log strings.Builder
	withHistory(t, checkpoint.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, s *notingStore, c *checkpoint.Checkpointer) {
		fail := func(context.Context) error { return errDisk }
		s.before.Store(&fail)
		p := assign(t, c, 0)
		require.NoError(t, p.Seek(ctx, 500))
		require.NoError(t, p.Seek(ctx, 100))
		pass(time.Hour)
		require.Empty(t, s.story(t))
		s.before.Store(nil)
		pass(time.Minute)
		require.Equal(t, "started 0, running 500, running 100", s.story(t))
	})
	require.Equal(t, 1, strings.Count(log.String(), "\n"))
	require.Contains(t, log.String(), errDisk.Error())
}

func TestAHistoryThatHangsHoldsUpNoCommit(t *testing.T) {
	withHistory(t, checkpoint.Config{Logger: slog.New(slog.DiscardHandler)}, func(t *testing.T, s *notingStore, c *checkpoint.Checkpointer) {
		hang := func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}
		s.before.Store(&hang)
		began, p := time.Now(), assign(t, c, 0)
		pass(0)
		require.NoError(t, p.Seek(ctx, 500))
		require.NoError(t, p.Seek(ctx, 100))
		require.NoError(t, p.Revoke(ctx))
		require.Zero(t, time.Since(began))
		require.NoError(t, c.Close(ctx))
		require.LessOrEqual(t, time.Since(began), 2*time.Second)
	})
}

func TestNoHistoryAndABareSaveWriteNone(t *testing.T) {
	withHistory(t, checkpoint.Config{NoHistory: true}, func(t *testing.T, s *notingStore, c *checkpoint.Checkpointer) {
		require.NoError(t, s.Save(topic, 0, 5))
		require.NoError(t, assign(t, c, 0).Seek(ctx, 1))
		pass(time.Hour)
		require.NoError(t, c.Close(ctx))
		require.Empty(t, s.story(t))
	})
}

package checkpoint_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/filetest"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/journal"
)

// wrapped hides all but a Store's methods, as a wrapper for metrics does.
func wrapped(s offsetstore.Store) offsetstore.Store { return &struct{ offsetstore.Store }{s} }

func TestAPartitionHasOneConsumer(t *testing.T) {
	type pair = [2]offsetstore.Store
	twice := func(s offsetstore.Store) pair { return pair{s, s} }
	wrappedTwice := func(s offsetstore.Store) pair { return pair{wrapped(s), wrapped(s)} }
	for name, stores := range map[string]func(t *testing.T, dir string) pair{
		"one directory": func(t *testing.T, dir string) pair {
			return pair{filetest.Open(t, dir), wrapped(filetest.Open(t, dir))}
		},
		"one exclusive store": func(t *testing.T, dir string) pair { return twice(filetest.Open(t, dir, offsetstore.Exclusive())) },
		"an adapted FileStore": func(t *testing.T, dir string) pair {
			return pair{offsetstore.Adapt(filetest.Open(t, dir)), filetest.Open(t, dir)}
		},
		"a journal": func(t *testing.T, dir string) pair {
			s, err := journal.Open(dir)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, s.Close()) })
			return wrappedTwice(s)
		},
		"memory": func(*testing.T, string) pair { return wrappedTwice(offsetstore.NewMemoryStore()) },
		"a store of one's own": func(*testing.T, string) pair {
			own := &struct{ offsetstore.OffsetStore }{offsetstore.NewMemoryStore()}
			return pair{offsetstore.Adapt(own), offsetstore.Adapt(own)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := stores(t, t.TempDir())
			first, second := open(t, s[0], byHand), open(t, s[1], byHand)
			p := assign(t, first, 0)
			_, err := second.Assign(ctx, topic, 0, nil)
			require.ErrorIs(t, err, offsetstore.ErrLocked)
			require.True(t, checkpoint.IsPermanent(err))

			assign(t, second, 1)
			require.NoError(t, s[1].Save(topic, 0, 3), "a bare save is no consumer")
			require.NoError(t, p.Mark(7, ""))
			require.NoError(t, p.Revoke(ctx))
			require.EqualValues(t, 7, assign(t, second, 0).Next())
		})
	}
}

// prefixed keeps one consumer's topics apart from another's.
type prefixed struct {
	offsetstore.Store
	prefix string
}

func (s prefixed) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	return s.Store.Get(ctx, s.prefix+topic, partition)
}

func TestTheLockIsOnTheNameThatAWrapperGives(t *testing.T) {
	s := filetest.Open(t, t.TempDir())
	assign(t, open(t, prefixed{s, "a."}, byHand), 0)
	assign(t, open(t, prefixed{s, "b."}, byHand), 0)
}

func TestTheLockOutlastsAWriteThatHangs(t *testing.T) {
	bubble(t, byHand, func(t *testing.T, s *fakeStore, c *checkpoint.Checkpointer, p *checkpoint.Partition) {
		require.NoError(t, p.Mark(1, ""))
		release := s.hangNext(t)
		require.Error(t, p.Revoke(cancelled()))
		next := open(t, s, byHand)
		_, err := next.Assign(ctx, topic, 0, nil)
		require.ErrorIs(t, err, offsetstore.ErrLocked)
		release()
		pass(0)
		require.EqualValues(t, 1, assign(t, next, 0).Next())
	})
}

// holdPartitions is a consumer in a process of its own, until its input ends.
func holdPartitions(args []string) error {
	store, err := offsetstore.NewFileStore(args[0])
	if err != nil {
		return err
	}
	c, err := checkpoint.New(store, byHand)
	for partition := int32(0); partition < 2 && err == nil; partition++ {
		_, err = c.Assign(ctx, topic, partition, nil)
	}
	if err != nil {
		return err
	}
	// Closing another store on the directory must not end the locks.
	if other, err := offsetstore.NewFileStore(args[0]); err != nil || other.Close() != nil {
		return fmt.Errorf("the second store: %w", err)
	}
	fmt.Println("assigned")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func TestTheLockKeepsOutOtherProcessesAndDiesWithItsOwn(t *testing.T) {
	dir := t.TempDir()
	child := testenv.Child(t, "consumer", dir)
	_, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	require.True(t, bufio.NewScanner(stdout).Scan())

	c := open(t, filetest.Open(t, dir), byHand)
	_, err = c.Assign(ctx, topic, 1, nil)
	require.ErrorIs(t, err, offsetstore.ErrLocked)
	assign(t, c, 2)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	assign(t, c, 1)
}

package filetest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/filetest"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func init() {
	children["count"] = func(args []string) error {
		store, err := offsetstore.NewFileStore(args[0], offsetstore.Exclusive())
		if err != nil {
			return err
		}
		for next, _ := strconv.ParseInt(args[1], 10, 64); ; next++ {
			if err := store.Save("orders", 0, next); err != nil {
				return err
			}
			fmt.Println(next)
		}
	}
	children["contend"] = func(args []string) error {
		store, err := offsetstore.NewFileStore(args[0])
		if err != nil {
			return err
		}
		return contend(store)
	}
}

func TestKillLosesNoAcknowledgedSave(t *testing.T) {
	dir := t.TempDir()
	reader := filetest.Open(t, dir, offsetstore.ReadOnly())
	rng := rand.New(rand.NewPCG(1, 2))
	var stored int64
	for range 200 {
		// Each child opens exclusively, which shows that the lock dies with its process.
		acked := testenv.KillAtRandom(t, testenv.Child(t, "count", dir, fmt.Sprint(stored+1)), rng)
		stored = filetest.Load(t, reader, "orders", 0)
		require.Contains(t, []int64{acked, acked + 1}, stored)
		require.LessOrEqual(t, len(filetest.Files(t, dir)), 2, "the offset file, and at most the last kill's temporary file")
	}
	filetest.Open(t, dir)
	assert.Len(t, filetest.Files(t, dir), 1)
}

// sealed returns a position whose fields vouch for each other, and whose length
// varies, so that a torn or mixed value shows.
func sealed(offset int64) offsetstore.Position {
	return offsetstore.Position{Topic: "orders", Offset: offset, Metadata: strings.Repeat(fmt.Sprint(offset, " "), int(offset%200))}
}

func contend(store *offsetstore.FileStore) error {
	errs := make([]error, 3)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			for n := 0; n < 60 && errs[i] == nil; n++ {
				errs[i] = store.Commit(context.Background(), sealed(rand.Int64()))
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func TestWritersReadersAndOpenersShareAPartition(t *testing.T) {
	dir := t.TempDir()
	store := filetest.Open(t, dir)
	require.NoError(t, store.Commit(t.Context(), sealed(1)))

	var writers, others sync.WaitGroup
	writers.Go(func() { assert.NoError(t, contend(store)) })
	for range 3 {
		child := testenv.Child(t, "contend", dir)
		writers.Go(func() {
			out, err := child.CombinedOutput()
			assert.NoError(t, err, "%s", out)
		})
	}
	writing, done := context.WithCancel(t.Context())
	for range 2 {
		others.Go(func() {
			for writing.Err() == nil && !t.Failed() {
				opener, err := offsetstore.NewFileStore(dir) // sweeps
				if !assert.NoError(t, err) {
					return
				}
				got, err := opener.Get(t.Context(), "orders", 0)
				if assert.NoError(t, err) && assert.NotNil(t, got) {
					assert.Equal(t, sealed(got.Offset), *got)
				}
				assert.NoError(t, opener.Close())
			}
		})
	}
	writers.Wait()
	done()
	others.Wait()
	assert.Len(t, filetest.Files(t, dir), 1)
}

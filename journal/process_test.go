package journal_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/journal"
)

func init() {
	children["rounds"] = func(args []string) error {
		store, err := journal.Open(args[0])
		if err != nil {
			return err
		}
		for next, _ := strconv.ParseInt(args[1], 10, 64); ; next++ {
			if err := store.Commit(context.Background(), round(next)...); err != nil {
				return err
			}
			fmt.Println(next)
		}
	}
}

// A child's first file holds seven rounds, so many kills land in a compaction.
func TestKillLosesNoAcknowledgedCommitAndSplitsNoBatch(t *testing.T) {
	dir := t.TempDir()
	reader := mustOpen(t, dir, offsetstore.ReadOnly())
	rng := rand.New(rand.NewPCG(3, 4))
	var stored int64
	for range 100 {
		acked := testenv.KillAtRandom(t, testenv.Child(t, "rounds", dir, fmt.Sprint(stored+1)), rng)
		stored = storedRound(t, reader)
		require.Contains(t, []int64{acked, acked + 1}, stored)
	}
	require.Equal(t, stored, storedRound(t, mustOpen(t, dir)))
}

package storetest_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/journal"
	"github.com/offsetstore/offsetstore/storetest"
)

func TestFileStorePasses(t *testing.T) {
	// Exclusive also shows that a store is closed before it is reopened.
	storetest.Run(t, func(dir string) (offsetstore.OffsetStore, error) {
		return offsetstore.NewFileStore(dir, offsetstore.Exclusive())
	})
}

func TestMemoryStorePasses(t *testing.T) {
	storetest.Run(t, func(string) (offsetstore.OffsetStore, error) {
		return offsetstore.NewMemoryStore(), nil
	}, storetest.NoReopen())
}

func TestAdaptPasses(t *testing.T) {
	open := fakes("bare", "no-validation")
	storetest.Run(t, func(dir string) (offsetstore.OffsetStore, error) {
		s, err := open(dir)
		return offsetstore.Adapt(s), err
	}, storetest.NoTopicID(), storetest.NoMetadata())
}

func TestBareStoreNeedNotValidate(t *testing.T) { storetest.Run(t, fakes("bare", "no-validation")) }

func TestCorrectStorePasses(t *testing.T) { storetest.Run(t, fakes("store", "")) }

func TestCorrectClaimerPasses(t *testing.T) { storetest.Run(t, fakes("claimer", "")) }

func TestCorrectTransactorPasses(t *testing.T) { storetest.Run(t, fakes("transactor", ""), txWrites) }

func TestNoTopicIDExcusesTopicID(t *testing.T) {
	storetest.Run(t, fakes("store", "drops-topic-id"), storetest.NoTopicID())
}

func TestStoreNeedNotKeepEpochs(t *testing.T) { storetest.Run(t, fakes("claimer", "drops-epoch")) }

func TestStoreNeedNotKeepProgress(t *testing.T) { storetest.Run(t, fakes("claimer", "drops-progress")) }

// Run would let these stores keep no epoch or progress, or return one that does not count.
func TestOurStoresKeepOnlyTheEpochAndProgressThatCount(t *testing.T) {
	files, err := offsetstore.NewFileStore(t.TempDir())
	require.NoError(t, err)
	log, err := journal.Open(t.TempDir())
	require.NoError(t, err)
	for _, s := range []offsetstore.Store{offsetstore.NewMemoryStore(), files, log} {
		kept := offsetstore.Position{Topic: "orders", Offset: 40, Epoch: offsetstore.Epoch{Number: 3, Offset: 40}, Progress: offsetstore.Progress{Offset: 40, Data: "AAAA"}}
		require.NoError(t, s.Commit(t.Context(), kept, offsetstore.Position{Topic: "orders", Partition: 1, Offset: 41, Epoch: kept.Epoch, Progress: kept.Progress}))
		got, err := s.List(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []offsetstore.Position{kept, {Topic: "orders", Partition: 1, Offset: 41}}, got, "%T", s)
		require.NoError(t, s.Close())
	}
}

func TestBrokenStoresFail(t *testing.T) {
	cases := []struct{ kind, fault, caughtBy string }{
		{"bare", "absent-is-zero", "AbsentIsNil"},
		{"bare", "zero-is-absent", "LoadReturnsLastSave"},
		{"bare", "float-offset", "LoadReturnsLastSave"},
		{"bare", "only-forwards", "MovesBackwards"},
		{"bare", "forgets-on-reopen", "SavesSurviveReopen"},
		{"bare", "mixes-partitions", "PartitionsAreSeparate"},
		{"bare", "mixes-topics", "PartitionsAreSeparate"},
		{"bare", "concatenates-key", "PartitionsAreSeparate"},
		{"bare", "ignores-case", "UnusualKeysAreSeparate"},
		{"bare", "16-bit-partition", "UnusualKeysAreSeparate"},
		{"bare", "aliases", "LoadReturnsACopy"},
		{"bare", "rewrites-everything", "ConcurrentPartitions"},
		{"store", "aliases", "PositionsAreCopies"},
		{"store", "drops-metadata", "CommitKeepsEveryField"},
		{"store", "drops-topic-id", "CommitKeepsEveryField"},
		{"store", "keeps-old-metadata", "WritesReplaceEveryField"},
		{"store", "epoch-0-is-unknown", "EpochIsKeptWholeOrNotAtAll"},
		{"store", "keeps-only-epoch-number", "EpochThatDoesNotCountIsDropped"},
		{"store", "keeps-old-epoch", "WriteWithoutEpochClearsIt"},
		{"claimer", "claim-drops-epoch", "EpochIsKeptWholeOrNotAtAll"},
		{"store", "cuts-progress", "ProgressIsKeptWholeOrNotAtAll"},
		{"store", "keeps-only-progress-data", "ProgressNeverMovesToAnotherOffset"},
		{"store", "keeps-old-progress", "WriteWithoutProgressClearsIt"},
		{"store", "first-wins", "LastInBatchWins"},
		{"store", "no-validation", "InvalidWritesNothing"},
		{"store", "validates-late", "InvalidWritesNothing"},
		{"store", "sorts-as-text", "ListIsSorted"},
		{"store", "never-deletes", "DeleteRemovesOne"},
		{"store", "ignores-context", "CancelledContextFails"},
		{"store", "works-when-closed", "ClosedStoreFails"},
		{"store", "returns-token", "TokenIsIgnored"},
		{"claimer", "returns-token", "ClaimReturnsStored"},
		{"claimer", "claim-stores-zero", "ClaimReturnsStored"},
		{"claimer", "never-fences", "OnlyLatestTokenWrites"},
		{"claimer", "accepts-higher-token", "OnlyLatestTokenWrites"},
		{"claimer", "save-keeps-claim", "WriteWithoutTokenEndsClaim"},
		{"claimer", "delete-keeps-claim", "WriteWithoutTokenEndsClaim"},
		{"claimer", "delete-resets-token", "WriteWithoutTokenEndsClaim"},
		{"claimer", "forgets-tokens", "ClaimsSurviveReopen"},
		{"claimer", "repeats-token", "ConcurrentClaimsHaveOneWinner"},
		{"claimer", "checks-token-early", "NoWriteLandsAfterClaim"},
		{"transactor", "makes-first-move", "TransactMakesAllMoves"},
		{"transactor", "checks-first-offset", "TransactChecksEveryOffset"},
		{"transactor", "moves-without-token", "TransactChecksEveryToken"},
		{"transactor", "wraps-error", "FailedTransactLeavesNothing"},
		{"transactor", "never-rolls-back", "FailedTransactLeavesNothing"},
		{"transactor", "checks-offset-early", "ConcurrentTransactsApplyOnce"},
	}

	// A failed subtest fails its parent, so the failures happen in a child process.
	const child = "STORETEST_RUN_BROKEN"
	if os.Getenv(child) != "" {
		for _, c := range cases {
			t.Run(c.kind+"-"+c.fault, func(t *testing.T) { storetest.Run(t, fakes(c.kind, c.fault), txWrites) })
		}
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), child+"=1")
	out, err := cmd.CombinedOutput()
	require.Error(t, err)
	require.NotContains(t, string(out), "panic:")
	for _, c := range cases {
		failure := "--- FAIL: " + t.Name() + "/" + c.kind + "-" + c.fault + "/" + c.caughtBy + " "
		assert.True(t, strings.Contains(string(out), failure), "%s missed a %s with the fault %s", c.caughtBy, c.kind, c.fault)
	}
}

// Package storetest checks that a store keeps the promises of
// [offsetstore.OffsetStore], and those of [offsetstore.Store], [offsetstore.Claimer] and
// [offsetstore.Transactor] where it implements them. One call to [Run] does it all.
//
// A store must accept partitions 0 to 15 of the topics "orders", "orders1" and
// "Payments"; create them first if it only knows topics that exist. It may
// refuse other keys that its storage cannot hold, such as "Orders" beside
// "orders", but must never mix them up.
//
// A store need not keep Position.Epoch or Progress. One that does must return it as it
// was written, from every kind of read, and never for another offset or a later write.
//
// The checks cannot cut the power, so they do not show that a save is flushed
// to the disk.
package storetest

import (
	"testing"

	"github.com/offsetstore/offsetstore"
)

// An Option tells [Run] more about the store.
type Option func(*config)

type config struct {
	noReopen, noTopicID, noMetadata bool
	txWrites                        *txWrites // nil without TxWrites
}

// NoReopen is for a store that keeps nothing once it is closed.
func NoReopen() Option { return func(c *config) { c.noReopen = true } }

// NoTopicID is for a store whose reads leave Position.TopicID empty.
func NoTopicID() Option { return func(c *config) { c.noTopicID = true } }

// NoMetadata is for a store whose reads leave Position.Metadata empty.
func NoMetadata() Option { return func(c *config) { c.noMetadata = true } }

// Run checks the stores that open returns, one promise per subtest.
//
// Each subtest passes open a new, empty directory. Its base name is unique and
// made of a-z and 0-9, so a store that lives in a database can use it as a
// group name. The same directory a second time means "reopen that storage".
// Only one store is in use at a time, and Run closes each that is an
// [io.Closer] before it opens the next.
//
// A store with only Load and Save need not validate its arguments. A Store may
// answer List and Delete with [errors.ErrUnsupported]. Checks that do not apply
// are skipped, and say so under go test -v.
func Run(t *testing.T, open func(dir string) (offsetstore.OffsetStore, error), opts ...Option) {
	t.Helper()
	var cfg config
	for _, opt := range opts {
		opt(&cfg)
	}
	for _, c := range []struct {
		name  string
		check func(*fixture)
	}{
		{"AbsentIsNil", absentIsNil},
		{"LoadReturnsLastSave", loadReturnsLastSave},
		{"MovesBackwards", movesBackwards},
		{"PartitionsAreSeparate", partitionsAreSeparate},
		{"UnusualKeysAreSeparate", unusualKeysAreSeparate},
		{"LoadReturnsACopy", loadReturnsACopy},
		{"SavesSurviveReopen", savesSurviveReopen},
		{"ConcurrentPartitions", concurrentPartitions},
		{"ConcurrentSavesAreWhole", concurrentSavesAreWhole},

		{"CommitKeepsEveryField", commitKeepsEveryField},
		{"WritesReplaceEveryField", writesReplaceEveryField},
		{"EpochIsKeptWholeOrNotAtAll", epochIsKeptWholeOrNotAtAll},
		{"EpochThatDoesNotCountIsDropped", epochThatDoesNotCountIsDropped},
		{"WriteWithoutEpochClearsIt", writeWithoutEpochClearsIt},
		{"ProgressIsKeptWholeOrNotAtAll", progressIsKeptWholeOrNotAtAll},
		{"ProgressNeverMovesToAnotherOffset", progressNeverMovesToAnotherOffset},
		{"WriteWithoutProgressClearsIt", writeWithoutProgressClearsIt},
		{"LastInBatchWins", lastInBatchWins},
		{"InvalidWritesNothing", invalidWritesNothing},
		{"PositionsAreCopies", positionsAreCopies},
		{"ListIsSorted", listIsSorted},
		{"DeleteRemovesOne", deleteRemovesOne},
		{"CancelledContextFails", cancelledContextFails},
		{"ClosedStoreFails", closedStoreFails},
		{"TokenIsIgnored", tokenIsIgnored},
		{"ConcurrentCommitsAreWhole", concurrentCommitsAreWhole},

		{"ClaimReturnsStored", claimReturnsStored},
		{"OnlyLatestTokenWrites", onlyLatestTokenWrites},
		{"WriteWithoutTokenEndsClaim", writeWithoutTokenEndsClaim},
		{"ClaimsSurviveReopen", claimsSurviveReopen},
		{"ConcurrentClaimsHaveOneWinner", concurrentClaimsHaveOneWinner},
		{"NoWriteLandsAfterClaim", noWriteLandsAfterClaim},

		{"TransactMakesAllMoves", transactMakesAllMoves},
		{"TransactChecksEveryOffset", transactChecksEveryOffset},
		{"TransactChecksEveryToken", transactChecksEveryToken},
		{"FailedTransactLeavesNothing", failedTransactLeavesNothing},
		{"ConcurrentTransactsApplyOnce", concurrentTransactsApplyOnce},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(newFixture(t, open, cfg)) })
	}
}

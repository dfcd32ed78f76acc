package franzstore

import (
	"context"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
)

// GroupOffsets is the store for a [Config.Group] whose positions are its own offsets in Kafka. It
// is for [Consume] and [ConsumeBatch] alone: the member commits, and Kafka fences it. To read or
// move a group's offsets from outside, use [NewStore].
//
// The epoch, the topic's ID and as much of the progress as fits go in each commit's metadata.
// There is no history, and Mirror and StableBatches are refused.
func GroupOffsets() offsetstore.Store { return groupOffsets{} }

// groupOffsets only names a choice. The real store is made with the group's member.
type groupOffsets struct{}

var errNotItsOwnStore = errs.Invalid("GroupOffsets() goes to Consume or ConsumeBatch as it is, with a Group; anything else needs NewStore")

func (groupOffsets) Load(string, int32) (*int64, error) { return nil, errNotItsOwnStore }
func (groupOffsets) Save(string, int32, int64) error    { return errNotItsOwnStore }
func (groupOffsets) Close() error                       { return nil }

func (groupOffsets) Get(context.Context, string, int32) (*offsetstore.Position, error) {
	return nil, errNotItsOwnStore
}

func (groupOffsets) List(context.Context) ([]offsetstore.Position, error) {
	return nil, errNotItsOwnStore
}

func (groupOffsets) Commit(context.Context, ...offsetstore.Position) error { return errNotItsOwnStore }
func (groupOffsets) Delete(context.Context, string, int32) error           { return errNotItsOwnStore }

// checkKafkaStore refuses what Kafka's own offsets cannot do.
func (cfg Config) checkKafkaStore(store offsetstore.Store) error {
	outside, isOutside := store.(*Store)
	switch _, asMember := store.(groupOffsets); {
	case isOutside && outside != nil && cfg.Group != "" && (cfg.Group == outside.group || !cfg.SingleMember):
		return errs.Invalid("NewStore writes a group's offsets from outside, which Kafka refuses while that has members; with Group, use GroupOffsets() as the store")
	case !asMember:
		return nil
	case cfg.Group == "":
		return errs.Invalid("GroupOffsets() needs a Group")
	case cfg.Mirror != "":
		return errs.Invalid("Mirror is for positions outside Kafka; those of GroupOffsets() are there already")
	case cfg.StableBatches:
		return errs.Invalid("StableBatches needs a store of its own, since Kafka may refuse or drop a batch's end; GroupOffsets() will not do")
	}
	return nil
}

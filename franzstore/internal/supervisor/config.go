package supervisor

import (
	"fmt"
	"regexp"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
)

// Config is the part of franzstore's Config that does not concern the client.
type Config struct {
	delivery.Config

	Topics       []string
	Group        string
	SingleMember bool
	Mirror       string
	Checkpoint   checkpoint.Config
	TopicPattern *regexp.Regexp
	StopAtEnd    bool
	Control      *Control
	InKafka      bool // the store is the group's own offsets
}

// Check reports a mistake in the configuration, before any client is made.
func (cfg Config) Check(store offsetstore.Store) error {
	_, fences := store.(offsetstore.Claimer)
	switch {
	case store == nil:
		return errs.Invalid("the store is nil")
	case len(cfg.Topics) == 0 && cfg.TopicPattern == nil:
		return errs.Invalid("Topics is empty, and there is no TopicPattern")
	case cfg.SingleMember && cfg.Group == "":
		return errs.Invalid("SingleMember is set without a Group")
	case cfg.Workers < 0:
		return errs.Invalid("Workers is negative")
	case cfg.BatchSize < 0:
		return errs.Invalid("BatchSize is negative")
	case cfg.BatchBytes < 0:
		return errs.Invalid("BatchBytes is negative")
	case cfg.StableBatches && cfg.Checkpoint.AtMostOnce:
		return errs.Invalid("AtMostOnce contradicts StableBatches, which are made to come again")
	case cfg.BatchWait < 0:
		return errs.Invalid("BatchWait is negative")
	case cfg.DrainTimeout < 0:
		return errs.Invalid("DrainTimeout is negative")
	case cfg.Checkpoint.MaxInFlight > 0 && cfg.BatchSize > cfg.Checkpoint.MaxInFlight:
		return errs.Invalid(fmt.Sprintf("BatchSize %d is more than Checkpoint.MaxInFlight %d allows", cfg.BatchSize, cfg.Checkpoint.MaxInFlight))
	case cfg.Group != "" && !fences && !cfg.InKafka && !cfg.SingleMember:
		return errs.NeedsClaimer(fmt.Sprintf("group %q", cfg.Group))
	}
	for _, topic := range cfg.Topics {
		if err := (offsetstore.Position{Topic: topic}).Validate(); err != nil {
			return fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	return nil
}

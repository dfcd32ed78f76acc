package loop

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Config is the part of franzstore's Config that does not concern the client.
type Config struct {
	Topics       []string
	Group        string
	SingleMember bool
	Mirror       string
	Workers      int
	Checkpoint   checkpoint.Config
	TopicPattern *regexp.Regexp
	BatchSize    int
	BatchWait    time.Duration
	Retry        func(try int, err error) (wait time.Duration, again bool)
	OnFailure    func(ctx context.Context, r *kgo.Record, err error) error
	StopAtEnd    bool
	DrainTimeout time.Duration
}

// Check reports a mistake in the configuration, before any client is made.
func (cfg Config) Check(store offsetstore.Store) error {
	_, fences := store.(offsetstore.Claimer)
	switch {
	case store == nil:
		return Invalid("the store is nil")
	case len(cfg.Topics) == 0 && cfg.TopicPattern == nil:
		return Invalid("Topics is empty, and there is no TopicPattern")
	case cfg.SingleMember && cfg.Group == "":
		return Invalid("SingleMember is set without a Group")
	case cfg.Workers < 0:
		return Invalid("Workers is negative")
	case cfg.BatchSize < 0:
		return Invalid("BatchSize is negative")
	case cfg.BatchWait < 0:
		return Invalid("BatchWait is negative")
	case cfg.DrainTimeout < 0:
		return Invalid("DrainTimeout is negative")
	case cfg.Checkpoint.MaxInFlight > 0 && cfg.BatchSize > cfg.Checkpoint.MaxInFlight:
		return Invalid(fmt.Sprintf("BatchSize %d is more than Checkpoint.MaxInFlight %d allows", cfg.BatchSize, cfg.Checkpoint.MaxInFlight))
	case cfg.Group != "" && !fences && !cfg.SingleMember:
		return NeedsClaimer(fmt.Sprintf("group %q", cfg.Group))
	}
	for _, topic := range cfg.Topics {
		if err := (offsetstore.Position{Topic: topic}).Validate(); err != nil {
			return fmt.Errorf("topic %q: %w", topic, err)
		}
	}
	return nil
}

// NeedsClaimer is the error for a group on a store that cannot fence.
func NeedsClaimer(group string) error {
	return Invalid(group + " needs a store that all members share and that fences old owners (an offsetstore.Claimer, such as sqlstore), " +
		"or records are skipped and repeated when partitions move; set SingleMember if the group never has a second member")
}

// chunk is how many records a partition has in hand at once, unless BatchSize says.
func (cfg Config) chunk() int { return min(chunkSize, cmp.Or(cfg.Checkpoint.MaxInFlight, chunkSize)) }

func (cfg Config) batchSize() int { return cmp.Or(cfg.BatchSize, cfg.chunk()) }

// Invalid is the error for a mistake in a call.
func Invalid(mistake string) error { return fmt.Errorf("%w: %s", offsetstore.ErrInvalid, mistake) }

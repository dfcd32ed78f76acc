//go:build synctests

package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

// The ways to consume.
const (
	byRecord = "Consume"
	byBatch  = "ConsumeBatch"
	inTx     = "ConsumeTx"
	ownLoop  = "Member"
)

// plan is the settings that all members of one seed share.
type plan struct {
	Mode      string
	Semantics oracle.Semantics

	Brokers, Members                int
	Partitions                      int32
	Group, Mirror                   string
	Protocol                        string
	Pattern                         bool
	Fences, HasPages, KeepsProgress bool // what the store can do

	Workers, BatchSize, MaxInFlight, Records int
	BatchWait, Interval, Drain               time.Duration
	BatchBytes                               int
	InKafka, Hooks, Buffered, Mixed          bool // Buffered is a sink that BeforeCommit flushes
	Stable, OwnKey                           bool
	Retry, DeadLetters                       bool
	Slowest                                  time.Duration // of the handler's calls

	Latest, ResetOutOfRange bool
	TakeOver                bool // another program has left offsets in Kafka
}

func pick[T comparable](rng *rand.Rand, among ...T) T { return among[rng.IntN(len(among))] }

func drawPlan(rng *rand.Rand) plan {
	oneIn := func(n int) bool { return rng.IntN(n) == 0 }
	p := plan{
		Mode: pick(rng, byRecord, byRecord, byBatch, inTx, ownLoop), Semantics: oracle.AtLeastOnce,
		Brokers: pick(rng, 1, 3), Members: 1, Partitions: pick[int32](rng, 1, 2, 4),
		Protocol: pick(rng, "eager", "cooperative", "KIP-848"), Pattern: oneIn(3), HasPages: !oneIn(5),
		Workers: pick(rng, 1, 1, 4), BatchSize: pick(rng, 0, 1, 7), MaxInFlight: pick(rng, 0, 0, 16), Records: pick(rng, 0, 0, 5),
		BatchWait: pick(rng, 0, 300*time.Millisecond), Interval: pick(rng, 0, 200*time.Millisecond), Drain: pick(rng, 0, 2*time.Second),
		Retry: oneIn(2), DeadLetters: oneIn(2), Slowest: pick(rng, time.Millisecond, 50*time.Millisecond, 200*time.Millisecond),
		Latest: oneIn(3), ResetOutOfRange: oneIn(2),
	}
	switch {
	case p.Mode == inTx:
		p.Semantics = oracle.ExactlyOnce
	case p.Mode != ownLoop && oneIn(3):
		p.Semantics = oracle.AtMostOnce
	}
	p.Fences = p.Mode == inTx || !oneIn(4)
	if p.Mode == ownLoop || !oneIn(3) {
		p.Group = "billing"
	}
	if p.Group != "" && p.Fences {
		p.Members = pick(rng, 1, 2, 3)
	}
	if p.Mode != ownLoop {
		p.Mirror = pick(rng, "", "", "billing", "dashboard")
	}
	p.KeepsProgress, p.BatchBytes, p.OwnKey = !oneIn(4), pick(rng, 0, 0, 100), oneIn(3)
	p.Stable = p.Mode == byBatch && p.Semantics == oracle.AtLeastOnce && p.KeepsProgress && !oneIn(3)
	p.TakeOver = p.kafkaGroup() != "" && oneIn(3)
	if p.InKafka = p.Group != "" && p.Fences && (p.Mode == byRecord || p.Mode == byBatch) && oneIn(2); p.InKafka {
		p.Mirror, p.HasPages, p.KeepsProgress, p.Stable = "", false, true, false
	}
	p.Hooks, p.Mixed = !oneIn(3), p.Mode == inTx && oneIn(2)
	p.Buffered = p.Hooks && p.Mode != ownLoop && p.Semantics == oracle.AtLeastOnce && oneIn(2)
	return p
}

func (p plan) kafkaGroup() string { return cmp.Or(p.Group, p.Mirror) }

// drawKeys returns the keys of a few records.
func (w *world) drawKeys() []string {
	keys := make([]string, 1+w.rng.IntN(30))
	for i := range keys {
		keys[i] = fmt.Sprint("key", w.rng.IntN(5))
	}
	return keys
}

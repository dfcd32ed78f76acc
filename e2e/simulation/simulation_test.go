//go:build synctests

package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 500, "how many seeds to run")
)

func TestSeeds(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			history := &oracle.History{}
			defer time.AfterFunc(time.Minute, func() { // on the real clock
				debug.SetTraceback("all")
				panic(fmt.Sprintf("seed %d: the fake clock stands still\n%v", seed, history))
			}).Stop()
			synctest.Test(t, func(t *testing.T) { simulate(t, seed, history) })
		})
	}
}

const (
	steps    = 24
	recovery = 5 * time.Minute // the most that the consumers get to catch up
	calm     = 8 * time.Second // for the last retries and warnings of the recovery
	silence  = 15 * time.Second
	idleRate = 60 // the most requests a second of a member that has nothing to do, with a Monitor
)

// world is one seed's cluster, store and consumers. Only the test's goroutine draws from rng.
type world struct {
	*testing.T
	plan
	rng      *rand.Rand
	history  *oracle.History
	cluster  *cluster
	store    *store
	slots    []*slot
	files    sync.Map            // the []oracle.Event of each stable batch, by its name
	moved    map[oracle.Log]bool // by an operator
	tries    atomic.Int64        // calls of any handler
	requests atomic.Int64        // of any member
}

func simulate(t *testing.T, seed uint64, history *oracle.History) {
	w := &world{T: t, rng: rand.New(rand.NewPCG(seed, 0)), history: history, moved: map[oracle.Log]bool{}}
	w.plan = drawPlan(w.rng)
	w.store = newStore(w.history)
	w.store.keepsProgress = w.KeepsProgress
	w.cluster = newCluster(t, w.history, w.Brokers)
	defer w.cluster.close()
	defer func() {
		if err := w.history.Check(w.Semantics); err != nil || t.Failed() {
			t.Errorf("seed %d: %v\n%+v\n%v", seed, err, w.plan, w.history)
		}
	}()

	w.prepare()
	for i := range w.Members {
		w.slots = append(w.slots, w.newSlot(i))
		defer w.slots[i].close()
	}
	for range steps {
		w.step()
		time.Sleep(time.Duration(w.rng.Int64N(int64(2 * time.Second))))
	}
	w.recover()
	w.checkArchive()
}

// prepare fills the first topic, and says where its partitions must start.
func (w *world) prepare() {
	w.cluster.create(firstTopic, w.Partitions)
	for _, log := range w.cluster.logs() {
		w.cluster.produce(log, w.drawKeys())
		switch end := w.cluster.end(log); {
		case w.TakeOver:
			at := w.rng.Int64N(end + 1)
			w.cluster.commit(w.kafkaGroup(), log, at)
			w.history.Add(oracle.Event{Kind: oracle.StartsAt, Log: log, Offset: at})
			if w.InKafka {
				w.store.put(oracle.Stored, "another program", offsetstore.Position{Topic: log.Topic, Partition: log.Partition, TopicID: log.TopicID, Offset: at})
			}
		case w.Latest:
			w.history.Add(oracle.Event{Kind: oracle.StartsFrom, Log: log, Offset: end})
		}
	}
}

// recover waits out the faults, and gives the consumers time to catch up and fall silent.
func (w *world) recover() {
	time.Sleep(longestFault)
	w.cluster.endTransaction(true)
	w.history.Remark("", "all faults are over")
	for second := range int(recovery.Seconds()) {
		// An idle consumer need not notice an operator's write, and a Member reports it at a later mark.
		if second%30 == 0 {
			for _, log := range w.cluster.logs() {
				w.cluster.produce(log, w.drawKeys())
			}
		}
		if second == 90 {
			w.cluster.expireGhosts(w.Group, w.Members)
		}
		time.Sleep(time.Second)
		if w.isAtRest() {
			tries := w.tries.Load() // at most once, the handlers come after the position
			if time.Sleep(calm); w.isAtRest() && w.tries.Load() == tries {
				break
			}
		}
	}
	for _, log := range w.cluster.logs() {
		w.history.Add(oracle.Event{Kind: oracle.Ends, Log: log, Offset: w.cluster.end(log)})
	}
	w.history.Add(oracle.Event{Kind: oracle.Settled})
	before := w.requests.Load()
	time.Sleep(silence)
	if rate := int(w.requests.Load()-before) / int(silence.Seconds()) / w.Members; rate > idleRate {
		w.history.Add(oracle.Event{Kind: oracle.Complained, Text: fmt.Sprintf("each member makes %d requests a second", rate)})
	}
	for _, s := range w.slots {
		if err := s.health(); err != nil {
			w.history.Add(oracle.Event{Kind: oracle.Complained, Member: s.name, Text: err.Error()})
		}
	}
}

func (w *world) isAtRest() bool {
	for _, log := range w.cluster.logs() {
		if p, found := w.store.position(log); !found || p.TopicID != log.TopicID || p.Offset != w.cluster.end(log) {
			return false
		}
	}
	if group := w.cluster.GroupInfo(w.Group); w.Group != "" && (group == nil || len(group.Members) != w.Members) {
		return false
	}
	for _, s := range w.slots {
		if s.health() != nil {
			return false
		}
	}
	return true
}

//go:build synctests

package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

const (
	firstTopic, secondTopic = "orders", "orders-eu"

	session      = 6 * time.Second
	shortFault   = 4 * time.Second
	longestFault = 2 * session
)

// step brings records, and one thing that a consumer has to live with.
func (w *world) step() {
	if logs := w.cluster.logs(); len(logs) > 0 {
		w.cluster.produce(pick(w.rng, logs...), w.drawKeys())
	}
	events := []func(){
		w.failStore, w.failStore, w.failRequests, w.failRequests, w.refuseRequests, w.cutOff, w.cluster.moveLeaders,
		w.kill, w.stop, w.stop, w.transact, w.changeTopics, w.operate, w.skip, w.pause, w.seek,
	}
	events[w.rng.IntN(len(events))]()
}

func (w *world) drawDuration(longest time.Duration) time.Duration {
	return time.Duration(1 + w.rng.Int64N(int64(longest)))
}

func (w *world) failStore() {
	call := pick(w.rng, "", "", "Claim", "Commit", "Get", "List", "ListHistory", "ReadHistory", "WriteHistory")
	w.store.fail(fault{call: call, how: pick(w.rng, refuses, losesReply, hangs), until: time.Now().Add(w.drawDuration(shortFault))})
}

func (w *world) failRequests() {
	call := pick(w.rng, kmsg.Fetch, kmsg.ListOffsets, kmsg.Metadata, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.FindCoordinator,
		kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.DescribeGroups, kmsg.OffsetForLeaderEpoch).Name()
	pick(w.rng, w.slots...).failRequests(fault{call: call, how: pick(w.rng, refuses, losesReply, hangs), until: time.Now().Add(w.drawDuration(shortFault))})
}

// cutOff takes the cluster from a member and leaves it the store, for up to two sessions.
func (w *world) cutOff() {
	pick(w.rng, w.slots...).failRequests(fault{how: pick(w.rng, refuses, hangs), until: time.Now().Add(w.drawDuration(longestFault))})
}

// refuseRequests has the brokers answer with a code that asks for another try.
func (w *world) refuseRequests() {
	type refusal struct {
		key  kmsg.Key
		code *kerr.Error
	}
	r := pick(w.rng, refusal{kmsg.Fetch, kerr.NotLeaderForPartition}, refusal{kmsg.ListOffsets, kerr.NotLeaderForPartition},
		refusal{kmsg.OffsetFetch, kerr.CoordinatorLoadInProgress}, refusal{kmsg.OffsetCommit, kerr.CoordinatorNotAvailable},
		refusal{kmsg.JoinGroup, kerr.CoordinatorLoadInProgress})
	lasts := w.drawDuration(shortFault)
	w.history.Remark("", fmt.Sprintf("%s gets %s for %v", r.key.Name(), r.code.Message, lasts))
	w.cluster.later(lasts, w.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{r.key}, Err: r.code, Count: -1}).Remove)
}

func (w *world) kill() { pick(w.rng, w.slots...).kill(w.drawDuration(shortFault)) }

func (w *world) stop() { pick(w.rng, w.slots...).stop(w.drawDuration(shortFault)) }

// transact ends the open transaction, or else begins one.
func (w *world) transact() {
	commit, keys := w.rng.IntN(2) == 0, w.drawKeys()
	if logs := w.cluster.logs(); !w.cluster.endTransaction(commit) && len(logs) > 0 {
		w.cluster.beginTransaction(pick(w.rng, logs...), keys)
	}
}

// changeTopics waits for the first start, before which nothing is new.
func (w *world) changeTopics() {
	topic, grow := pick(w.rng, firstTopic, secondTopic), w.rng.IntN(2) == 0
	if !w.Pattern {
		topic = firstTopic
	}
	if !w.store.hasPositions() {
		return
	}
	w.cluster.endTransaction(true)
	before := w.cluster.logs()
	exists := slices.ContainsFunc(before, func(log oracle.Log) bool { return log.Topic == topic })
	switch {
	case !exists:
		w.cluster.create(topic, 2)
	case grow:
		w.cluster.grow(topic)
	case topic == firstTopic:
		w.cluster.recreate(topic)
	default:
		w.cluster.delete(topic)
	}
	for _, log := range w.cluster.logs() {
		if slices.Contains(before, log) {
			continue
		}
		// Positions alone show only that a partition was added to a topic that they know.
		first, known := w.store.position(oracle.Log{Topic: topic})
		if w.Latest && !w.HasPages && (!known || first.TopicID != log.TopicID) {
			w.history.Add(oracle.Event{Kind: oracle.StartsFrom, Log: log})
		}
		w.cluster.produce(log, w.drawKeys())
	}
}

// operate moves a position beside the running consumers, which only a store that fences allows.
func (w *world) operate() {
	if logs := w.cluster.logs(); w.Fences && !w.InKafka && len(logs) > 0 {
		log := pick(w.rng, logs...)
		to := w.rng.Int64N(w.cluster.stableEnd(log) + 1)
		if _, found := w.store.position(log); found {
			w.moved[log] = true
			w.store.set(log, to)
		}
	}
}

// repairRecreated does what ErrTopicRecreated asks of an operator.
func (w *world) repairRecreated() {
	for _, log := range w.cluster.logs() {
		if p, found := w.store.position(log); found && p.TopicID != log.TopicID {
			w.store.set(log, 0)
		}
	}
}

// The ways in which a call fails.
const (
	refuses    = "fails"
	losesReply = "takes effect and fails"
	hangs      = "hangs"
)

// fault is trouble with one kind of call, or with all.
type fault struct {
	call  string
	how   string
	until time.Time
}

// meets returns how the call fails now, or "".
func (f fault) meets(call string) string {
	if time.Now().Before(f.until) && (f.call == "" || f.call == call) {
		return f.how
	}
	return ""
}

func (f fault) String() string {
	return fmt.Sprintf("call %q %s for %v", f.call, f.how, time.Until(f.until))
}

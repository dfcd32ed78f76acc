package franzstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/kafka"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// MemberConfig configures a [Member].
type MemberConfig struct {
	// SingleMember states that the group never has a second member, not even during
	// a deployment. Without it the store must be an [offsetstore.Claimer].
	SingleMember bool

	// Checkpoint sets the commit interval, the reset policies, the hooks, the logger and the
	// monitor. AtMostOnce is refused. Only kgo.BlockRebalanceOnPoll keeps OnRevoked from
	// coming while the loop still has records.
	Checkpoint checkpoint.Config
}

// Member keeps the positions of a program that has its own client, group and
// PollFetches loop. Make the client with [Member.Options], and give handled records
// to [Member.Mark]. It is safe for concurrent use, and serves one client at a time.
//
// A partition starts as it does under [Consume]. One that cannot start, as with a position
// that the log does not hold, is an error from PollFetches and [Member.Err].
type Member struct {
	cp     *checkpoint.Checkpointer
	logger *slog.Logger
	client atomic.Pointer[memberClient]
	latest atomic.Pointer[assignment] // of the last record fetched, which saves a lookup

	mu       sync.Mutex
	assigned map[source.Key]*assignment
	granted  map[source.Key]bool // by the group; nil while the member is outside it
	sharing  wait.Task           // it has no partition, and may be about to get some
	untold   error               // a failure for which no caller was waiting
}

// assignment is a partition from one claim until the client gives it up.
type assignment struct {
	source.Key
	part  *checkpoint.Partition
	stamp context.Context // carries this assignment, for its records
	over  atomic.Bool
}

// NewMember returns a Member, which must be closed. It leaves the store open.
func NewMember(store offsetstore.Store, cfg MemberConfig) (*Member, error) {
	_, fences := store.(offsetstore.Claimer)
	switch {
	case store != nil && !fences && !cfg.SingleMember:
		return nil, errs.NeedsClaimer("a group")
	case cfg.Checkpoint.AtMostOnce:
		return nil, errs.Invalid("AtMostOnce needs Consume")
	}
	cp, err := checkpoint.New(store, cfg.Checkpoint)
	if err != nil {
		return nil, err
	}
	m := &Member{cp: cp, logger: cmp.Or(cfg.Checkpoint.Logger, slog.Default()), assigned: map[source.Key]*assignment{}}
	cp.ExpectPartitions(m.hasAll)
	return m, nil
}

// Err returns the errors of a poll that must end the loop. It leaves out those after which
// the client joins its group again by itself, as when its session has timed out.
func (m *Member) Err(fetches kgo.Fetches) error {
	var failures []error
	fetches.EachError(func(_ string, _ int32, err error) {
		if !kafka.WillRejoin(err) {
			failures = append(failures, err)
		}
	})
	return errs.Join(failures)
}

// Mark says that the records are handled, and so is all before them in their
// partitions. It does not wait: the positions are stored at the next interval, and
// when a partition is revoked. A record whose partition was revoked since its fetch
// is passed over, and comes again to the next owner.
//
// After an error, close the client. Either someone else has claimed a partition or
// changed its position ([offsetstore.ErrFenced]), or a commit was given up.
func (m *Member) Mark(records ...*kgo.Record) error {
	return m.mark(records, false)
}

func (m *Member) mark(records []*kgo.Record, mustCount bool) error {
	var failure error
	for i, first := 0, 0; i < len(records); i++ {
		r := records[i]
		if i+1 < len(records) && isFollowedBy(r, records[i+1]) {
			continue
		}
		run := records[first:i]
		first = i + 1
		a, fetched := m.assignmentOf(r)
		if a == nil && mustCount {
			failure = cmp.Or(failure, source.Key{Topic: r.Topic, Partition: r.Partition}.Wrap("commit", checkpoint.ErrRevoked))
		}
		if a == nil {
			continue
		}
		if fetched { // the epoch of a made-up record is 0, whatever the log says
			a.part.NoteEpoch(r.Offset, r.LeaderEpoch)
		}
		// Mark counts the last record. The others count unless they were marked before.
		next := a.part.Next()
		run = run[sort.Search(len(run), func(i int) bool { return run[i].Offset >= next }):]
		err := a.part.Mark(r.Offset+1, a.part.Metadata())
		if err == nil {
			a.part.CountHandled(len(run))
		}
		// A topic that was recreated is about to be revoked.
		if err != nil && (mustCount || !a.over.Load() && !errors.Is(err, checkpoint.ErrTopicRecreated)) {
			failure = cmp.Or(failure, err)
		}
	}
	return m.withUntold(failure)
}

func isFollowedBy(r, next *kgo.Record) bool {
	return r.Partition == next.Partition && r.Offset < next.Offset && r.Topic == next.Topic
}

// Commit marks the records, if any, and returns once all that is marked is durable.
// If only the write fails, it is tried again in the background. A record that Mark
// would pass over is [checkpoint.ErrRevoked]; the others count, and the loop may go on.
func (m *Member) Commit(ctx context.Context, records ...*kgo.Record) error {
	marked, committed := m.mark(records, true), m.cp.Commit(ctx)
	if marked == nil && committed == nil {
		return m.mark(records, true) // the Checkpointer does not mind a partition that was lost meanwhile
	}
	return errs.Join([]error{marked, committed})
}

// Close commits what is marked, also if ctx is already cancelled, and returns any
// failure that no call has yet. Close the client first, so that marks from its last
// OnPartitionsRevoked count.
func (m *Member) Close(ctx context.Context) error {
	m.mu.Lock()
	keys := slices.Collect(maps.Keys(m.assigned))
	m.mu.Unlock()
	m.end(keys)
	return m.withUntold(m.cp.Close(ctx))
}

// keep leaves a topic that was recreated to the next assignment, which applies OnOutOfRange.
func (m *Member) keep(err error) {
	err = errs.Without(err, checkpoint.ErrTopicRecreated)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.untold = cmp.Or(m.untold, err)
}

func (m *Member) withUntold(err error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	untold := m.untold
	m.untold = nil
	if untold == nil || errors.Is(err, untold) {
		return err
	}
	return errs.Join([]error{fmt.Errorf("an earlier commit: %w", untold), err})
}

type assignmentKey struct{}

// assignmentOf returns the assignment under which r was fetched, or the current one
// for a record that the program has made up. It may be nil.
func (m *Member) assignmentOf(r *kgo.Record) (_ *assignment, fetched bool) {
	if r.Context != nil {
		if a, stamped := r.Context.Value(assignmentKey{}).(*assignment); stamped && (a == nil || a.Key == source.Key{Topic: r.Topic, Partition: r.Partition}) {
			return a, true
		}
	}
	return m.current(r), false
}

func (m *Member) current(r *kgo.Record) *assignment {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.assigned[source.Key{Topic: r.Topic, Partition: r.Partition}]
}

// memberHooks keeps the hooks out of Member's methods.
type memberHooks struct{ m *Member }

// OnNewClient comes before any callback, which the return of NewClient may not.
func (h memberHooks) OnNewClient(client *kgo.Client) {
	h.m.client.Store(&memberClient{Client: client, started: make(chan struct{}), topicIDs: map[string]string{}})
}

// OnBrokerConnect is the first sign that the client can be used. The start must not wait
// for an assignment, since a client whose topics do not exist yet gets none.
func (h memberHooks) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) {
	c := h.m.client.Load()
	c.starting.Do(func() { go c.run(h.m.cp) })
}

// OnFetchRecordBuffered stamps a record with its assignment. By the time that it is
// marked, the partition may be ours again, at a position that an operator has moved back.
func (h memberHooks) OnFetchRecordBuffered(r *kgo.Record) {
	a := h.m.latest.Load()
	if a == nil || a.Partition != r.Partition || a.Topic != r.Topic || a.over.Load() {
		a = h.m.current(r)
		h.m.latest.Store(a)
	}
	if a != nil && r.Context == nil {
		r.Context = a.stamp
		return
	}
	r.Context = context.WithValue(cmp.Or(r.Context, context.Background()), assignmentKey{}, a)
}

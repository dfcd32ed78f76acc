package franzstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/kafka"
	"github.com/offsetstore/offsetstore/franzstore/internal/loop"
)

type (
	onPartitions = func(context.Context, *kgo.Client, map[string][]int32)
	startOffsets = map[string]map[int32]kgo.Offset
	adjustFunc   = func(context.Context, startOffsets) (startOffsets, error)
)

// Options returns the program's options, which must name a group, together with
// those that wire the client to the store. Pass all of the client's options through it.
//
// The program's OnPartitionsRevoked still runs, before the commit, so it may flush
// and mark. So does its OnPartitionsLost, where marks no longer count. Automatic
// commits to Kafka are turned off, so AutoCommitMarks and GreedyAutoCommit are
// refused, as is AdjustFetchOffsetsFn. The client no longer resets an offset by itself.
func (m *Member) Options(opts ...kgo.Opt) []kgo.Opt {
	if names := slices.DeleteFunc(kafka.WithoutEffect(opts), func(name string) bool { return !strings.HasSuffix(name, "Offset") }); len(names) > 0 {
		m.logger.Warn("offsetstore: these options have no effect; set OnMissing and OnOutOfRange", "options", strings.Join(names, ", "))
	}
	revoked, lost, mistake := callbacksOf(opts)
	return slices.Concat(opts, []kgo.Opt{
		kgo.DisableAutoCommit(), kgo.ConsumeStartOffset(kgo.NoResetOffset()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.WithHooks(memberHooks{m}),
		kgo.AdjustFetchOffsetsFn(func(ctx context.Context, inKafka startOffsets) (startOffsets, error) {
			if mistake != nil {
				return nil, mistake
			}
			return m.assign(ctx, inKafka)
		}),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
			revoked(ctx, client, partitions)
			m.keep(m.cp.Revoke(ctx, m.end(kafka.KeysOf(partitions))...))
		}),
		kgo.OnPartitionsLost(func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
			for _, part := range m.end(kafka.KeysOf(partitions)) {
				part.Lose()
			}
			lost(ctx, client, partitions)
		}),
	})
}

// callbacksOf finds the program's callbacks, which only a client can tell. That one
// has the group's options alone, so it has no topic to join for and calls no hook.
func callbacksOf(opts []kgo.Opt) (revoked, lost onPartitions, _ error) {
	nothing := func(context.Context, *kgo.Client, map[string][]int32) {}
	forGroup := []kgo.Opt{
		kgo.OnPartitionsRevoked(nothing), kgo.OnPartitionsLost(nothing), kgo.DisableAutoCommit(), kgo.DisableClientMetrics(),
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }),
	}
	for _, opt := range opts {
		if _, ok := opt.(kgo.GroupOpt); ok {
			forGroup = append(forGroup, opt)
		}
	}
	probe, err := kgo.NewClient(forGroup...)
	if err != nil {
		return nothing, nothing, fmt.Errorf("%w: %w", offsetstore.ErrInvalid, err)
	}
	defer probe.Close()
	revoked, _ = probe.OptValue(kgo.OnPartitionsRevoked).(onPartitions)
	lost, _ = probe.OptValue(kgo.OnPartitionsLost).(onPartitions)
	if adjust, _ := probe.OptValue(kgo.AdjustFetchOffsetsFn).(adjustFunc); adjust != nil {
		err = loop.Invalid("leave out kgo.AdjustFetchOffsetsFn; the store says where to start")
	}
	return revoked, lost, err
}

// end takes partitions from the member, for the caller to revoke or lose.
func (m *Member) end(keys []loop.Key) (parts []*checkpoint.Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		if a := m.assigned[key]; a != nil {
			a.over.Store(true)
			delete(m.assigned, key)
			parts = append(parts, a.part)
		}
	}
	return parts
}

// assign claims the partitions, and returns where the client starts them. ctx ends
// with the next rebalance.
func (m *Member) assign(ctx context.Context, inKafka startOffsets) (startOffsets, error) {
	var keys []loop.Key
	starts := startOffsets{}
	for topic, partitions := range inKafka {
		starts[topic] = map[int32]kgo.Offset{}
		for partition := range partitions {
			keys = append(keys, loop.Key{Topic: topic, Partition: partition})
		}
	}
	// The client asks again after a rebalance has cut this short, and for a topic that it has purged.
	m.keep(m.cp.Revoke(ctx, m.end(keys)...))

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var claims sync.WaitGroup
	var warnOnce sync.Once
	for _, key := range keys {
		claims.Go(func() {
			part, err := m.claim(ctx, key, inKafka[key.Topic][key.Partition].EpochOffset(), &warnOnce)
			if err != nil {
				fail(err)
				return
			}
			a := &assignment{Key: key, part: part}
			a.stamp = context.WithValue(context.Background(), assignmentKey{}, a)
			m.mu.Lock()
			defer m.mu.Unlock()
			m.assigned[key] = a
			starts[key.Topic][key.Partition] = startOf(part)
		})
	}
	claims.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return starts, nil
}

// startOf has the epoch, by which the client notices a cut before its first record.
func startOf(part *checkpoint.Partition) kgo.Offset {
	start := kgo.NewOffset().At(part.Next())
	if epoch := part.Epoch(); epoch.Offset > 0 {
		return start.WithEpoch(epoch.Number)
	}
	return start
}

// followTopic makes the client forget a topic that was recreated. It would ask for the
// old ID for ever. That takes a rebalance, so it cannot wait here.
func (m *Member) followTopic(topic, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.topicIDs[topic]; known != "" && id != "" && known != id {
		go func() {
			m.client.Load().PurgeTopicsFromConsuming(topic)
			m.client.Load().AddConsumeTopics(topic)
		}()
	}
	m.topicIDs[topic] = cmp.Or(id, m.topicIDs[topic])
}

type stuckClaim struct {
	since time.Time
	cause error
}

// noteClaim takes the result of a try, of which nil ends the trouble.
func (m *Member) noteClaim(key loop.Key, since time.Time, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.stuck, key)
	if err != nil {
		m.stuck[key] = stuckClaim{since, err}
	}
}

// claim tries until ctx ends, or the failure needs a person. Giving up would only make
// the whole group rebalance.
func (m *Member) claim(ctx context.Context, key loop.Key, inKafka kgo.EpochOffset, warnOnce *sync.Once) (*checkpoint.Partition, error) {
	fallback := func(context.Context) (*offsetstore.Position, error) {
		if inKafka.Offset < 0 {
			return nil, nil
		}
		return &offsetstore.Position{Offset: inKafka.Offset, Epoch: offsetstore.Epoch{Number: inKafka.Epoch, Offset: inKafka.Offset}}, nil
	}
	var topicID atomic.Pointer[string] // a Monitor goes on calling bounds
	bounds := func(ctx context.Context) (checkpoint.Bounds, error) {
		found, err := Bounds(m.client.Load(), key.Topic, key.Partition)(ctx)
		topicID.Store(&found.TopicID)
		return found, err
	}
	began := time.Now()
	defer m.noteClaim(key, began, nil)
	for pause := (loop.Backoff{}); ; {
		part, err := m.cp.AssignFrom(ctx, key.Topic, key.Partition, bounds, fallback)
		if err == nil {
			m.followTopic(key.Topic, *topicID.Load())
		}
		if err == nil || loop.IsPermanent(err) {
			return part, err
		}
		m.noteClaim(key, began, err)
		if pause.Last >= 500*time.Millisecond && ctx.Err() == nil {
			warnOnce.Do(func() {
				m.logger.Warn("offsetstore: a partition cannot start, and those assigned with it wait; still trying", "error", err)
			})
		}
		if !pause.Sleep(ctx) {
			return nil, ctx.Err()
		}
	}
}

package franzstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/kafka"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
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
// refused, as is AdjustFetchOffsetsFn. The client no longer resets an offset by itself,
// and reads only committed records unless opts has FetchIsolationLevel.
func (m *Member) Options(opts ...kgo.Opt) []kgo.Opt {
	if names := slices.DeleteFunc(kafka.WithoutEffect(opts), func(name string) bool { return !strings.HasSuffix(name, "Offset") }); len(names) > 0 {
		m.logger.Warn("offsetstore: these options have no effect; set OnMissing and OnOutOfRange", "options", strings.Join(names, ", "))
	}
	own, mistake := callbacksOf(opts)
	return slices.Concat([]kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted())}, opts, []kgo.Opt{
		kgo.DisableAutoCommit(), kgo.ConsumeStartOffset(kgo.NoResetOffset()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.WithHooks(memberHooks{m}),
		kgo.AdjustFetchOffsetsFn(func(ctx context.Context, inKafka startOffsets) (startOffsets, error) {
			if mistake != nil {
				return nil, mistake
			}
			return m.assign(ctx, inKafka)
		}),
		kgo.OnPartitionsAssigned(func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
			m.grant(client, kafka.KeysOf(partitions))
			own.assigned(ctx, client, partitions)
		}),
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
			own.revoked(ctx, client, partitions)
			m.keep(m.cp.Revoke(ctx, m.takeBack(kafka.KeysOf(partitions))...))
		}),
		kgo.OnPartitionsLost(func(ctx context.Context, client *kgo.Client, partitions map[string][]int32) {
			parts := m.takeBack(kafka.KeysOf(partitions))
			for _, part := range parts {
				part.Halt()
			}
			own.lost(ctx, client, partitions)
			m.keep(errs.Without(m.cp.Revoke(ctx, parts...), checkpoint.ErrRevoked))
		}),
	})
}

type callbacks struct{ assigned, revoked, lost onPartitions }

// callbacksOf finds the program's callbacks, which only a client can tell. That one
// has the group's options alone, so it has no topic to join for and calls no hook.
func callbacksOf(opts []kgo.Opt) (own callbacks, _ error) {
	nothing := func(context.Context, *kgo.Client, map[string][]int32) {}
	forGroup := []kgo.Opt{
		kgo.OnPartitionsAssigned(nothing), kgo.OnPartitionsRevoked(nothing), kgo.OnPartitionsLost(nothing),
		kgo.DisableAutoCommit(), kgo.DisableClientMetrics(), kafka.NoDialer,
	}
	for _, opt := range opts {
		if _, ok := opt.(kgo.GroupOpt); ok {
			forGroup = append(forGroup, opt)
		}
	}
	probe, err := kgo.NewClient(forGroup...)
	if err != nil {
		return callbacks{nothing, nothing, nothing}, fmt.Errorf("%w: %w", offsetstore.ErrInvalid, err)
	}
	defer probe.Close()
	own.assigned, _ = probe.OptValue(kgo.OnPartitionsAssigned).(onPartitions)
	own.revoked, _ = probe.OptValue(kgo.OnPartitionsRevoked).(onPartitions)
	own.lost, _ = probe.OptValue(kgo.OnPartitionsLost).(onPartitions)
	if adjust, _ := probe.OptValue(kgo.AdjustFetchOffsetsFn).(adjustFunc); adjust != nil {
		err = errs.Invalid("leave out kgo.AdjustFetchOffsetsFn; the store says where to start")
	}
	return own, err
}

func (m *Member) grant(client *kgo.Client, keys []source.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.granted == nil {
		m.granted = map[source.Key]bool{}
	}
	for _, key := range keys {
		m.granted[key] = true
	}
	if m.sharing.Stop(); len(m.granted) == 0 {
		m.sharing.Restart(client.Context(), func(ctx context.Context) { clusterOf(client).AwaitSharingFor(ctx, client) })
	}
}

// takeBack is end for partitions that the group wants. With the last of them the member joins anew.
func (m *Member) takeBack(keys []source.Key) []*checkpoint.Partition {
	m.mu.Lock()
	for _, key := range keys {
		if delete(m.granted, key); len(m.granted) == 0 {
			m.granted = nil
		}
	}
	m.mu.Unlock()
	return m.end(keys)
}

// hasAll returns nil once the member has claimed all that its group has given it.
func (m *Member) hasAll() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.granted == nil {
		return errors.New("the member has not joined its group")
	}
	if m.sharing.IsRunning() {
		return errs.ErrSharing
	}
	for key := range m.granted {
		if m.assigned[key] == nil {
			return fmt.Errorf("%s/%d has not started", key.Topic, key.Partition)
		}
	}
	return nil
}

// end takes partitions from the member, for the caller to revoke or lose.
func (m *Member) end(keys []source.Key) (parts []*checkpoint.Partition) {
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
	var keys []source.Key
	starts := startOffsets{}
	for topic, partitions := range inKafka {
		starts[topic] = map[int32]kgo.Offset{}
		for partition := range partitions {
			keys = append(keys, source.Key{Topic: topic, Partition: partition})
		}
	}
	// The client asks again after a rebalance has cut this short, and for a topic that it has purged.
	m.keep(m.cp.Revoke(context.WithoutCancel(ctx), m.end(keys)...))
	client := m.client.Load()
	if !wait.For(ctx, client.started) {
		return nil, ctx.Err()
	}
	if client.err != nil {
		return nil, client.err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var claims sync.WaitGroup
	for _, key := range keys {
		claims.Go(func() {
			part, err := client.claims.Claim(ctx, key.Topic, key.Partition)
			if err != nil {
				fail(err)
				return
			}
			client.follow(key.Topic, part.Bounds().TopicID)
			a := &assignment{Key: key, part: part}
			a.stamp = context.WithValue(context.Background(), assignmentKey{}, a)
			context.AfterFunc(part.Context(), func() {
				if !a.over.Load() { // it has ended by itself, and may get no further mark
					m.keep(part.Err())
				}
			})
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
	if epoch := part.Epoch(); epoch.Offset > 0 && part.Bounds().Epochs != nil {
		return start.WithEpoch(epoch.Number)
	}
	return start
}

package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// fetcher implements source.Fetcher.
type fetcher struct {
	client    *kgo.Client
	cluster   *Cluster
	topics    map[string]*fetchedTopic
	unread    map[source.Key]kgo.EpochOffset // the starts of the partitions that have had no record yet
	nudges    []time.Time
	failed    []source.Fetch // for the next Poll
	unvouched unvouched
}

type fetchedTopic struct {
	id         string
	doubted    bool // the client has another ID for it
	partitions map[int32]bool
}

func (f *fetcher) Add(starts []offsetstore.Position) {
	added := map[string]map[int32]kgo.Offset{}
	for _, p := range starts {
		t := f.topics[p.Topic]
		if t == nil || t.id != p.TopicID || t.doubted {
			f.forget(p.Topic)
			t = &fetchedTopic{id: p.TopicID, partitions: map[int32]bool{}}
			f.topics[p.Topic], added[p.Topic] = t, nil
		}
		if added[p.Topic] == nil {
			added[p.Topic] = map[int32]kgo.Offset{}
		}
		start := kgo.EpochOffset{Epoch: epochOf(p), Offset: p.Offset}
		added[p.Topic][p.Partition] = kgo.NewOffset().At(start.Offset).WithEpoch(start.Epoch)
		t.partitions[p.Partition], f.unread[source.KeyOf(p)] = true, start
	}
	f.client.AddConsumePartitions(added)

	wait, _ := f.client.OptValue(kgo.FetchMaxWait).(time.Duration)
	if f.cluster.endWasRefused() {
		wait = max(wait, batchTimeout)
	}
	if wait > defaultFetchWait {
		f.nudges = nil
		for after := 200 * time.Millisecond; after < wait; after *= 3 {
			f.nudges = append(f.nudges, time.Now().Add(after))
		}
	}
}

// forget makes the client drop a topic, and fails the partitions that were reading
// it. The client follows a recreated topic only after that, and asks after a deleted
// one until then.
func (f *fetcher) forget(topic string) {
	if f.topics[topic] != nil {
		f.failed = append(f.failed, f.failTopic(topic, source.ErrOtherTopic)...)
		f.client.PurgeTopicsFromConsuming(topic)
		delete(f.topics, topic)
	}
}

// failTopic gives err to a topic's partitions, or to all for "".
func (f *fetcher) failTopic(topic string, err error) (failed []source.Fetch) {
	for name, t := range f.topics {
		if topic != "" && name != topic {
			continue
		}
		for partition := range t.partitions {
			failed = append(failed, source.Fetch{Key: source.Key{Topic: name, Partition: partition}, Err: err})
		}
	}
	return failed
}

func (f *fetcher) Remove(keys []source.Key) {
	f.client.RemoveConsumePartitions(byTopic(keys))
	f.unvouched.drop(keys)
	for _, key := range keys {
		delete(f.unread, key)
		if t := f.topics[key.Topic]; t != nil {
			delete(t.partitions, key.Partition)
		}
	}
	var unused []string
	for name, t := range f.topics {
		if len(t.partitions) == 0 {
			unused = append(unused, name)
			delete(f.topics, name)
		}
	}
	f.client.PurgeTopicsFromConsuming(unused...)
}

func (f *fetcher) Pause(keys []source.Key) { f.client.PauseFetchPartitions(byTopic(keys)) }

func (f *fetcher) Resume(keys []source.Key) { f.client.ResumeFetchPartitions(byTopic(keys)) }

func (f *fetcher) poll(ctx context.Context) (fetches []source.Fetch) {
	if len(f.failed) > 0 {
		fetches, f.failed = f.failed, nil
		return fetches
	}
	f.nudge()
	if len(f.nudges) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, f.nudges[0])
		defer cancel()
	}
	for _, fetch := range f.client.PollFetches(ctx) {
		for _, t := range fetch.Topics {
			id := checkpoint.FormatTopicID(t.TopicID)
			for _, p := range t.Partitions {
				switch {
				case p.Partition < 0 && p.Err != nil && !errors.Is(p.Err, ctx.Err()):
					fetches = append(fetches, f.failTopic(t.Topic, classify(p.Err))...)
				case p.Partition < 0:
				case errors.As(p.Err, new(*kgo.ErrDataLoss)):
					// The client puts this behind the records that it has fetched since.
					fetches = slices.Insert(fetches, 0, f.accept(t.Topic, id, p))
				default:
					fetches = append(fetches, f.accept(t.Topic, id, p))
				}
			}
		}
	}
	return fetches
}

// nudge sets the offsets of added partitions once more, which ends two waits. They
// join only the next fetch, and the broker may hold this one for all of a long
// FetchMaxWait. And a client that had no metadata for them asks for their logs' ends
// first, for as long as the leader refuses. It does not tell when it has taken them
// on, hence tries at growing intervals.
func (f *fetcher) nudge() {
	if len(f.nudges) == 0 || time.Now().Before(f.nudges[0]) {
		return
	}
	f.nudges = f.nudges[1:]
	starts := map[string]map[int32]kgo.EpochOffset{}
	for key, start := range f.unread {
		if starts[key.Topic] == nil {
			starts[key.Topic] = map[int32]kgo.EpochOffset{-1: {}} // any partition ends the fetches in flight
		}
		if start.Epoch < 0 { // or else the client checks the epoch instead, which this would call off
			starts[key.Topic][key.Partition] = start
		}
	}
	f.client.SetOffsets(starts)
}

// Close is called once the loop has returned. It first removes the partitions, or the
// client would take on one that was just added while it closes, which is a data race.
func (f *fetcher) Close() {
	partitions := map[string][]int32{}
	for name, t := range f.topics {
		partitions[name] = slices.Collect(maps.Keys(t.partitions))
	}
	f.client.RemoveConsumePartitions(partitions)
	f.client.Close()
}

func (f *fetcher) accept(topic, id string, p kgo.FetchPartition) source.Fetch {
	key := source.Key{Topic: topic, Partition: p.Partition}
	if t := f.topics[topic]; t != nil && (id != "" && id != t.id || errors.Is(p.Err, kerr.UnknownTopicID)) {
		t.doubted = true
	}
	if start, unread := f.unread[key]; unread && len(p.Records) > 0 {
		// Given a partition for which it has no metadata yet, the client moves an
		// exact offset into the log's bounds, even under NoResetOffset.
		if first := p.Records[0].Offset; first > start.Offset && p.LogStartOffset > start.Offset {
			return source.Fetch{Key: key, Err: fmt.Errorf("the client began at offset %d instead of %d", first, start.Offset)}
		}
		delete(f.unread, key)
	}
	fetch := source.Fetch{Key: key, TopicID: id, Records: p.Records, HighWatermark: p.HighWatermark, Readable: p.HighWatermark, Err: classify(p.Err)}
	if p.LastStableOffset < p.HighWatermark && isolationOf(f.client) != 0 {
		fetch.Readable = p.LastStableOffset
	}
	return fetch
}

// isolationOf is 0 for read_uncommitted.
func isolationOf(client *kgo.Client) int8 {
	level, _ := client.OptValue(kgo.FetchIsolationLevel).(int8)
	return level
}

func byTopic(keys []source.Key) map[string][]int32 {
	partitions := map[string][]int32{}
	for _, key := range keys {
		partitions[key.Topic] = append(partitions[key.Topic], key.Partition)
	}
	return partitions
}

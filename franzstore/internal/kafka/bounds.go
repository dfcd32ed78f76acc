package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// leader is the questions to one broker about its partitions, so that a slow broker
// holds up no other's.
type leader struct {
	broker          *kgo.Broker
	extents, epochs batcher[question, answer]
	tellsEpochs     *bool // whether it does; only the batches of extents use this, one at a time
}

// question names the leader's epoch, which one that is deposed, or has yet to take
// over, refuses.
type question struct {
	source.Key
	leaderEpoch int32
	about       int32 // the epoch whose end is wanted
}

type answer struct {
	start, end, unstable int64
	tellsEpochs          bool
	err                  error
}

// ErrNoResult is the error of something that was asked about.
var ErrNoResult = errors.New("the broker's response leaves it out")

func (c *Cluster) leader(broker int32) *leader {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.leaders[broker]
	if l == nil {
		l = &leader{broker: c.client.Broker(int(broker))}
		l.extents.life, l.extents.send = c.client.Context(), extents{l, c.client}.list
		l.epochs.life, l.epochs.send = c.client.Context(), l.listEpochEnds
		c.leaders[broker] = l
	}
	return l
}

func (c *Cluster) askLeader(ctx context.Context, b *batcher[question, answer], q question) (answer, error) {
	answers, err := b.ask(ctx, q)
	if err != nil && ctx.Err() == nil {
		c.client.ForceMetadataRefresh() // the broker may have a new address
	}
	a, found := answers[q]
	if !found {
		a.err = ErrNoResult
	}
	return a, classify(cmp.Or(err, a.err))
}

// Bounds implements source.Cluster.
func (c *Cluster) Bounds(ctx context.Context, key source.Key) (checkpoint.Bounds, error) {
	topic, at, err := c.locate(ctx, key)
	if err != nil {
		return checkpoint.Bounds{}, err
	}
	a, err := c.askLeader(ctx, &c.leader(at.broker).extents, question{Key: key, leaderEpoch: at.epoch})
	if err != nil {
		return checkpoint.Bounds{}, fmt.Errorf("broker %d: %w", at.broker, err)
	}
	if a.end == math.MaxInt64 {
		c.refusal.Store(new(time.Now()))
	}
	bounds := checkpoint.Bounds{Start: a.start, End: a.end, Unstable: a.unstable, TopicID: topic.idText, Partitions: int32(len(topic.leaders))}
	if a.tellsEpochs {
		bounds.Epochs = epochs{c, key, at}
	}
	return bounds, nil
}

// endWasRefused looks back as far as a partition may take from its bounds to its Add.
func (c *Cluster) endWasRefused() bool {
	at := c.refusal.Load()
	return at != nil && time.Since(*at) < time.Minute
}

// extents asks a leader where logs start and end and, for a reader of committed records,
// how far they are stable.
type extents struct {
	*leader
	client *kgo.Client
}

// list asks in the order of the offsets, so that none is past the next.
func (l extents) list(ctx context.Context, questions []question) (map[question]answer, error) {
	const earliest, latest = -2, -1
	questions = oneForEachPartition(questions)
	if err := l.learnVersions(ctx); err != nil {
		return nil, err
	}
	isolation := isolationOf(l.client)
	starts, err := l.listOffsets(ctx, questions, earliest, 0)
	if err != nil {
		return nil, err
	}
	stables, err := l.listOffsets(ctx, questions, latest, isolation)
	ends := stables
	if err == nil && isolation != 0 {
		ends, err = l.listOffsets(ctx, questions, latest, 0)
	}
	if err != nil {
		return nil, err
	}
	answers := make(map[question]answer, len(questions))
	for _, q := range questions {
		start, stable, end := starts[q.Key], stables[q.Key], ends[q.Key]
		if start == nil || stable == nil || end == nil {
			continue
		}
		a := answer{start: start.Offset, end: end.Offset, tellsEpochs: *l.tellsEpochs, err: kerr.ErrorForCode(cmp.Or(start.ErrorCode, stable.ErrorCode, end.ErrorCode))}
		switch {
		// A new leader, or one under min ISR, will not tell the end. It serves the backlog.
		case start.ErrorCode == 0 && errors.Is(a.err, kerr.OffsetNotAvailable):
			a.end, a.err = math.MaxInt64, nil
		case a.err != nil:
		case a.start < 0 || a.end < a.start:
			a.err = fmt.Errorf("it says that the log runs from %d to %d", a.start, a.end)
		default:
			a.unstable = max(0, a.end-max(a.start, stable.Offset))
		}
		answers[q] = a
	}
	return answers, nil
}

// learnVersions finds out whether the leader tells where an epoch ends. Some that speak Kafka's
// protocol never do, and before Kafka 2.3 only brokers may ask.
func (l extents) learnVersions(ctx context.Context) error {
	tells := func(v *kversion.Versions) bool {
		version, _ := v.LookupMaxKeyVersion(kmsg.OffsetForLeaderEpoch.Int16())
		return version >= 3
	}
	if ours, _ := l.client.OptValue(kgo.MaxVersions).(*kversion.Versions); ours != nil && (!tells(ours) || !ours.HasKey(kmsg.ApiVersions.Int16())) {
		l.tellsEpochs = new(tells(ours))
	}
	if l.tellsEpochs != nil {
		return nil
	}
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "offsetstore", "1" // a broker refuses empty ones
	resp, err := req.RequestWith(ctx, l.broker)
	if err == nil {
		l.tellsEpochs = new(tells(kversion.FromApiVersionsResponse(resp)))
	}
	return err
}

// oneForEachPartition leaves the others without an answer, so they are asked again.
// A broker refuses a request that names a partition twice.
func oneForEachPartition(questions []question) (unique []question) {
	seen := make(map[source.Key]bool, len(questions))
	for _, q := range questions {
		if !seen[q.Key] {
			seen[q.Key] = true
			unique = append(unique, q)
		}
	}
	return unique
}

func (l extents) listOffsets(ctx context.Context, questions []question, timestamp int64, isolation int8) (map[source.Key]*kmsg.ListOffsetsResponseTopicPartition, error) {
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, q := range questions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.Timestamp = q.Partition, q.leaderEpoch, timestamp
		byTopic[q.Topic] = append(byTopic[q.Topic], p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
	}
	resp, err := req.RequestWith(ctx, l.broker)
	if err != nil {
		return nil, err
	}
	listed := make(map[source.Key]*kmsg.ListOffsetsResponseTopicPartition, len(questions))
	for _, t := range resp.Topics {
		for i, p := range t.Partitions {
			listed[source.Key{Topic: t.Topic, Partition: p.Partition}] = &t.Partitions[i]
		}
	}
	return listed, nil
}

// epochs is one partition's leader epochs, as its leader knows them.
type epochs struct {
	cluster *Cluster
	key     source.Key
	at      leadership
}

// EndOfEpoch is Bounds' EndOf, or -1 if the leader does not tell.
func (c *Cluster) EndOfEpoch(ctx context.Context, key source.Key, epoch int32) (int64, error) {
	bounds, err := c.Bounds(ctx, key)
	if err != nil || bounds.Epochs == nil {
		return -1, err
	}
	return bounds.Epochs.EndOf(ctx, epoch)
}

// EndOf implements checkpoint.Bounds.Epochs.
func (e epochs) EndOf(ctx context.Context, epoch int32) (int64, error) {
	if epoch > e.at.epoch && e.at.epoch >= 0 {
		return 0, checkpoint.ErrOutOfRange
	}
	if epoch >= e.at.epoch {
		return -1, nil // no leader has followed it
	}
	a, err := e.cluster.askLeader(ctx, &e.cluster.leader(e.at.broker).epochs, question{e.key, e.at.epoch, epoch})
	return a.end, err
}

func (l *leader) listEpochEnds(ctx context.Context, questions []question) (map[question]answer, error) {
	asked := map[source.Key]question{}
	byTopic := map[string][]kmsg.OffsetForLeaderEpochRequestTopicPartition{}
	for _, q := range oneForEachPartition(questions) {
		asked[q.Key] = q
		byTopic[q.Topic] = append(byTopic[q.Topic],
			kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: q.Partition, CurrentLeaderEpoch: q.leaderEpoch, LeaderEpoch: q.about})
	}
	req := kmsg.NewPtrOffsetForLeaderEpochRequest()
	req.ReplicaID = -1
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: topic, Partitions: partitions})
	}
	resp, err := req.RequestWith(ctx, l.broker)
	if err != nil {
		return nil, err
	}
	answers := map[question]answer{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			answers[asked[source.Key{Topic: t.Topic, Partition: p.Partition}]] = answer{end: p.EndOffset, err: kerr.ErrorForCode(p.ErrorCode)}
		}
	}
	return answers, nil
}

package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Offsets is a group's own offsets as the store of its member.
//
// Kafka fences by the generation, and not by the partition. So a member that has lost a
// partition and joined again could still write it, were it not for the tokens here.
type Offsets struct {
	offsetstore.Store // nil: a consumer calls only the methods below

	group    string
	co       *coordinator
	reads    batcher[source.Key, fetched]
	metadata atomic.Int64 // the most bytes that the coordinator is thought to take

	mu     sync.Mutex
	owned  map[source.Key]bool // by the group's assignment
	claims map[source.Key]int64
	issued int64

	term    context.Context // lasts until the member loses its partitions
	endTerm context.CancelFunc
}

type fetched struct {
	position *offsetstore.Position
	err      error
}

const (
	defaultMetadata = 4096      // Kafka's offset.metadata.max.bytes
	tagOverhead     = 128       // all of a tag but its progress
	commitBytes     = 256 << 10 // a request's metadata must fit in one batch of __consumer_offsets

	// DefaultMaxProgress is how many characters of progress a commit has room for.
	DefaultMaxProgress = defaultMetadata - tagOverhead

	// rejoinPatience is how long a commit waits for the member to learn its new generation.
	rejoinPatience = 3 * time.Second
)

// Offsets must be called before Join.
func (s *Source) Offsets(group string) *Offsets {
	o := &Offsets{group: group, co: &s.coordinator, owned: map[source.Key]bool{}, claims: map[source.Key]int64{}}
	o.reads.life, o.reads.send = s.Cluster.client.Context(), o.fetch
	o.term, o.endTerm = context.WithCancel(context.Background())
	o.metadata.Store(defaultMetadata)
	s.offsets = o
	return o
}

// MaxProgress tells package checkpoint how much it may let finish out of order.
func (o *Offsets) MaxProgress() int { return int(o.metadata.Load()) - tagOverhead }

func (o *Offsets) fetch(ctx context.Context, keys []source.Key) (map[source.Key]fetched, error) {
	asked := byTopic(keys)
	var topics []kmsg.OffsetFetchRequestGroupTopic
	for name, partitions := range asked {
		topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: name, Partitions: partitions})
	}
	// Kafka drops an offset with its topic, so one that outlasts this question belongs to these IDs.
	known, err := o.co.cluster.Topics(ctx, slices.Collect(maps.Keys(asked)))
	if err != nil {
		return nil, err
	}
	positions, failures, err := o.co.cluster.FetchOffsets(ctx, o.group, topics, true)
	answers := map[source.Key]fetched{}
	for _, p := range ours(positions) {
		p.TopicID = cmp.Or(p.TopicID, known[p.Topic].ID)
		answers[source.KeyOf(p)] = fetched{position: &p}
	}
	for _, failure := range failures {
		if e, named := errors.AsType[*offsetstore.Error](failure); named {
			answers[source.Key{Topic: e.Topic, Partition: e.Partition}] = fetched{err: classify(failure)}
		}
	}
	return answers, classify(err)
}

// ours leaves out what other programs have put in the commits.
func ours(commits []offsetstore.Position) []offsetstore.Position {
	for i, commit := range commits {
		commits[i], _ = checkpoint.Untag(commit)
		commits[i].Metadata = ""
	}
	return commits
}

// Get implements offsetstore.Store.
func (o *Offsets) Get(ctx context.Context, topic string, partition int32) (*offsetstore.Position, error) {
	key := source.Key{Topic: topic, Partition: partition}
	answers, err := o.reads.ask(ctx, key)
	if err != nil {
		return nil, key.Wrap("load", err)
	}
	return answers[key].position, answers[key].err
}

// List implements offsetstore.Store.
func (o *Offsets) List(ctx context.Context) ([]offsetstore.Position, error) {
	commits, err := o.co.cluster.Committed(ctx, o.group)
	return ours(commits), err
}

// Claim implements offsetstore.Claimer. The token lasts until the group takes the partition.
func (o *Offsets) Claim(ctx context.Context, topic string, partition int32) (*offsetstore.Position, int64, error) {
	token := o.issue(source.Key{Topic: topic, Partition: partition})
	stored, err := o.Get(ctx, topic, partition)
	return stored, token, err
}

func (o *Offsets) issue(key source.Key) (token int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.issued++
	o.claims[key] = o.issued
	return o.issued
}

// Owns tells package checkpoint which partitions it can claim with no other member at work on them.
func (o *Offsets) Owns(topic string, partition int32) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.owned[source.Key{Topic: topic, Partition: partition}]
}

// own notes an assignment. Like release, it does nothing for a member whose positions are elsewhere.
func (o *Offsets) own(keys []source.Key) {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, key := range keys {
		o.owned[key] = true
	}
}

// release ends claims.
func (o *Offsets) release(keys []source.Key) {
	if o == nil {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, key := range keys {
		delete(o.owned, key)
		delete(o.claims, key)
	}
}

// lose is release for a member that is out. It also ends the commits that the client would go on sending.
func (o *Offsets) lose(keys []source.Key) {
	if o.release(keys); o == nil || len(keys) == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.endTerm()
	o.term, o.endTerm = context.WithCancel(context.Background())
}

// Commit implements offsetstore.Store. A batch is not all-or-nothing.
func (o *Offsets) Commit(ctx context.Context, positions ...offsetstore.Position) error {
	for deadline, pause := time.Now().Add(rejoinPatience), (checkpoint.Backoff{Longest: 200 * time.Millisecond}); ; {
		room := o.metadata.Load()
		err := o.commit(ctx, positions, int(room))
		switch {
		case errors.Is(err, offsetstore.ErrFenced):
			return err
		case room > 0 && isAny(err, kerr.OffsetMetadataTooLarge, kerr.InvalidCommitOffsetSize):
			o.metadata.CompareAndSwap(room, room/2)
		case isAny(err, errNotJoined, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.StaleMemberEpoch) && time.Now().Before(deadline) && pause.Sleep(ctx):
		case isAny(err, kerr.UnknownMemberID, kerr.IllegalGeneration, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch, kerr.FencedInstanceID, kerr.GroupIDNotFound):
			return fence(positions, fmt.Errorf("group %q has gone on without this member (%s)", o.group, kafkaError(err)))
		default:
			return classify(err)
		}
	}
}

func (o *Offsets) commit(ctx context.Context, positions []offsetstore.Position, room int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	o.mu.Lock()
	term := o.term
	o.mu.Unlock()
	defer context.AfterFunc(term, cancel)()
	// The identity comes first. A claim that still holds afterwards has held in its generation.
	id, err := o.co.member.Load().identity()
	if stale := o.unclaimed(positions); len(stale) > 0 {
		return fence(stale, errTaken)
	}
	if err != nil {
		return FailAll(positions, err)
	}
	var request []offsetstore.Position
	for i, size := 0, 0; i < len(positions); i++ {
		p := positions[i]
		p.Metadata = checkpoint.TagWhole(p, room)
		if request, size = append(request, p), size+len(p.Metadata)+tagOverhead; size >= commitBytes || i == len(positions)-1 {
			if err := o.co.cluster.commit(ctx, o.group, id, request); err != nil && term.Err() != nil {
				return fence(positions, errTaken)
			} else if err != nil {
				return err
			}
			request, size = nil, 0
		}
	}
	return nil
}

var errTaken = errors.New("the group has taken the partition")

func (o *Offsets) unclaimed(positions []offsetstore.Position) []offsetstore.Position {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(positions), func(p offsetstore.Position) bool { return o.claims[source.KeyOf(p)] == p.Token })
}

func fence(positions []offsetstore.Position, why error) error {
	var failures []error
	for _, p := range positions {
		failures = append(failures, source.KeyOf(p).Wrap("save", fmt.Errorf("%w: %w", offsetstore.ErrFenced, why)))
	}
	return errs.Join(failures)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func kafkaError(err error) string {
	code, _ := errors.AsType[*kerr.Error](err)
	return code.Message
}

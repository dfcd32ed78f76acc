package franzstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/consume"
)

// source splits one client's polls into a reader for each partition.
//
// Records that were fetched for a reader that has closed must never reach its
// successor, which may start at a lower offset and would skip to them. So polls
// and changes to the set of readers take turns, and a poll's
// records are matched to their readers before the set can change.
type source struct {
	cluster
	coordinator
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	epochs consume.Epochs

	waiting  sync.Mutex // guards changers and stopPoll
	changers int
	noChange sync.Cond
	stopPoll context.CancelFunc

	turn     sync.Mutex // held while polling or changing
	readers  map[consume.Key]*reader
	topicIDs map[string]string // as the client knows them
}

func newSource(opts []kgo.Opt) (*source, error) {
	client, err := kgo.NewClient(slices.Concat(
		// A partition is fetched only after a metadata update.
		[]kgo.Opt{kgo.MetadataMinAge(100 * time.Millisecond)},
		opts,
		// The client must not move by itself, and transaction markers move the position.
		[]kgo.Opt{kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.KeepControlRecords()},
		// The client must outlast the caller's context, for the last commit.
		[]kgo.Opt{kgo.WithContext(context.Background())},
	)...)
	if err == nil {
		if err = checkOptions(client); err != nil {
			client.Close()
		}
	}
	if err != nil && strings.Contains(err.Error(), "group was not specified") {
		err = errors.New("leave out the options for commits and rebalance callbacks; Consume does both itself")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: Client: %w", offsetstore.ErrInvalid, err)
	}
	s := &source{cluster: cluster{client}, stopPoll: func() {}, readers: map[consume.Key]*reader{}, topicIDs: map[string]string{}}
	s.coordinator = coordinator{opts: opts, outsider: client}
	s.noChange.L = &s.waiting
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.tasks.Go(func() {
		for s.ctx.Err() == nil {
			for _, f := range s.poll() {
				f.to.send(s.ctx, f.FetchPartition)
			}
		}
	})
	return s, nil
}

func checkOptions(client *kgo.Client) error {
	group, _ := client.OptValue(kgo.ConsumerGroup).(string)
	shareGroup, _ := client.OptValue(kgo.ShareGroup).(string)
	serverSide, _ := client.OptValue(kgo.ServerSideBalancer).(bool)
	regex, _ := client.OptValue(kgo.ConsumeRegex).(bool)
	switch {
	case group != "" || shareGroup != "":
		return errors.New("name the group in Group; kgo.ConsumerGroup and kgo.ShareGroup would keep the positions in Kafka")
	case serverSide:
		return errors.New("kgo.ServerSideBalancer is not supported; use the classic group protocol")
	case regex || len(client.GetConsumeTopics()) > 0:
		return errors.New("name the topics in Topics, not with kgo.ConsumeTopics, ConsumePartitions or ConsumeRegex")
	}
	return nil
}

func (s *source) close() {
	s.cancel()
	s.tasks.Wait()
	s.client.Close()
}

func (*source) Offset(r *kgo.Record) int64 { return r.Offset }

func (*source) Key(r *kgo.Record) []byte { return r.Key }

type fetched struct {
	to *reader
	kgo.FetchPartition
}

func (s *source) poll() (out []fetched) {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.waiting.Lock()
	for s.changers > 0 {
		s.noChange.Wait()
	}
	s.stopPoll = cancel
	s.turn.Lock()
	defer s.turn.Unlock()
	s.waiting.Unlock()

	for _, fetch := range s.client.PollFetches(ctx) {
		for _, topic := range fetch.Topics {
			id := consume.TopicID(topic.TopicID)
			for _, p := range topic.Partitions {
				r := s.readers[consume.Key{Topic: topic.Topic, Partition: p.Partition}]
				switch {
				case r != nil && id != "" && r.topicID != "" && id != r.topicID:
					r.fail(errOtherTopic)
				case r != nil && errors.As(p.Err, new(*kgo.ErrDataLoss)):
					// The client puts this behind the records that it has fetched since.
					out = slices.Insert(out, 0, fetched{r, p})
				case r != nil:
					out = append(out, fetched{r, p})
				case p.Partition < 0 && p.Err != nil && ctx.Err() == nil:
					s.failReaders(topic.Topic, classify(p.Err))
				}
			}
		}
	}
	return out
}

var errOtherTopic = errors.New("the topic has a new ID")

// failReaders fails a topic's readers, or all of them for "".
func (s *source) failReaders(topic string, err error) {
	for key, r := range s.readers {
		if topic == "" || key.Topic == topic {
			r.fail(err)
		}
	}
}

// change interrupts the poll and runs f in its place.
func (s *source) change(f func()) {
	s.waiting.Lock()
	s.changers++
	s.stopPoll()
	s.waiting.Unlock()

	s.turn.Lock()
	f()
	s.turn.Unlock()

	s.waiting.Lock()
	defer s.waiting.Unlock()
	s.changers--
	s.noChange.Signal()
}

func (s *source) Open(_ context.Context, key consume.Key, topicID string, offset int64) (consume.Reader[*kgo.Record], error) {
	r := &reader{source: s, key: key, topicID: topicID, start: offset, fetches: make(chan kgo.FetchPartition, 1)}
	r.ctx, r.fail = context.WithCancelCause(context.Background())
	s.change(func() {
		// The client follows a recreated topic only after it has forgotten the old one.
		if known, ok := s.topicIDs[key.Topic]; ok && known != topicID {
			s.failReaders(key.Topic, errOtherTopic)
			s.client.PurgeTopicsFromConsuming(key.Topic)
		}
		s.topicIDs[key.Topic] = topicID
		s.readers[key] = r
		at := kgo.NewOffset().At(offset).WithEpoch(s.epochs.Before(key, topicID, offset))
		s.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{key.Topic: {key.Partition: at}})
	})
	return r, nil
}

type reader struct {
	source  *source
	key     consume.Key
	topicID string
	fetches chan kgo.FetchPartition
	ctx     context.Context
	fail    context.CancelCauseFunc

	start   int64         // where it was opened
	begun   bool          // a fetch has brought records
	pending []*kgo.Record // the rest of the last fetch
	err     error         // to return after the records that came with it
}

func (r *reader) send(ctx context.Context, p kgo.FetchPartition) {
	if r.ctx.Err() != nil {
		return // nothing may follow a fetch that was dropped
	}
	select {
	case r.fetches <- p:
	case <-r.ctx.Done():
	case <-ctx.Done():
	}
}

// readSize keeps the records that Read has looked at in the processor's cache
// until they are handled.
const readSize = 256

func (r *reader) Read(ctx context.Context) (batch consume.Batch[*kgo.Record], err error) {
	for len(r.pending) == 0 {
		if r.err != nil {
			return batch, r.err
		}
		select {
		case <-ctx.Done():
			return batch, ctx.Err()
		case <-r.ctx.Done():
			return batch, context.Cause(r.ctx)
		case p := <-r.fetches:
			r.pending, r.err = r.accept(p)
		}
	}
	n := min(readSize, len(r.pending))
	batch.Next = r.pending[n-1].Offset + 1
	r.source.epochs.Note(r.key, r.topicID, batch.Next, r.pending[n-1].LeaderEpoch)
	batch.Records = slices.DeleteFunc(r.pending[:n], func(r *kgo.Record) bool { return r.Attrs.IsControl() })
	if r.pending = r.pending[n:]; len(r.pending) == 0 {
		r.pending = nil // an idle partition must not hold on to its last fetch
	}
	return batch, nil
}

// accept returns a fetch's good records, and the error that follows them.
func (r *reader) accept(p kgo.FetchPartition) ([]*kgo.Record, error) {
	if loss := new(kgo.ErrDataLoss); errors.As(p.Err, &loss) {
		return nil, consume.Truncated{At: loss.ResetTo}
	}
	if !r.begun && len(p.Records) > 0 {
		// Given a partition for which it has no metadata yet, the client moves an
		// exact offset into the log's bounds, even under NoResetOffset.
		if first := p.Records[0].Offset; first < r.start || p.LogStartOffset > r.start {
			return nil, fmt.Errorf("the client began at offset %d instead of %d", first, r.start)
		}
		r.begun = true
	}
	return p.Records, classify(p.Err)
}

func (r *reader) Close() {
	r.fail(nil)
	r.source.change(func() {
		delete(r.source.readers, r.key)
		r.source.client.RemoveConsumePartitions(map[string][]int32{r.key.Topic: {r.key.Partition}})
	})
}

package kafkagostore

import (
	"context"
	"errors"
	"fmt"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// reader fetches one partition over a connection of its own. It stands in for
// kafka.Reader, which moves by itself when it is out of range, delivers markers
// and aborted records, and cannot tell that a log was truncated or replaced.
type reader struct {
	source  *source
	topicID string
	decoder

	conn   *conn // nil until the leader is found
	id     [16]byte
	leader leader
}

func (s *source) Open(_ context.Context, key consume.Key, topicID string, offset int64) (consume.Reader[kafka.Message], error) {
	return &reader{source: s, topicID: topicID, decoder: decoder{key: key, next: offset, epoch: s.epochs.Before(key, topicID, offset)}}, nil
}

func (r *reader) Close() {
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}

var errOtherTopic = errors.New("the topic is gone or has a new ID")

// Read follows the partition from leader to leader.
func (r *reader) Read(ctx context.Context) (batch consume.Batch[kafka.Message], err error) {
	const quietFailures = 4 // an ordinary change of leader is over by then
	cfg := &r.source.cfg
	for failures, pause := 0, cfg.ReadBackoffMin; ; {
		before := r.next
		if batch.Records, err = r.decode(); err != nil || r.next > before {
			batch.Next = r.next
			r.source.epochs.Note(r.key, r.topicID, r.next, r.epoch)
			return batch, err
		}
		if err = r.fetch(ctx); err == nil {
			failures, pause = 0, cfg.ReadBackoffMin
			continue
		}
		r.Close()
		if ctx.Err() != nil || !isPassing(err) {
			return batch, err
		}
		if failures++; failures%64 == quietFailures+1 {
			r.source.logger.Warn("offsetstore: cannot read from the partition's leader; still trying",
				"topic", r.key.Topic, "partition", r.key.Partition, "error", err)
		}
		if !sleep(ctx, pause) {
			return batch, ctx.Err()
		}
		pause = min(2*pause, cfg.ReadBackoffMax)
	}
}

// isPassing reports whether err is about the way to the log, not the log itself.
func isPassing(err error) bool {
	if errors.As(err, new(kafka.Error)) {
		return isAny(err, kafka.LeaderNotAvailable, kafka.NotLeaderForPartition, kafka.FencedLeaderEpoch, kafka.UnknownLeaderEpoch,
			kafka.ReplicaNotAvailable, kafka.KafkaStorageError, kafka.OffsetNotAvailable, kafka.RequestTimedOut)
	}
	return !isFatal(err) && !errors.Is(err, errOtherTopic) && !errors.As(err, new(consume.Truncated))
}

func (r *reader) connect(ctx context.Context) error {
	layouts, err := r.source.layouts(ctx, r.key.Topic)
	if err != nil {
		return err
	}
	l, exists := layouts[r.key.Topic]
	if id := consume.TopicID(l.id); !exists || id != "" && r.topicID != "" && id != r.topicID {
		return errOtherTopic
	}
	if r.id, r.leader = l.id, l.leaders[r.key.Partition]; r.leader.addr == "" {
		return kafka.LeaderNotAvailable
	}
	if r.conn, err = dial(ctx, r.source.dialer, r.leader.addr); err != nil {
		return err
	}
	return r.checkEpoch(ctx)
}

// checkEpoch asks the leader whether it has all that was read from its
// predecessors. Fetches name its epoch, so they fail once the answer is stale.
func (r *reader) checkEpoch(ctx context.Context) error {
	if r.epoch < 0 || r.leader.epoch < 0 || r.epoch == r.leader.epoch {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req, resp := kmsg.NewPtrOffsetForLeaderEpochRequest(), kmsg.NewPtrOffsetForLeaderEpochResponse()
	req.Version, req.ReplicaID = 4, -1
	if r.conn.versions[req.Key()] < 3 {
		return nil // before Kafka 2.3 only brokers may ask
	}
	req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: r.key.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
		{Partition: r.key.Partition, CurrentLeaderEpoch: r.leader.epoch, LeaderEpoch: r.epoch},
	}}}
	if err := r.conn.ask(ctx, req, resp); err != nil {
		return err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return errMalformed
	}
	p := resp.Topics[0].Partitions[0]
	if p.ErrorCode == 0 && p.EndOffset >= 0 && p.EndOffset < r.next {
		return consume.Truncated{At: p.EndOffset}
	}
	return codeError(p.ErrorCode)
}

// fetch gives the decoder its next input, which may be empty.
func (r *reader) fetch(ctx context.Context) error {
	if r.conn == nil {
		if err := r.connect(ctx); err != nil {
			return err
		}
	}
	cfg := &r.source.cfg
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.CurrentLeaderEpoch, p.PartitionMaxBytes = r.key.Partition, r.next, r.leader.epoch, int32(cfg.MaxBytes)
	req, resp := kmsg.NewPtrFetchRequest(), kmsg.NewPtrFetchResponse()
	req.Version = 12
	if r.id != [16]byte{} {
		req.Version = 13 // names the topic by its ID, so that a successor cannot answer
	}
	req.ReplicaID, req.SessionEpoch, req.IsolationLevel = -1, -1, int8(cfg.IsolationLevel)
	req.MinBytes, req.MaxBytes, req.MaxWaitMillis = int32(cfg.MinBytes), int32(cfg.MaxBytes), int32(cfg.MaxWait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.key.Topic, TopicID: r.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}

	ctx, cancel := context.WithTimeout(ctx, cfg.MaxWait+cfg.ReadBatchTimeout)
	defer cancel()
	if err := r.conn.ask(ctx, req, resp); err != nil {
		return err
	}
	// A broker that throttles answers with no partitions, and delays the next request.
	if resp.ErrorCode != 0 || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return codeError(resp.ErrorCode)
	}
	got := &resp.Topics[0].Partitions[0]
	if err := codeError(got.ErrorCode); err != nil {
		return fmt.Errorf("fetching offset %d: %w", r.next, err)
	}
	if req.Version < 13 && r.topicID != "" && len(got.RecordBatches) > 0 {
		// Kafka 2.8 to 3.0 have IDs but fetch by name.
		if topics, err := r.source.Topics(ctx, []string{r.key.Topic}); err != nil {
			return err
		} else if topics[r.key.Topic].ID != r.topicID {
			return errOtherTopic
		}
	}
	if cfg.IsolationLevel != kafka.ReadCommitted {
		got.AbortedTransactions = nil
	}
	r.feed(got)
	return nil
}

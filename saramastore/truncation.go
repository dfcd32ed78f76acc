package saramastore

import (
	"cmp"
	"context"
	"errors"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// mark says how far a partition has been read: no record before next was written
// in a later leader epoch than this.
type mark struct {
	topicID string
	next    int64
	epoch   int32
}

func (r *reader) setMark(f fetched) {
	epoch, _, _ := extent(f.sets[len(f.sets)-1])
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	r.source.marks[r.key] = mark{r.topicID, f.next, epoch}
}

// forget drops the marks of partitions that others will move.
func (s *source) forget(keys []consume.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		delete(s.marks, key)
	}
}

// checkTruncation notices a new leader that lost records which were read, and
// has written others in their place. sarama cannot ask where an epoch ends, but
// each batch carries its epoch and these only rise, so a binary search finds it.
func (r *reader) checkTruncation(ctx context.Context) error {
	r.source.mu.Lock()
	m, ok := r.source.marks[r.key]
	r.source.mu.Unlock()
	if !ok || m.topicID != r.topicID || m.epoch < 0 || m.epoch == r.leader.epoch || r.next == 0 || r.next > m.next {
		return nil
	}
	batch, start, err := r.batchAt(ctx, r.next-1)
	if errors.Is(err, sarama.ErrOffsetOutOfRange) {
		return nil // retention has taken all that was read
	}
	if batch == nil || batch.PartitionLeaderEpoch <= m.epoch || batch.FirstOffset >= r.next {
		return err
	}
	low, high := start, batch.FirstOffset
	for low < high {
		middle := low + (high-low)/2
		if batch, _, err = r.batchAt(ctx, middle); err != nil {
			return err
		}
		if batch != nil && batch.PartitionLeaderEpoch <= m.epoch {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return consume.Truncated{At: low}
}

// batchAt returns the first batch that ends at or after offset, if the broker
// shows one, and the log's start.
func (r *reader) batchAt(ctx context.Context, offset int64) (_ *sarama.RecordBatch, start int64, _ error) {
	req := r.source.fetchRequest()
	req.AddBlock(r.key.Topic, r.key.Partition, offset, r.size, r.leader.epoch)
	resp, err := ask(ctx, r.source.pool, r.leader.addr, (*sarama.Broker).Fetch, req)
	if err != nil {
		return nil, 0, err
	}
	block := resp.GetBlock(r.key.Topic, r.key.Partition)
	if block == nil {
		return nil, 0, cmp.Or(refusal(sarama.KError(resp.ErrorCode)), sarama.ErrIncompleteResponse)
	}
	for _, set := range block.RecordsSet {
		if _, last, ok := extent(set); ok && last >= offset {
			return set.RecordBatch, block.LogStartOffset, nil
		}
	}
	return nil, block.LogStartOffset, refusal(block.Err)
}

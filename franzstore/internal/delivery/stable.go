package delivery

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// A stable batch has its end stored before its handler runs. Whoever claims the partition
// next finds that end, and gathers the same records again.

type batchIDKey struct{}

// BatchID returns the name in a stable batch's context, or "".
func BatchID(ctx context.Context) string {
	id, _ := ctx.Value(batchIDKey{}).(string)
	return id
}

// beginStable stores the end of a batch, or of a part of one, and names it. That write also
// carries the success of the batch before. It runs without d.mu.
func (j *job) beginStable(items []item) error {
	if !j.d.cfg.StableBatches {
		return nil
	}
	s := items[0].stream
	start, err := s.part.BeginBatch(j.trying, items[len(items)-1].next)
	switch {
	case j.trying.Err() != nil:
		return errPutOff
	case err != nil:
		return storeFailure{checkpoint.StoreError{Err: err}}
	}
	j.ctx = context.WithValue(s.handlers, batchIDKey{}, batchID(s.Key, s.part.Stored().TopicID, start))
	return nil
}

// batchID sorts in the log's order, and leaves room in a file's name for a suffix.
func batchID(key source.Key, topicID string, start int64) string {
	const longest = 128
	if len(key.Topic) > longest {
		key.Topic = fmt.Sprintf("%.*s+%.8x", longest, key.Topic, sha256.Sum256([]byte(key.Topic)))
	}
	return fmt.Sprintf("%s-%s-%d-%019d", key.Topic, topicID, key.Partition, start)
}

// regather is gather for a batch that was begun before this claim. Only its end limits it.
func (s *Stream) regather(end int64) *job {
	g := s.gatherer
	t := s.take(math.MaxInt-1, math.MaxInt, func(r *kgo.Record) bool { return r.Offset < end })
	if now := s.part.BatchEnd(); now != end { // the records' epochs have shown a cut
		s.end(Restarted, errReplaced)
		return nil
	}
	if t.Refused {
		t.Next = end
	}
	if t.More {
		s.makeReady()
	}
	if len(t.Records) == 0 && s.gathered == 0 {
		s.advance(t.Next)
		return nil
	}
	if g.add(s, t); t.Next >= end {
		return g.seal(s.d)
	}
	hold(g.items[g.held:])
	if g.held = len(g.items); t.End != nil {
		s.end(Restarted, t.End)
	}
	return nil
}

package kafka

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// Before Kafka 3.1 a fetch does not say which topic of its name it has read. An ID never
// returns: if the topic still has it after the fetch, the records were this topic's. One
// question vouches for all fetches since the last, so the questions do not grow with traffic.
const (
	vouchEvery = 250 * time.Millisecond
	vouchBytes = 1 << 20 // a backlog does not wait for the time
)

// unvouched is the fetches that wait for such a question.
type unvouched struct {
	fetches []source.Fetch
	size    int // since the last question
	askedAt time.Time
}

func (u *unvouched) drop(keys []source.Key) {
	u.fetches = slices.DeleteFunc(u.fetches, func(f source.Fetch) bool { return slices.Contains(keys, f.Key) })
}

// Poll implements source.Fetcher.
func (f *fetcher) Poll(ctx context.Context) []source.Fetch {
	u := &f.unvouched
	if len(u.fetches) == 0 {
		fetches := f.poll(ctx)
		if !slices.ContainsFunc(fetches, f.lacksID) {
			return fetches
		}
		u.add(fetches)
	}
	untilDue, cancel := context.WithDeadline(ctx, u.askedAt.Add(vouchEvery))
	defer cancel()
	for untilDue.Err() == nil && u.size < vouchBytes {
		u.add(f.poll(untilDue))
	}
	asking, cancel := context.WithTimeout(ctx, source.RequestTimeout)
	defer cancel()
	topics, err := f.cluster.Topics(asking, slices.Collect(maps.Keys(f.topics)))
	if ctx.Err() != nil {
		return nil
	}
	fetches := u.fetches
	*u = unvouched{askedAt: time.Now()}
	for i, fetch := range fetches {
		if id := topics[fetch.Topic].ID; f.lacksID(fetch) && id == "" {
			fetches[i] = source.Fetch{Key: fetch.Key, Err: cmp.Or(err, source.ErrOtherTopic)}
		} else {
			fetches[i].TopicID = cmp.Or(fetch.TopicID, id)
		}
	}
	return fetches
}

func (f *fetcher) lacksID(fetch source.Fetch) bool {
	t := f.topics[fetch.Topic]
	return fetch.TopicID == "" && len(fetch.Records) > 0 && t != nil && t.id != ""
}

func (u *unvouched) add(fetches []source.Fetch) {
	for _, fetch := range fetches {
		if errors.As(fetch.Err, new(*kgo.ErrDataLoss)) { // it must come before the records that followed the cut
			u.fetches = slices.Insert(u.fetches, 0, fetch)
			continue
		}
		u.fetches = append(u.fetches, fetch)
		for _, r := range fetch.Records {
			u.size += source.RecordOverhead + len(r.Key) + len(r.Value)
		}
	}
}

package saramastore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// fetcher fetches for all the readers of one leader, each at most one fetch
// ahead of its Read. It runs as long as it has readers.
type fetcher struct {
	source  *source
	addr    string
	stop    context.CancelFunc
	woken   chan struct{}
	readers map[*reader]bool // guarded by source.mu
}

func (s *source) attach(r *reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.fetchers[r.leader.addr]
	if f == nil {
		ctx, stop := context.WithCancel(context.Background())
		f = &fetcher{source: s, addr: r.leader.addr, stop: stop, woken: make(chan struct{}, 1), readers: map[*reader]bool{}}
		s.fetchers[f.addr] = f
		s.tasks.Go(func() { f.run(ctx) })
	}
	r.fetcher, f.readers[r] = f, true
	f.wake()
}

func (s *source) detach(r *reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := r.fetcher
	delete(f.readers, r)
	if len(f.readers) == 0 && s.fetchers[f.addr] == f {
		delete(s.fetchers, f.addr)
		f.stop()
	}
}

func (f *fetcher) wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

func (f *fetcher) run(ctx context.Context) {
	// A broker answers at once, with nothing that sarama shows, while a log ends
	// in batches that compaction has emptied.
	const minIdlePeriod = 20 * time.Millisecond
	for ctx.Err() == nil {
		var again <-chan time.Time
		if readers, wait := f.hungry(); len(readers) > 0 {
			began := time.Now()
			if f.fetch(ctx, readers, wait) {
				continue
			}
			again = time.After(minIdlePeriod - time.Since(began))
		}
		select {
		case <-again:
		case <-f.woken:
		case <-ctx.Done():
		}
	}
}

// hungry returns the readers that have room, and how long the broker may hold
// their fetch. A reader that is left out cannot join before it returns, so that
// is no longer than the reader has been busy.
func (f *fetcher) hungry() (readers []*reader, wait time.Duration) {
	f.source.mu.Lock()
	defer f.source.mu.Unlock()
	wait = f.source.conf.Consumer.MaxWaitTime
	for r := range f.readers {
		if len(r.fetches) == 0 {
			readers = append(readers, r)
		} else {
			wait = min(wait, time.Since(r.filled))
		}
	}
	return readers, wait
}

func (s *source) fetchRequest() *sarama.FetchRequest {
	const version, noSession = 12, -1
	return &sarama.FetchRequest{Version: version, SessionEpoch: noSession, MaxBytes: s.conf.Consumer.Fetch.MaxBytes}
}

// fetch reports whether it gave any reader something.
func (f *fetcher) fetch(ctx context.Context, readers []*reader, wait time.Duration) bool {
	s := f.source
	ctx, cancel := context.WithTimeout(ctx, wait+s.timeout)
	defer cancel()
	req := s.fetchRequest()
	req.MinBytes, req.MaxWaitTime, req.Isolation = s.conf.Consumer.Fetch.Min, int32(wait.Milliseconds()), s.conf.Consumer.IsolationLevel
	for _, r := range readers {
		req.AddBlock(r.key.Topic, r.key.Partition, r.next, r.size, r.leader.epoch)
	}
	resp, err := ask(ctx, s.pool, f.addr, (*sarama.Broker).Fetch, req)
	if err == nil {
		err = refusal(sarama.KError(resp.ErrorCode))
	}
	results := map[*reader]fetched{}
	for _, r := range readers {
		if err != nil {
			results[r] = fetched{err: err}
		} else if block := resp.GetBlock(r.key.Topic, r.key.Partition); block != nil { // a throttled fetch has none
			if got := r.accept(block); got.err != nil || got.next > got.from {
				results[r] = got
			}
		}
	}
	f.checkTopics(ctx, results)
	for r, got := range results {
		if got.err != nil {
			s.detach(r) // nothing may follow a fetch that was dropped
		}
		r.next, r.filled = got.next, time.Now()
		r.fetches <- got
	}
	return len(results) > 0
}

// accept takes a partition's share of a response.
func (r *reader) accept(block *sarama.FetchResponseBlock) fetched {
	conf := &r.source.conf.Consumer
	got := fetched{err: refusal(block.Err), from: r.next, next: r.next}
	if got.err != nil {
		return got
	}
	end := block.HighWaterMarkOffset
	if conf.IsolationLevel == sarama.ReadCommitted {
		got.aborted, end = block.AbortedTransactions, block.LastStableOffset
	}
	for _, set := range block.RecordsSet {
		if _, last, ok := extent(set); ok {
			got.sets, got.next = append(got.sets, set), max(got.next, last+1)
		}
	}
	switch {
	case got.next > got.from:
		r.size = conf.Fetch.Default
	case got.from < end: // the next batch with records did not fit
		r.size = int32(min(2*int64(r.size), int64(max(conf.Fetch.MaxBytes, r.size))))
	}
	return got
}

// checkTopics fails the results that may come from a recreated topic. sarama
// fetches by name, but an ID never returns: if the broker still has it after the
// fetch, the records were that topic's.
func (f *fetcher) checkTopics(ctx context.Context, results map[*reader]fetched) {
	names := map[string]bool{}
	for r, got := range results {
		if got.err == nil && r.topicID != "" {
			names[r.key.Topic] = true
		}
	}
	if len(names) == 0 {
		return
	}
	req := f.source.metadataRequest(slices.Collect(maps.Keys(names)))
	resp, askErr := ask(ctx, f.source.pool, f.addr, (*sarama.Broker).GetMetadata, req)
	for r, got := range results {
		if !names[r.key.Topic] {
			continue
		}
		err := askErr
		if err == nil {
			_, err = findTopic(resp, r.key.Topic, r.topicID)
		}
		if err != nil {
			results[r] = fetched{err: cmp.Or(got.err, err)}
		}
	}
}

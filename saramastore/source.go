package saramastore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/consume"
)

// source implements consume.Source with sarama's connections and codecs. It does
// without sarama's consumers, which hide transaction markers, skip a record
// that is too large, and read on in a topic that was recreated.
type source struct {
	cluster
	conf    *sarama.Config
	timeout time.Duration // for a request that the broker does not hold back
	tasks   sync.WaitGroup

	lookups chan lookup // holds the latest, and is empty during the next

	mu       sync.Mutex
	fetchers map[string]*fetcher // by the leader's address
	marks    map[consume.Key]mark

	seat         seat
	coordinators map[string]string // addresses, by group
}

func newSource(brokers []string, given *sarama.Config) (*source, error) {
	conf := sarama.NewConfig()
	if given != nil {
		*conf = *given
	}
	if err := checkClient(brokers, conf); err != nil {
		return nil, fmt.Errorf("%w: %w", offsetstore.ErrInvalid, err)
	}
	s := &source{conf: conf, timeout: conf.Net.ReadTimeout, fetchers: map[string]*fetcher{}, marks: map[consume.Key]mark{}}
	// Contexts bound the requests, and the socket must outlast the longest.
	conf.Net.ReadTimeout += max(conf.Consumer.Group.Rebalance.Timeout, conf.Consumer.MaxWaitTime)
	s.pool = &pool{conf: conf, idle: map[string][]*conn{}}
	s.coordinators = map[string]string{}
	s.lookups = make(chan lookup, 1)
	s.lookups <- lookup{}
	s.seeds, s.addrs = brokers, slices.Clone(brokers)
	return s, nil
}

func checkClient(brokers []string, conf *sarama.Config) error {
	if len(brokers) == 0 {
		return errors.New("no address in Brokers")
	}
	for _, addr := range brokers {
		if _, _, err := net.SplitHostPort(addr); err != nil {
			return fmt.Errorf("in Brokers: %w", err)
		}
	}
	if err := conf.Validate(); err != nil {
		return fmt.Errorf("in Client: %w", err)
	}
	switch {
	case !conf.Version.IsAtLeast(sarama.V2_8_0_0):
		return fmt.Errorf("with Client.Version %s a recreated topic cannot be told from the old one; "+
			"use 2.8.0 or later, which Client.ApiVersionsRequest lowers for an older broker", conf.Version)
	case conf.Net.ResolveCanonicalBootstrapServers:
		return errors.New("there is no support for Client.Net.ResolveCanonicalBootstrapServers; put the canonical names in Brokers")
	case conf.Net.Proxy.Enable && conf.Net.Proxy.Dialer == nil:
		return errors.New("no Dialer in Client.Net.Proxy")
	case conf.MetricRegistry == nil:
		return errors.New("no Client.MetricRegistry; start from sarama.NewConfig")
	}
	return nil
}

// close is called when every reader is closed.
func (s *source) close() {
	s.tasks.Wait()
	s.pool.close()
}

func (*source) Offset(m *sarama.ConsumerMessage) int64 { return m.Offset }

func (*source) Key(m *sarama.ConsumerMessage) []byte { return m.Key }

func (s *source) Open(ctx context.Context, key consume.Key, topicID string, offset int64) (consume.Reader[*sarama.ConsumerMessage], error) {
	r := &reader{source: s, key: key, topicID: topicID, next: offset, size: s.conf.Consumer.Fetch.Default, fetches: make(chan fetched, 1)}
	if err := r.locate(ctx); err != nil {
		return nil, err
	}
	s.attach(r)
	return r, nil
}

// reader is one partition. It keeps to one leader epoch, and fails at the next.
type reader struct {
	source  *source
	key     consume.Key
	topicID string
	leader  leader
	fetcher *fetcher
	fetches chan fetched

	// The fetcher's own.
	next   int64
	size   int32     // how many bytes to ask for
	filled time.Time // when fetches was last sent to
}

// fetched is an error, or the whole batches of a fetch that began at from.
type fetched struct {
	err        error
	from, next int64
	sets       []*sarama.Records
	aborted    []*sarama.AbortedTransaction
}

// locate finds the leader, and checks that it has the log that was read so far.
func (r *reader) locate(ctx context.Context) error {
	s := r.source
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	leaders, err := s.sharedLeaders(ctx, r.key.Topic, r.topicID)
	if err != nil {
		return err
	}
	var ok bool
	if r.leader, ok = leaders[r.key.Partition]; !ok {
		return sarama.ErrLeaderNotAvailable
	}
	return r.checkTruncation(ctx)
}

type lookup struct {
	topic, id string
	began     time.Time
	leaders   map[int32]leader
	err       error
}

// sharedLeaders lets partitions that open together share a request, instead of
// each making a connection. The answer is never older than the call.
func (s *source) sharedLeaders(ctx context.Context, topic, id string) (map[int32]leader, error) {
	called := time.Now()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case l := <-s.lookups:
		if l.topic != topic || l.id != id || l.err != nil || !l.began.After(called) {
			l = lookup{topic: topic, id: id, began: time.Now()}
			l.leaders, l.err = s.leaders(ctx, topic, id)
		}
		s.lookups <- l
		return l.leaders, l.err
	}
}

func (r *reader) Read(ctx context.Context) (batch consume.Batch[*sarama.ConsumerMessage], err error) {
	select {
	case <-ctx.Done():
		return batch, ctx.Err()
	case f := <-r.fetches:
		if f.err != nil {
			return batch, f.err
		}
		r.fetcher.wake()
		r.setMark(f)
		batch.Records, batch.Next = f.messages(r.key), f.next
		return batch, intercept(r.source.conf.Consumer.Interceptors, batch.Records)
	}
}

func intercept(interceptors []sarama.ConsumerInterceptor, messages []*sarama.ConsumerMessage) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = consume.Fatal{Err: fmt.Errorf("one of Client.Consumer.Interceptors panicked: %v\n%s", panicked, debug.Stack())}
		}
	}()
	for _, interceptor := range interceptors {
		for _, m := range messages {
			interceptor.OnConsume(m)
		}
	}
	return nil
}

func (r *reader) Close() { r.source.detach(r) }

package saramastore

import (
	"context"
	"net"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/consume"
)

// silentBroker accepts connections and never answers.
func silentBroker(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func ignore(context.Context, *sarama.ConsumerMessage) error { return nil }

func TestBadClientSettingsAreRefusedByName(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"no address in Brokers": func(c *Config) { c.Brokers = nil },
		"missing port":          func(c *Config) { c.Brokers = []string{"127.0.0.1"} },
		"Client.Version":        func(c *Config) { c.Client.Version = sarama.V2_7_0_0 },
		"Fetch.Min":             func(c *Config) { c.Client.Consumer.Fetch.Min = 0 },
		"ResolveCanonical":      func(c *Config) { c.Client.Net.ResolveCanonicalBootstrapServers = true },
		"Proxy":                 func(c *Config) { c.Client.Net.Proxy.Enable = true },
		"MetricRegistry":        func(c *Config) { c.Client.MetricRegistry = nil },
	} {
		cfg := Config{Brokers: []string{silentBroker(t).Addr().String()}, Topics: []string{"orders"}, Client: sarama.NewConfig()}
		spoil(&cfg)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		err := Consume(ctx, offsetstore.NewMemoryStore(), cfg, ignore)
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestSilentBrokerCannotHoldUpTheStopAndClientIsNotModified(t *testing.T) {
	listener, client := silentBroker(t), sarama.NewConfig()
	client.Net.ReadTimeout *= 1000
	before := *client
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		if socket, err := listener.Accept(); err == nil {
			context.AfterFunc(t.Context(), func() { socket.Close() })
			_, _ = socket.Read(make([]byte, 1))
		}
	}()
	cfg := Config{Brokers: []string{listener.Addr().String()}, Topics: []string{"orders"}, Client: client}
	require.NoError(t, Consume(ctx, offsetstore.NewMemoryStore(), cfg, ignore))
	assert.Equal(t, before.Net, client.Net)
	assert.Equal(t, before.Consumer, client.Consumer)
}

func TestFetchShowsOnlyWholeCommittedRecordsFromItsOffset(t *testing.T) {
	const topic, producer = "orders", 7
	value := sarama.StringEncoder("v")
	for name, c := range map[string]struct {
		fill func(*sarama.FetchResponse)
		want []int64
		next int64
	}{
		"a batch that begins earlier": {func(r *sarama.FetchResponse) {
			for offset := range int64(7) {
				r.AddRecord(topic, 0, nil, value, offset)
			}
			r.SetLastOffsetDelta(topic, 0, 8) // compaction took the last two
		}, []int64{5, 6}, 9},
		"a batch that is cut off": {func(r *sarama.FetchResponse) {
			r.AddRecordBatch(topic, 0, nil, value, 5, producer, false)
			r.GetBlock(topic, 0).RecordsSet[0].RecordBatch.PartialTrailingRecord = true
		}, nil, 5},
		"an abort and then a commit": {func(r *sarama.FetchResponse) {
			r.AddRecordBatch(topic, 0, nil, value, 5, producer, true)
			r.AddRecordBatch(topic, 0, nil, value, 6, producer+1, true)
			r.AddControlRecord(topic, 0, 7, producer, sarama.ControlRecordAbort)
			r.AddRecordBatch(topic, 0, nil, value, 8, producer, true)
			r.AddControlRecord(topic, 0, 9, producer, sarama.ControlRecordCommit)
			r.GetBlock(topic, 0).AbortedTransactions = []*sarama.AbortedTransaction{{ProducerID: producer, FirstOffset: 2}}
		}, []int64{6, 8}, 10},
		"an old compressed format": {func(r *sarama.FetchResponse) {
			r.AddMessage(topic, 0, nil, value, 6)
			outer := r.GetBlock(topic, 0).RecordsSet[0].MsgSet.Messages[0].Msg
			outer.Version, outer.Set = 1, &sarama.MessageSet{}
			for offset := range int64(4) {
				outer.Set.Messages = append(outer.Set.Messages, &sarama.MessageBlock{Offset: offset, Msg: &sarama.Message{Version: 1}})
			}
		}, []int64{5, 6}, 7},
	} {
		conf, resp := sarama.NewConfig(), &sarama.FetchResponse{}
		conf.Consumer.IsolationLevel = sarama.ReadCommitted
		c.fill(resp)
		got := (&reader{source: &source{conf: conf}, next: 5}).accept(resp.GetBlock(topic, 0))
		var offsets []int64
		for _, m := range got.messages(consume.Key{Topic: topic}) {
			offsets = append(offsets, m.Offset)
		}
		assert.Equal(t, c.want, offsets, name)
		assert.Equal(t, c.next, got.next, name)
	}
}

type interceptor func(*sarama.ConsumerMessage)

func (f interceptor) OnConsume(m *sarama.ConsumerMessage) { f(m) }

func TestInterceptorsRunAndTheirPanicIsAnError(t *testing.T) {
	messages := []*sarama.ConsumerMessage{{}}
	err := intercept([]sarama.ConsumerInterceptor{
		interceptor(func(m *sarama.ConsumerMessage) { m.Value = []byte("seen") }),
		interceptor(func(*sarama.ConsumerMessage) { panic("oops") }),
	}, messages)
	assert.Equal(t, "seen", string(messages[0].Value))
	assert.ErrorAs(t, err, new(consume.Fatal))
	assert.ErrorContains(t, err, "oops")
}

func TestRecordsOfARecreatedTopicAreDropped(t *testing.T) {
	const topic = "orders"
	oldID, newID := sarama.Uuid{1}, sarama.Uuid{2}
	broker := sarama.NewMockBrokerListener(t, 1, silentBroker(t))
	defer broker.Close()
	broker.SetHandlerByMap(map[string]sarama.MockResponse{
		"FetchRequest":    sarama.NewMockFetchResponse(t, 1).SetMessage(topic, 0, 0, sarama.StringEncoder("v")),
		"MetadataRequest": sarama.NewMockWrapper(&sarama.MetadataResponse{Version: 11, Topics: []*sarama.TopicMetadata{{Name: topic, Uuid: newID}}}),
	})
	conf := sarama.NewConfig()
	conf.ApiVersionsRequest = false
	s, err := newSource([]string{broker.Addr()}, conf)
	require.NoError(t, err)
	defer s.close()
	for id, want := range map[sarama.Uuid]error{oldID: errOtherTopic, newID: nil} {
		r := &reader{source: s, key: consume.Key{Topic: topic}, topicID: consume.TopicID(id), leader: leader{addr: broker.Addr()}, size: 1024, fetches: make(chan fetched, 1)}
		s.attach(r)
		batch, err := r.Read(t.Context())
		r.Close()
		assert.ErrorIs(t, err, want)
		assert.Equal(t, want == nil, len(batch.Records) == 1)
	}
}

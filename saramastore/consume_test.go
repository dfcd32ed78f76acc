package saramastore

import (
	"context"
	"net"
	"reflect"
	"regexp"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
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

func TestEverySettingReachesTheEngine(t *testing.T) {
	var failed *sarama.ConsumerMessage
	cfg := Config{
		Topics: []string{"orders"}, Group: "g", SingleMember: true, Mirror: "m", Workers: 2, Checkpoint: checkpoint.Config{Interval: 1},
		TopicPattern: regexp.MustCompile("x"), BatchSize: 3, BatchWait: 4, StopAtEnd: true, DrainTimeout: 5,
		BatchBytes: 6, StableBatches: true, MixedBatches: true, Control: &Control{}, Key: func(m *sarama.ConsumerMessage) []byte { return m.Value },
		Retry:     func(int, error) (time.Duration, bool) { return 0, false },
		OnFailure: func(_ context.Context, m *sarama.ConsumerMessage, err error) error { failed = m; return err },
	}
	translated := cfg.translate([]kgo.Opt{})
	for field, value := range reflect.ValueOf(translated).Fields() {
		assert.False(t, value.IsZero(), field.Name)
	}
	assert.Equal(t, []byte("v"), translated.Key(&kgo.Record{Value: []byte("v")}))
	assert.Equal(t, errPoison, translated.OnFailure(t.Context(), &kgo.Record{Offset: 7}, errPoison))
	assert.EqualValues(t, 7, failed.Offset)
	assert.Nil(t, Config{}.translate(nil).OnFailure, "or else every failed batch would be split")
	assert.ErrorIs(t, ConsumeBatch(t.Context(), offsetstore.NewMemoryStore(), cfg, nil), offsetstore.ErrInvalid)
}

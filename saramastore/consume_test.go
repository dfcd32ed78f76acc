package saramastore

import (
	"context"
	"net"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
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

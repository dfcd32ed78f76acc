package kafkagostore

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"math"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// newClient makes a client that has nothing to do, and so never dials.
func newClient(t *testing.T, cfg kafka.ReaderConfig) *kgo.Client {
	cfg.Brokers = []string{"broker.test"}
	opts, err := clientOptions(t.Context(), cfg, slog.Default())
	require.NoError(t, err)
	client, err := kgo.NewClient(opts...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func TestTimingReachesTheClient(t *testing.T) {
	client := newClient(t, kafka.ReaderConfig{
		ReadBatchTimeout: 7 * time.Second, HeartbeatInterval: 123 * time.Millisecond, PartitionWatchInterval: time.Minute,
		ReadBackoffMin: 3 * time.Second, ReadBackoffMax: 10 * time.Second,
	})
	assert.Equal(t, 7*time.Second, client.OptValue(kgo.RequestTimeoutOverhead))
	assert.Equal(t, 123*time.Millisecond, client.OptValue(kgo.HeartbeatInterval))
	assert.Equal(t, time.Minute, client.OptValue(kgo.MetadataMaxAge))
	pause := client.OptValue(kgo.RetryBackoffFn).(func(int) time.Duration)
	for failures, want := range map[int]time.Duration{1: 3 * time.Second, 2: 6 * time.Second, 3: 10 * time.Second, 5000: 10 * time.Second} {
		assert.Equal(t, want, pause(failures))
	}
}

func TestValuesBeyondFranzGosLimitsAreNotRefused(t *testing.T) {
	for size, wait := range map[int]time.Duration{1: time.Millisecond, math.MaxInt32: 24 * 24 * time.Hour} {
		newClient(t, kafka.ReaderConfig{
			Dialer: &kafka.Dialer{ClientID: strings.Repeat("x", 300)}, MinBytes: size, MaxBytes: size, MaxWait: wait, ReadBatchTimeout: wait,
			SessionTimeout: wait, HeartbeatInterval: wait, RebalanceTimeout: time.Millisecond, PartitionWatchInterval: wait,
		})
	}
}

func TestSocketHasItsSettings(t *testing.T) {
	d := dialer{&kafka.Dialer{LocalAddr: &net.UDPAddr{}, KeepAlive: time.Minute, FallbackDelay: time.Second}}
	assert.Equal(t, &net.Dialer{LocalAddr: d.LocalAddr, KeepAlive: time.Minute, FallbackDelay: time.Second}, d.direct())

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	_, err = d.dial(t.Context(), "tcp", listener.Addr().String())
	assert.ErrorContains(t, err, "mismatched local address type")
}

type fixedResolver []string

func (r fixedResolver) LookupHost(context.Context, string) ([]string, error) { return r, nil }

func TestResolverChoosesTheHostButNotThePort(t *testing.T) {
	for want, found := range map[string]fixedResolver{"broker.test:9093": nil, "a.test:9093": {"a.test", "b.test"}, "c.test:9093": {"c.test:1"}} {
		d := dialer{&kafka.Dialer{Resolver: found, DialFunc: func(_ context.Context, _, addr string) (net.Conn, error) { return nil, errors.New(addr) }}}
		_, err := d.dial(t.Context(), "tcp", "broker.test:9093")
		assert.EqualError(t, err, want)
	}
}

// stuckLogin waits as one does whose source of credentials is silent.
type stuckLogin struct{ sasl.Mechanism }

func (stuckLogin) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	<-ctx.Done()
	return nil, nil, ctx.Err()
}

func TestTimeoutAndDeadlineBoundTheTLSHandshakeAndTheLogin(t *testing.T) {
	for want, c := range map[time.Duration]struct{ timeout, deadline time.Duration }{
		10 * time.Second: {0, time.Hour}, time.Minute: {time.Minute, time.Hour}, time.Second: {time.Minute, time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			silent, _ := net.Pipe()
			d := dialer{&kafka.Dialer{
				Timeout: c.timeout, TLS: &tls.Config{}, SASLMechanism: stuckLogin{},
				DialFunc: func(context.Context, string, string) (net.Conn, error) { return silent, nil },
			}}
			began := time.Now()
			d.Deadline = began.Add(c.deadline)
			_, err := d.dial(t.Context(), "tcp", "broker.test:9092")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, want, time.Since(began))

			began = time.Now()
			d.Deadline = began.Add(c.deadline)
			_, _, err = mechanism{d}.Authenticate(t.Context(), "broker.test:9092")
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, want, time.Since(began))
		})
	}
}

func TestDefaultsThatAreSpelledOutGetNoWarning(t *testing.T) {
	assert.Empty(t, withoutEffect(kafka.ReaderConfig{QueueCapacity: 100, ReadLagInterval: time.Minute, RetentionTime: -time.Millisecond, MaxAttempts: 3}))
}

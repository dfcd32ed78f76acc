package saramastore

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/jcmturner/gokrb5/v8/krberror"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
)

func TestTimeoutsReachTheClient(t *testing.T) {
	conf := sarama.NewConfig()
	conf.Net.ReadTimeout, conf.Consumer.Group.Heartbeat.Interval = 7*time.Second, 123*time.Millisecond
	client, err := kgo.NewClient(clientOptions([]string{silentBroker(t).Addr().String()}, conf)...)
	require.NoError(t, err)
	defer client.Close()
	assert.Equal(t, 7*time.Second, client.OptValue(kgo.RequestTimeoutOverhead))
	assert.Equal(t, 123*time.Millisecond, client.OptValue(kgo.HeartbeatInterval))
}

func TestValuesBeyondFranzGosLimitsAreNotRefused(t *testing.T) {
	for name, c := range map[string]struct {
		size int32
		wait time.Duration
	}{"least": {1, 3 * time.Millisecond}, "most": {math.MaxInt32, math.MaxInt64}} {
		conf := sarama.NewConfig()
		fetch, group := &conf.Consumer.Fetch, &conf.Consumer.Group
		conf.ClientID, conf.Version = strings.Repeat("x", 300), sarama.MaxVersion
		fetch.Min, fetch.Default, fetch.MaxBytes = c.size, c.size, c.size
		conf.Net.ReadTimeout, conf.Consumer.MaxWaitTime = c.wait, c.wait
		group.Session.Timeout, group.Heartbeat.Interval, group.Rebalance.Timeout = c.wait, c.wait/2, 2*time.Millisecond
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		cfg := Config{Brokers: []string{silentBroker(t).Addr().String()}, Topics: []string{"orders"}, Client: conf}
		assert.NoError(t, Consume(ctx, offsetstore.NewMemoryStore(), cfg, ignore), name)
	}
}

func TestSocketHasItsSettings(t *testing.T) {
	addr, conf := silentBroker(t).Addr().String(), sarama.NewConfig()
	conf.Net.KeepAlive, conf.Net.LocalAddr = time.Minute, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	assert.Equal(t, &net.Dialer{KeepAlive: time.Minute, LocalAddr: conf.Net.LocalAddr}, dialer{conf}.direct())

	conf.Net.WriteTimeout = time.Millisecond
	socket, err := dialer{conf}.dial(t.Context(), "tcp", addr)
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.SetWriteDeadline(time.Now().Add(time.Hour)))
	for chunk := make([]byte, 1<<20); err == nil; {
		_, err = socket.Write(chunk)
	}
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded, "WriteTimeout")

	conf.Net.LocalAddr = &net.UDPAddr{}
	_, err = dialer{conf}.dial(t.Context(), "tcp", addr)
	assert.ErrorContains(t, err, "mismatched local address type")

	conf.Net.LocalAddr, conf.Net.DialTimeout = nil, -1
	_, err = dialer{conf}.dial(t.Context(), "tcp", addr)
	assert.ErrorIs(t, err, context.DeadlineExceeded, "DialTimeout")
}

type proxyFunc func() net.Conn

func (f proxyFunc) Dial(string, string) (net.Conn, error) { return f(), nil }

func TestTLSRunsOverTheProxyAndNamesTheServer(t *testing.T) {
	for want, config := range map[string]*tls.Config{"broker.test": nil, "other.test": {ServerName: "other.test"}} {
		near, far := net.Pipe()
		conf := sarama.NewConfig()
		conf.Net.Proxy.Enable, conf.Net.Proxy.Dialer = true, proxyFunc(func() net.Conn { return near })
		conf.Net.TLS.Enable, conf.Net.TLS.Config = true, config
		socket, err := dialer{conf}.dial(t.Context(), "tcp", "broker.test:9092")
		require.NoError(t, err)
		go func() { _, _ = socket.Write([]byte("request")) }()
		err = tls.Server(far, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			return nil, errors.New(hello.ServerName)
		}}).Handshake()
		assert.EqualError(t, err, want)
		far.Close()
	}
}

// scriptedSCRAM says whom it was begun for.
type scriptedSCRAM struct {
	sarama.SCRAMClient
	begun string
}

func (s *scriptedSCRAM) Begin(user, password, authzID string) error {
	s.begun = user + " " + password + " " + authzID
	return nil
}

func (s *scriptedSCRAM) Step(string) (string, error) { return s.begun, nil }

type fixedToken struct{ token sarama.AccessToken }

func (f *fixedToken) Token() (*sarama.AccessToken, error) { return &f.token, nil }

func TestLoginBeginsWithItsSettings(t *testing.T) {
	for name, want := range map[sarama.SASLMechanism]string{
		sarama.SASLTypePlaintext:   "admin\x00ann\x00secret",
		sarama.SASLTypeSCRAMSHA256: "ann secret auditor",
		sarama.SASLTypeSCRAMSHA512: "ann secret auditor",
		sarama.SASLTypeOAuth:       "n,,\x01auth=Bearer token\x01team=billing\x01\x01",
	} {
		conf := sarama.NewConfig()
		login := &conf.Net.SASL
		login.Mechanism, login.User, login.Password, login.AuthIdentity, login.SCRAMAuthzID = name, "ann", "secret", "admin", "auditor"
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scriptedSCRAM{} }
		login.TokenProvider = &fixedToken{sarama.AccessToken{Token: "token", Extensions: map[string]string{"team": "billing"}}}
		_, first, err := mechanism(conf).Authenticate(t.Context(), "broker.test:9092")
		require.NoError(t, err)
		assert.EqualValues(t, name, mechanism(conf).Name())
		assert.Equal(t, want, string(first))
	}
}

func TestKerberosServerOutOfReachIsNoRefusal(t *testing.T) {
	for cause, refused := range map[string]bool{krberror.KDCError: true, krberror.DecryptingError: true, krberror.NetworkingError: false} {
		assert.Equal(t, refused, errors.Is(markRefusal(krberror.New(cause, "")), kerr.SaslAuthenticationFailed), cause)
	}
}

package kafkagostore

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	kafkasasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/sasl"
)

// dialer connects as a kafka.Dialer says. That one's own connections hide the socket.
type dialer struct{ *kafka.Dialer }

// limit always sets a deadline, since franz-go gives a dial or a login none.
func (d dialer) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(cmp.Or(d.Timeout, 10*time.Second))
	if !d.Deadline.IsZero() && d.Deadline.Before(deadline) {
		deadline = d.Deadline
	}
	return context.WithDeadline(ctx, deadline)
}

func (d dialer) dial(ctx context.Context, network, addr string) (_ net.Conn, err error) {
	ctx, cancel := d.limit(ctx)
	defer cancel()
	host, port, _ := net.SplitHostPort(addr) // franz-go has joined them
	if host, err = d.resolve(ctx, host); err != nil {
		return nil, err
	}
	connect := d.DialFunc
	if connect == nil {
		connect = d.direct().DialContext
	}
	socket, err := connect(ctx, network, net.JoinHostPort(host, port))
	if err != nil || d.TLS == nil {
		return socket, err
	}
	config := d.TLS.Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	secure := tls.Client(socket, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		socket.Close()
		return nil, err
	}
	return secure, nil
}

func (d dialer) direct() *net.Dialer {
	return &net.Dialer{LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay, KeepAlive: d.KeepAlive}
}

func (d dialer) resolve(ctx context.Context, host string) (string, error) {
	if d.Resolver == nil {
		return host, nil
	}
	found, err := d.Resolver.LookupHost(ctx, host)
	if err != nil {
		return "", fmt.Errorf("resolve %s: %w", host, err)
	}
	if len(found) == 0 {
		return host, nil
	}
	if bare, _, err := net.SplitHostPort(found[0]); err == nil {
		return bare, nil
	}
	return found[0], nil
}

// mechanism is a login of kafka-go's as franz-go's.
type mechanism struct{ dialer }

func (m mechanism) Name() string { return m.SASLMechanism.Name() }

func (m mechanism) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	host, port, _ := net.SplitHostPort(addr)
	number, _ := strconv.Atoi(port)
	ctx, cancel := m.limit(kafkasasl.WithMetadata(ctx, &kafkasasl.Metadata{Host: host, Port: number}))
	steps, first, err := m.SASLMechanism.Start(ctx)
	return session{ctx, cancel, steps}, first, err
}

type session struct {
	ctx    context.Context // of a login that fails, it lasts until its deadline
	cancel context.CancelFunc
	steps  kafkasasl.StateMachine
}

func (s session) Challenge(challenge []byte) (done bool, reply []byte, err error) {
	if done, reply, err = s.steps.Next(s.ctx, challenge); done {
		s.cancel()
		reply = nil // franz-go would send it, and kafka-go does not
	}
	return done, reply, err
}

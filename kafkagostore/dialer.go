package kafkagostore

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"

	"github.com/segmentio/kafka-go"
	kafkasasl "github.com/segmentio/kafka-go/sasl"
	"github.com/twmb/franz-go/pkg/sasl"
)

// dialer connects as a kafka.Dialer says. That one's own connections hide the socket.
type dialer struct{ *kafka.Dialer }

func (d dialer) dial(ctx context.Context, network, addr string) (_ net.Conn, err error) {
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	if !d.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.Deadline)
		defer cancel()
	}
	host, port, _ := net.SplitHostPort(addr) // franz-go has joined them
	if host, err = d.resolve(ctx, host); err != nil {
		return nil, err
	}
	connect := d.DialFunc
	if connect == nil {
		connect = (&net.Dialer{LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay, KeepAlive: d.KeepAlive}).DialContext
	}
	socket, err := connect(ctx, network, net.JoinHostPort(host, port))
	if err != nil || d.TLS == nil {
		return socket, err
	}
	config := d.TLS.Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	// The handshake comes with the first request, and so under that one's timeout.
	return tls.Client(socket, config), nil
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
type mechanism struct{ kafkasasl.Mechanism }

func (m mechanism) Authenticate(ctx context.Context, addr string) (sasl.Session, []byte, error) {
	host, port, _ := net.SplitHostPort(addr)
	number, _ := strconv.Atoi(port)
	ctx = kafkasasl.WithMetadata(ctx, &kafkasasl.Metadata{Host: host, Port: number})
	steps, first, err := m.Start(ctx)
	return session{ctx, steps}, first, err
}

type session struct {
	ctx   context.Context
	steps kafkasasl.StateMachine
}

func (s session) Challenge(challenge []byte) (done bool, reply []byte, err error) {
	if done, reply, err = s.steps.Next(s.ctx, challenge); done {
		reply = nil // franz-go would send it, and kafka-go does not
	}
	return done, reply, err
}

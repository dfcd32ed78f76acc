package kafkagostore

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/internal/consume"
)

const requestTimeout = 10 * time.Second

// conn carries one request at a time, over a connection that kafka-go has opened
// and logged in. The messages are kmsg's, since kafka-go's own predate topic IDs.
type conn struct {
	net.Conn
	format   *kmsg.RequestFormatter
	versions map[int16]int16 // the broker's highest, by API key
	sent     int32
}

// dialerFor returns a copy of d whose connections are tied to life, and shown to
// see. It does TLS itself, because kafka-go would add that on top and hide it.
func dialerFor(life context.Context, d *kafka.Dialer, see func(tied)) *kafka.Dialer {
	dial := d.DialFunc
	if dial == nil {
		dial = (&net.Dialer{LocalAddr: d.LocalAddr, FallbackDelay: d.FallbackDelay, KeepAlive: d.KeepAlive}).DialContext
	}
	own := *d
	own.TLS = nil
	own.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if err := life.Err(); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		c, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		if d.TLS != nil {
			config := d.TLS.Clone()
			host, _, _ := net.SplitHostPort(addr)
			config.ServerName = cmp.Or(config.ServerName, host)
			secure := tls.Client(c, config)
			if err := secure.HandshakeContext(ctx); err != nil {
				c.Close()
				return nil, err
			}
			c = secure
		}
		t := tie(life, c)
		see(t)
		return t, nil
	}
	return &own
}

// tied is a connection that is closed when a context ends. kafka-go heeds no
// context during a login or a group's requests.
type tied struct {
	net.Conn
	untie func() bool
}

func tie(ctx context.Context, c net.Conn) tied {
	return tied{c, context.AfterFunc(ctx, func() { c.Close() })}
}

func (t tied) Close() error {
	t.untie()
	return t.Conn.Close()
}

func dial(ctx context.Context, d *kafka.Dialer, addr string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, max(d.Timeout, requestTimeout))
	defer cancel()
	var raw tied
	client, err := dialerFor(ctx, d, func(t tied) { raw = t }).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, classify(err)
	}
	apis, err := client.ApiVersions()
	if err != nil || !raw.untie() {
		client.Close()
		return nil, fmt.Errorf("greeting %s: %w", addr, cmp.Or(ctx.Err(), err))
	}
	c := &conn{Conn: raw.Conn, versions: map[int16]int16{}}
	c.format = kmsg.NewRequestFormatter(kmsg.FormatterClientID(cmp.Or(d.ClientID, kafka.DefaultClientID)))
	for _, api := range apis {
		c.versions[api.ApiKey] = api.MaxVersion
	}
	return c, nil
}

// ask sends req, in its version or the broker's highest if that is lower, and
// fills resp. After an error the connection is closed.
func (c *conn) ask(ctx context.Context, req kmsg.Request, resp kmsg.Response) error {
	req.SetVersion(min(req.GetVersion(), c.versions[req.Key()]))
	resp.SetVersion(req.GetVersion())
	untie := tie(ctx, c).untie
	err := c.exchange(req, resp)
	if !untie() {
		err = ctx.Err()
	}
	if err != nil {
		c.Close()
		return fmt.Errorf("%s request to %s: %w", kmsg.NameForKey(req.Key()), c.RemoteAddr(), err)
	}
	return nil
}

var errMalformed = errors.New("the broker's response is malformed")

func (c *conn) exchange(req kmsg.Request, resp kmsg.Response) error {
	c.sent++
	if _, err := c.Write(c.format.AppendRequest(nil, req, c.sent)); err != nil {
		return err
	}
	var head [8]byte
	if _, err := io.ReadFull(c, head[:]); err != nil {
		return err
	}
	size, id := int32(binary.BigEndian.Uint32(head[:])), int32(binary.BigEndian.Uint32(head[4:]))
	if size <= 4 || id != c.sent {
		return errMalformed
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(c, body); err != nil {
		return err
	}
	if resp.IsFlexible() {
		if body[0] != 0 { // no version that is asked for has tags in its header
			return errMalformed
		}
		body = body[1:]
	}
	return resp.ReadFrom(body)
}

// pool keeps connections for requests that are answered at once.
type pool struct {
	dialer *kafka.Dialer
	mu     sync.Mutex
	idle   map[string][]*conn
}

const maxIdle = 4 // for each broker

func (p *pool) ask(ctx context.Context, addr string, req kmsg.Request, resp kmsg.Response) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The broker may have closed an idle connection, and every request can be repeated.
	c := p.take(addr)
	if c == nil || c.ask(ctx, req, resp) != nil {
		if c, err = dial(ctx, p.dialer, addr); err != nil {
			return err
		}
		if err := c.ask(ctx, req, resp); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle[addr]) < maxIdle {
		p.idle[addr] = append(p.idle[addr], c)
	} else {
		c.Close()
	}
	return nil
}

func (p *pool) take(addr string) (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if idle := p.idle[addr]; len(idle) > 0 {
		c, p.idle[addr] = idle[len(idle)-1], idle[:len(idle)-1]
	}
	return c
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, idle := range p.idle {
		for _, c := range idle {
			c.Close()
		}
	}
}

// codeError returns the error that a code in a response stands for, or nil.
func codeError(code int16) error {
	if code == 0 {
		return nil
	}
	return classify(kafka.Error(code))
}

// classify marks the errors that waiting will not cure.
func classify(err error) error {
	if isAny(err, kafka.TopicAuthorizationFailed, kafka.GroupAuthorizationFailed, kafka.ClusterAuthorizationFailed,
		kafka.SASLAuthenticationFailed, kafka.UnsupportedSASLMechanism, kafka.InvalidTopic,
		kafka.InvalidGroupId, kafka.InvalidSessionTimeout, kafka.InconsistentGroupProtocol) {
		return consume.Fatal{Err: err}
	}
	return err
}

func isAny(err error, codes ...kafka.Error) bool {
	var code kafka.Error
	return errors.As(err, &code) && slices.Contains(codes, code)
}

func isFatal(err error) bool { return errors.As(err, new(consume.Fatal)) }

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

package saramastore

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/IBM/sarama"
)

// maxIdle is how many unused connections to one broker are kept.
const maxIdle = 4

// pool lends each request a connection of its own. A sarama.Broker serves one
// request at a time, so a heartbeat would otherwise wait behind an idle fetch.
type pool struct {
	conf *sarama.Config

	mu   sync.Mutex
	idle map[string][]*conn
}

// ask sends a request to the broker at addr, and gives up when ctx ends. The
// request may be sent more than once.
func ask[Req, Resp any](ctx context.Context, p *pool, addr string, send func(*sarama.Broker, Req) (Resp, error), req Req) (resp Resp, err error) {
	for ctx.Err() == nil {
		c := p.take(addr)
		reused := c != nil
		if !reused {
			if c, err = p.dial(addr); err != nil {
				return resp, err
			}
		}
		stop := context.AfterFunc(ctx, c.close)
		resp, err = send(c.broker, req)
		if stop() && err == nil {
			p.put(addr, c)
			return resp, nil
		}
		c.close()
		// The broker may have closed a connection while it was idle.
		if !reused && ctx.Err() == nil {
			return resp, classify(fmt.Errorf("broker %s: %w", addr, err))
		}
	}
	return resp, fmt.Errorf("broker %s: %w", addr, ctx.Err())
}

func (p *pool) take(addr string) (c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if idle := p.idle[addr]; len(idle) > 0 {
		c, p.idle[addr] = idle[len(idle)-1], idle[:len(idle)-1]
	}
	return c
}

func (p *pool) put(addr string, c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle[addr]) < maxIdle {
		p.idle[addr] = append(p.idle[addr], c)
	} else {
		c.close()
	}
}

// close is called when no request is running.
func (p *pool) close() {
	for _, idle := range p.idle {
		for _, c := range idle {
			c.close()
		}
	}
}

func (p *pool) dial(addr string) (*conn, error) {
	c := &conn{broker: sarama.NewBroker(addr), conf: p.conf}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	conf := *p.conf
	conf.Net.Proxy.Enable, conf.Net.Proxy.Dialer = true, c
	if err := c.broker.Open(&conf); err != nil {
		c.cancel()
		return nil, err
	}
	return c, nil
}

// conn is a sarama.Broker that can be interrupted. sarama takes no context and
// its Close waits for the running request, so conn dials and holds the socket.
type conn struct {
	broker *sarama.Broker
	conf   *sarama.Config
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *conn) Dial(network, addr string) (socket net.Conn, err error) {
	var dialer interface {
		Dial(network, addr string) (net.Conn, error)
	} = &net.Dialer{Timeout: c.conf.Net.DialTimeout, KeepAlive: c.conf.Net.KeepAlive, LocalAddr: c.conf.Net.LocalAddr}
	if c.conf.Net.Proxy.Enable {
		dialer = c.conf.Net.Proxy.Dialer
	}
	if d, ok := dialer.(interface {
		DialContext(ctx context.Context, network, addr string) (net.Conn, error)
	}); ok {
		socket, err = d.DialContext(c.ctx, network, addr)
	} else {
		socket, err = dialer.Dial(network, addr)
	}
	if err == nil {
		context.AfterFunc(c.ctx, func() { _ = socket.Close() })
	}
	return socket, err
}

func (c *conn) close() {
	c.cancel()
	_ = c.broker.Close() // fails only because the socket is closed already
}

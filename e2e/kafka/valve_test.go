package kafka

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// valve holds requests back on their way to the broker. It is in franz-go's
// connections, so it works on a shared Apache Kafka too.
type valve struct {
	test context.Context
	shut atomic.Pointer[stoppage]
}

type stoppage struct {
	keys []kmsg.Key
	over chan struct{}
}

// useValve puts one open valve in the connections of all later runs.
func (s *scene) useValve() *valve {
	v := &valve{test: s.Context()}
	s.cfg.franz = append(s.cfg.franz, kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return valvedConn{conn, v}, nil
	}))
	return v
}

// hold stops the requests of these kinds, or all if none is given.
func (v *valve) hold(keys ...kmsg.Key) (release func()) {
	s := &stoppage{keys, make(chan struct{})}
	v.shut.Store(s)
	return func() { close(s.over) }
}

type valvedConn struct {
	net.Conn
	valve *valve
}

// Write counts on franz-go to write each request whole: its size, and then its key.
func (c valvedConn) Write(request []byte) (int, error) {
	key := kmsg.Key(binary.BigEndian.Uint16(request[4:]))
	if s := c.valve.shut.Load(); s != nil && (len(s.keys) == 0 || slices.Contains(s.keys, key)) {
		if err := await(c.valve.test, s.over); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(request)
}

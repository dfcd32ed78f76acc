package kafkagostore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

// connectionOf says in a Reader's terms where and how a Client connects.
func connectionOf(client *kafka.Client) (cfg kafka.ReaderConfig, err error) {
	if client == nil {
		return cfg, errors.New("the client is nil")
	}
	if client.Addr == nil {
		return cfg, errors.New("the client has no Addr")
	}
	for network := range strings.SplitSeq(client.Addr.Network(), ",") {
		if network != "tcp" {
			return cfg, fmt.Errorf("the client's Addr is on the network %q; make it with kafka.TCP", network)
		}
	}
	given := client.Transport
	if given == nil {
		given = kafka.DefaultTransport
	}
	transport, _ := given.(*kafka.Transport)
	if transport == nil {
		return cfg, fmt.Errorf("the client's Transport, of type %T, does not tell how to connect; give Bounds a client with a *kafka.Transport", given)
	}
	cfg.Brokers = strings.Split(client.Addr.String(), ",")
	cfg.Dialer = &kafka.Dialer{
		ClientID: transport.ClientID, TLS: transport.TLS, SASLMechanism: transport.SASL,
		Timeout: cmp.Or(max(transport.DialTimeout, 0), 5*time.Second), DialFunc: dialOf(transport),
	}
	return cfg, nil
}

// dialOf lets the Resolver forbid a broker. kafka-go too dials the name, whatever it resolves to.
func dialOf(transport *kafka.Transport) func(ctx context.Context, network, addr string) (net.Conn, error) {
	dial := transport.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	if transport.Resolver == nil {
		return dial
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(addr)
		number, _ := strconv.Atoi(port)
		if _, err := transport.Resolver.LookupBrokerIPAddr(ctx, kafka.Broker{Host: host, Port: number, ID: -1}); err != nil {
			return nil, fmt.Errorf("resolve %s: %w", host, err)
		}
		return dial(ctx, network, addr)
	}
}

package kafkagostore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

// silentClient reaches a broker that never answers.
func silentClient() *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP("a.test", "b.test:9093"), Transport: &kafka.Transport{
		Dial: func(context.Context, string, string) (net.Conn, error) {
			silent, _ := net.Pipe()
			return silent, nil
		},
	}}
}

func TestBoundsRefusesAClientThatItCannotFollow(t *testing.T) {
	addr := kafka.TCP("broker.test")
	for want, client := range map[string]*kafka.Client{
		"client is nil":                  nil,
		"has no Addr":                    {},
		`network "unix"`:                 {Addr: &net.UnixAddr{Net: "unix", Name: "broker"}},
		"of type kafkagostore.onProduce": {Addr: addr, Transport: onProduce(nil)},
		"of type *kafka.Transport":       {Addr: addr, Transport: (*kafka.Transport)(nil)},
	} {
		_, err := Bounds(client, "orders", 0)(t.Context())
		assert.ErrorIs(t, err, offsetstore.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestBoundsEndsWithTheClientsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, began := silentClient(), time.Now()
		client.Timeout = time.Second
		_, err := Bounds(client, "orders", 0)(t.Context())
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))
		time.Sleep(6 * time.Second) // the bubble fails if a goroutine outlasts this
	})
}

type forbidding struct{}

func (forbidding) LookupBrokerIPAddr(_ context.Context, b kafka.Broker) ([]net.IPAddr, error) {
	if b.Host == "a.test" {
		return nil, fmt.Errorf("port %d is forbidden", b.Port)
	}
	return nil, nil
}

func TestATransportsResolverCanForbidABroker(t *testing.T) {
	cfg, err := connectionOf(&kafka.Client{Addr: kafka.TCP("a.test", "b.test:9093"), Transport: &kafka.Transport{
		Resolver: forbidding{},
		Dial:     func(_ context.Context, _, addr string) (net.Conn, error) { return nil, errors.New("dialled " + addr) },
	}})
	require.NoError(t, err)
	require.Len(t, cfg.Brokers, 2)
	for i, want := range []string{"resolve a.test: port 9092 is forbidden", "dialled b.test:9093"} {
		_, err := dialer{cfg.Dialer}.dial(t.Context(), "tcp", cfg.Brokers[i])
		assert.EqualError(t, err, want)
	}
}

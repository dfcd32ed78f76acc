package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/clientconfig"
)

// broker is a connection to a Kafka cluster.
type broker struct {
	servers string
	opts    []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
	timeout time.Duration
}

// brokerFor returns the cluster that goes with a store, or nil if none is named.
func (a *app) brokerFor(ctx context.Context, l location) (*broker, error) {
	switch {
	case a.servers != "":
		return a.dial(ctx, a.servers)
	case l.kind == kafkaKind:
		return a.dial(ctx, l.address)
	}
	return nil, nil
}

// needBroker is the usage error for a job that cannot do without one.
func (a *app) needBroker(l location, job string) error {
	if a.servers == "" && l.kind != kafkaKind {
		return usagef("%s needs --bootstrap-server", job)
	}
	return nil
}

func (a *app) dial(ctx context.Context, servers string) (*broker, error) {
	if b := a.brokers[servers]; b != nil {
		return b, nil
	}
	b := &broker{servers: servers, timeout: a.timeout}
	if a.commandConfig != "" {
		opts, notes, err := clientconfig.Load(a.commandConfig)
		if err != nil {
			return nil, err
		}
		for _, note := range notes {
			a.say("warning: %s", note)
		}
		b.opts = opts
	}
	seeds := strings.FieldsFunc(servers, func(r rune) bool { return r == ',' || r == ' ' })
	for i, seed := range seeds {
		// As in Kafka's tools, PLAINTEXT:// or SASL_SSL:// only names a listener.
		if _, address, found := strings.Cut(seed, "://"); found {
			seeds[i] = address
		}
	}
	if len(seeds) == 0 || strings.Contains(servers, "@") {
		return nil, usagef("brokers are given as HOST:PORT[,...], and a login in --command-config")
	}
	b.opts = append(b.opts, kgo.SeedBrokers(seeds...))
	var err error
	retryFor := func(request int16) time.Duration {
		if request == kmsg.ListOffsets.Int16() {
			return a.timeout / 8 // the healthy partitions' answers come only once it gives up
		}
		return a.timeout
	}
	// kadm answers from the client's metadata, which must not hide a recreated topic.
	b.client, err = kgo.NewClient(append(slices.Clip(b.opts), kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryTimeoutFn(retryFor))...)
	if err != nil {
		return nil, usagef("brokers %s: %w", servers, err)
	}
	a.cleanup = append(a.cleanup, b.client.Close)
	b.admin = kadm.NewClient(b.client)

	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	if err := b.client.Ping(ctx); err != nil {
		return nil, fmt.Errorf("cannot reach Kafka at %s: %w%s", servers, err, a.loginHint(err))
	}
	a.brokers[servers] = b
	return b, nil
}

// loginHint explains a hang-up, which is all that a broker may say to a client
// whose security settings are wrong.
func (a *app) loginHint(err error) string {
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET):
		return ""
	case a.commandConfig == "":
		return "\nThe broker closed the connection. If it wants TLS or SASL, give --command-config."
	}
	return "\nThe broker closed the connection. Check security.protocol and the SASL login in " + a.commandConfig + "."
}

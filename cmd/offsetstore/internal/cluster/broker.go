// Package cluster asks Kafka about logs, records and groups.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cli"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/clientconfig"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
)

// Broker is a connection to a Kafka cluster.
type Broker struct {
	Client *kgo.Client
	Opts   []kgo.Opt // for another client of the cluster

	servers string
	admin   *kadm.Client
	timeout time.Duration
	leaders struct {
		sync.Mutex
		kadm.Metadata
		at time.Time
	}
}

// Dialer makes one connection for each list of servers.
type Dialer struct {
	Console    *output.Console
	ConfigPath string // --command-config
	Timeout    time.Duration

	config  *config
	brokers map[string]*Broker
}

type config struct {
	opts  []kgo.Opt
	notes []string
	err   error
}

// ReadConfig reads the settings now, and not at the first Dial, which reports on them.
func (d *Dialer) ReadConfig() {
	if d.config != nil {
		return
	}
	d.config, d.brokers = new(config), map[string]*Broker{}
	if d.ConfigPath != "" {
		d.config.opts, d.config.notes, d.config.err = clientconfig.Load(d.ConfigPath)
	}
}

// Dial fails if the cluster does not answer.
func (d *Dialer) Dial(ctx context.Context, servers string) (*Broker, error) {
	if d.ReadConfig(); d.config.err != nil || d.brokers[servers] != nil {
		return d.brokers[servers], d.config.err
	}
	d.Console.WarnOfEach(d.config.notes)
	seeds := strings.FieldsFunc(servers, func(r rune) bool { return r == ',' || r == ' ' })
	for i, seed := range seeds {
		// As in Kafka's tools, PLAINTEXT:// or SASL_SSL:// only names a listener.
		if _, address, found := strings.Cut(seed, "://"); found {
			seeds[i] = address
		}
	}
	if len(seeds) == 0 || strings.ContainsAny(servers, "@=") {
		return nil, cli.Usagef("brokers are given as HOST:PORT[,...], and a login in --command-config")
	}
	b := &Broker{servers: servers, timeout: d.Timeout, Opts: append(slices.Clip(d.config.opts), kgo.SeedBrokers(seeds...))}
	var err error
	b.Client, err = kgo.NewClient(append([]kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MetadataMinAge(10 * time.Millisecond), // kadm answers from the client's metadata, which must not hide a recreated topic
		kgo.RetryTimeoutFn(b.retryFor),
	}, b.Opts...)...)
	if err != nil {
		return nil, cli.Usagef("brokers %s: %w", servers, err)
	}
	b.admin = kadm.NewClient(b.Client)

	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	if err := b.Client.Ping(ctx); err != nil {
		b.Client.Close()
		return nil, fmt.Errorf("cannot reach Kafka at %s: %w%s", servers, err, d.loginHint(err))
	}
	d.brokers[servers] = b
	return b, nil
}

// Close ends every connection.
func (d *Dialer) Close() {
	for _, b := range d.brokers {
		b.Client.Close()
	}
}

func (b *Broker) retryFor(request int16) time.Duration {
	if request == kmsg.ListOffsets.Int16() {
		return b.timeout / 8 // the healthy partitions' answers come only once it gives up
	}
	return b.timeout
}

// loginHint explains a hang-up, which is all that a broker may say to a client
// whose security settings are wrong.
func (d *Dialer) loginHint(err error) string {
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET):
		return ""
	case d.ConfigPath == "":
		return "\nThe broker closed the connection. If it wants TLS or SASL, give --command-config."
	}
	return "\nThe broker closed the connection. Check security.protocol and the SASL login in " + d.ConfigPath + "."
}

// Persist calls try until it reports success, or a leader's election should be over.
func Persist(ctx context.Context, timeout time.Duration, try func() (done bool)) {
	for deadline := time.Now().Add(min(timeout, 5*time.Second)); !try() && time.Now().Before(deadline); {
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return
		}
	}
}

package saramastore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"reflect"
	"strings"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// checkedCopy returns a Config that may be changed.
func checkedCopy(brokers []string, given *sarama.Config) (*sarama.Config, error) {
	conf := sarama.NewConfig()
	if given != nil {
		*conf = *given
	}
	if len(brokers) == 0 {
		return nil, errors.New("no address in Brokers")
	}
	for _, addr := range brokers {
		if _, _, err := net.SplitHostPort(addr); err != nil {
			return nil, fmt.Errorf("in Brokers: %w", err)
		}
	}
	if err := conf.Validate(); err != nil {
		return nil, fmt.Errorf("in Client: %w", err)
	}
	switch {
	case !conf.Version.IsAtLeast(sarama.V2_8_0_0):
		return nil, fmt.Errorf("with Client.Version %s a recreated topic cannot be told from the old one; "+
			"use 2.8.0 or later, which Client.ApiVersionsRequest lowers for an older broker", conf.Version)
	case conf.Net.ResolveCanonicalBootstrapServers:
		return nil, errors.New("there is no support for Client.Net.ResolveCanonicalBootstrapServers; put the canonical names in Brokers")
	case conf.Net.Proxy.Enable && conf.Net.Proxy.Dialer == nil:
		return nil, errors.New("no Dialer in Client.Net.Proxy")
	case conf.MetricRegistry == nil:
		return nil, errors.New("no Client.MetricRegistry; start from sarama.NewConfig")
	}
	return conf, nil
}

// withoutEffect names the settings that are not translated and not at their defaults.
func withoutEffect(conf *sarama.Config) (names []string) {
	defaults := sarama.NewConfig()
	for _, path := range []string{"Metadata", "Consumer.Offsets", "Consumer.Retry", "Consumer.Group.Rebalance.Retry", "Consumer.Fetch.Max", "RackID"} {
		given, standard := reflect.ValueOf(*conf), reflect.ValueOf(*defaults)
		for field := range strings.SplitSeq(path, ".") {
			given, standard = given.FieldByName(field), standard.FieldByName(field)
		}
		names = append(names, changed(path, given, standard)...)
	}
	return names
}

// changed names the fields, at any depth, in which two values of one type differ.
func changed(name string, given, standard reflect.Value) (names []string) {
	if given.Kind() != reflect.Struct {
		if reflect.DeepEqual(given.Interface(), standard.Interface()) {
			return nil
		}
		return []string{name}
	}
	for field, value := range given.Fields() {
		if field.IsExported() {
			names = append(names, changed(name+"."+field.Name, value, standard.FieldByIndex(field.Index))...)
		}
	}
	return names
}

// clientOptions says in franz-go's terms what conf says, within franz-go's limits.
func clientOptions(brokers []string, conf *sarama.Config) []kgo.Opt {
	const longest, longestID = math.MaxInt32 * time.Millisecond, 256
	fetch, group := &conf.Consumer.Fetch, &conf.Consumer.Group
	session := clamp(group.Session.Timeout, 100*time.Millisecond, longest)
	opts := []kgo.Opt{
		kgo.SeedBrokers(brokers...), kgo.ClientID(conf.ClientID[:min(len(conf.ClientID), longestID)]),
		kgo.MaxVersions(versions(conf)), kgo.DisableClientMetrics(), kgo.Dialer(dialer{conf}.dial), kgo.RequestTimeoutOverhead(clamp(conf.Net.ReadTimeout, 100*time.Millisecond, 15*time.Minute)),
		kgo.FetchMinBytes(fetch.Min), kgo.FetchMaxPartitionBytes(fetch.Default),
		kgo.FetchMaxWait(clamp(conf.Consumer.MaxWaitTime, 10*time.Millisecond, longest)),
		kgo.BrokerMaxReadBytes(clamp(max(sarama.MaxResponseSize, fetch.MaxBytes), 64<<20, 1<<30)),
		kgo.SessionTimeout(session), kgo.HeartbeatInterval(min(group.Heartbeat.Interval, session)),
		kgo.RebalanceTimeout(clamp(group.Rebalance.Timeout, 100*time.Millisecond, longest)),
	}
	// Left as it is, this yields to franzstore's default, which bounds its memory.
	standard := sarama.NewConfig()
	if fetch.MaxBytes != standard.Consumer.Fetch.MaxBytes || fetch.Default > standard.Consumer.Fetch.Default {
		opts = append(opts, kgo.FetchMaxBytes(min(fetch.MaxBytes, 1<<30)))
	}
	if group.InstanceId != "" {
		opts = append(opts, kgo.InstanceID(group.InstanceId))
	}
	if conf.Net.SASL.Enable {
		opts = append(opts, kgo.SASL(mechanism(conf)))
	}
	return opts
}

func isolation(uncommitted bool) kgo.Opt {
	if uncommitted {
		return kgo.FetchIsolationLevel(kgo.ReadUncommitted())
	}
	return kgo.FetchIsolationLevel(kgo.ReadCommitted())
}

var errIsolation = invalid("ReadUncommitted contradicts the client's Consumer.IsolationLevel")

func clamp[T cmp.Ordered](value, lowest, highest T) T { return min(max(value, lowest), highest) }

// versions keeps each request to what conf.Version has.
func versions(conf *sarama.Config) *kversion.Versions {
	limits := cmp.Or(kversion.FromString(conf.Version.String()), kversion.Stable())
	// franz-go sends a SASL handshake only to a broker that has listed it.
	if !conf.ApiVersionsRequest && !conf.Net.SASL.Enable {
		limits.SetMaxKeyVersion(kmsg.ApiVersions.Int16(), -1)
		return limits
	}
	all := kversion.Stable()
	limits.EachMaxKeyVersion(func(key, version int16) {
		// A fetch that names its topic's ID spares a check of the ID after each.
		if key != kmsg.Fetch.Int16() {
			all.SetMaxKeyVersion(key, version)
		}
	})
	return all
}

type dialer struct{ conf *sarama.Config }

func (d dialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	settings := &d.conf.Net
	ctx, cancel := context.WithTimeout(ctx, settings.DialTimeout)
	defer cancel()
	socket, err := d.connect(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	socket = writeLimited{socket, settings.WriteTimeout}
	if !settings.TLS.Enable {
		return socket, nil
	}
	config := cmp.Or(settings.TLS.Config, &tls.Config{}).Clone()
	host, _, _ := net.SplitHostPort(addr)
	config.ServerName = cmp.Or(config.ServerName, host)
	// The handshake comes with the first request, and so under that one's timeout.
	return tls.Client(socket, config), nil
}

func (d dialer) connect(ctx context.Context, network, addr string) (net.Conn, error) {
	settings := &d.conf.Net
	if !settings.Proxy.Enable {
		return d.direct().DialContext(ctx, network, addr)
	}
	if proxy, ok := settings.Proxy.Dialer.(interface {
		DialContext(ctx context.Context, network, addr string) (net.Conn, error)
	}); ok {
		return proxy.DialContext(ctx, network, addr)
	}
	return settings.Proxy.Dialer.Dial(network, addr)
}

func (d dialer) direct() *net.Dialer {
	return &net.Dialer{KeepAlive: d.conf.Net.KeepAlive, LocalAddr: d.conf.Net.LocalAddr}
}

// writeLimited has Net.WriteTimeout, where franz-go has one timeout for both ways.
type writeLimited struct {
	net.Conn
	timeout time.Duration
}

func (c writeLimited) SetWriteDeadline(t time.Time) error {
	if limit := time.Now().Add(c.timeout); t.After(limit) {
		t = limit
	}
	return c.Conn.SetWriteDeadline(t)
}

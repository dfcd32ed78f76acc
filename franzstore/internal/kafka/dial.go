package kafka

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// breaker keeps a broker that accepts connections and does not answer from holding
// up the others. franz-go sends its requests for metadata and coordinators to any
// broker, and would wait out a silent one for 20 s or more each time.
//
// So while there are other brokers, a new connection must bring a first byte within
// its broker's patience. If it does not, dials there fail at once for a while, and
// the patience doubles, so that a broker which is only slow gets through.
type breaker struct {
	given   []kgo.Opt // the caller's options
	err     error     // of setUp
	connect dialFunc
	exempt  bool // the first request may be a long poll

	mu      sync.Mutex
	brokers map[string]*brokerHealth // the seeds, and all that were dialled
}

type brokerHealth struct {
	patience time.Duration
	shunned  time.Time // until then
}

const firstPatience, longestPatience = 2 * time.Second, 16 * time.Second

var errSilent = errors.New("the broker accepts connections and does not answer")

// options come after the caller's, whose way to dial they wrap.
func (b *breaker) options() []kgo.Opt {
	return []kgo.Opt{kgo.DialTLSConfig(nil), kgo.Dialer(b.dial), kgo.WithHooks(b)}
}

// OnNewClient implements kgo.HookNewClient, which comes before the client's first
// dial. A group's second client shares what the first has set up.
func (b *breaker) OnNewClient(client *kgo.Client) {
	if b.brokers == nil {
		b.brokers = map[string]*brokerHealth{}
		b.err = b.setUp(client)
	}
}

// setUp finds the caller's way to dial, which only a client can tell. That one is made
// without the other options, whose hooks and logins would take it for the real one.
func (b *breaker) setUp(client *kgo.Client) error {
	timeout, _ := client.OptValue(kgo.DialTimeout).(time.Duration)
	dialing := []kgo.Opt{kgo.DialTimeout(timeout)}
	for _, opt := range b.given {
		// The two ways to dial exclude each other, and nothing else.
		if kgo.ValidateOpts(opt) == nil && (kgo.ValidateOpts(opt, kgo.DialTLS()) != nil || kgo.ValidateOpts(opt, kgo.Dialer(b.dial)) != nil) {
			dialing = append(dialing, opt)
		}
	}
	plain, err := kgo.NewClient(dialing...)
	if err != nil {
		return err
	}
	defer plain.Close()
	b.connect, _ = plain.OptValue(kgo.Dialer).(dialFunc)

	versions, _ := client.OptValue(kgo.MaxVersions).(*kversion.Versions)
	b.exempt = versions != nil && !versions.HasKey(kmsg.ApiVersions.Int16())
	if seeds, _ := client.OptValue(kgo.SeedBrokers).([]string); len(seeds) > 1 {
		for _, seed := range seeds {
			b.brokers[seed] = &brokerHealth{patience: firstPatience}
		}
	}
	return nil
}

func (b *breaker) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if b.err != nil {
		return nil, b.err
	}
	b.mu.Lock()
	health := b.brokers[addr]
	if health == nil {
		health = &brokerHealth{patience: firstPatience}
		b.brokers[addr] = health
	}
	patience, shunned, alone := health.patience, time.Now().Before(health.shunned), len(b.brokers) == 1
	b.mu.Unlock()
	silent := &net.OpError{Op: "dial", Net: network + " " + addr, Err: errSilent} // which franz-go takes to the next broker
	switch {
	case shunned:
		return nil, silent
	case alone || b.exempt:
		return b.connect(ctx, network, addr)
	}

	trial, giveUp := context.WithCancel(context.Background())
	timer := time.AfterFunc(patience, func() {
		b.mu.Lock()
		health.patience, health.shunned = min(2*patience, longestPatience), time.Now().Add(min(2*patience, longestPatience))
		b.mu.Unlock()
		giveUp()
	})
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(trial, cancel)()
	socket, err := b.connect(ctx, network, addr)
	if err != nil {
		if !timer.Stop() {
			return nil, silent
		}
		return nil, err
	}
	context.AfterFunc(trial, func() { _ = socket.Close() })
	return &onTrial{socket, timer, silent}, nil
}

// onTrial is a connection that is closed unless a read ends before its timer does.
type onTrial struct {
	net.Conn
	timer  *time.Timer
	silent error // nil once the trial is over
}

func (c *onTrial) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if silent := c.silent; silent != nil {
		c.silent = nil
		if !c.timer.Stop() {
			return 0, silent
		}
	}
	return n, err
}

func (c *onTrial) Close() error {
	c.timer.Stop()
	return c.Conn.Close()
}

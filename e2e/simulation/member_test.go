//go:build synctests

package simulation

import (
	"context"
	"errors"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
	"github.com/offsetstore/offsetstore/franzstore"
)

// member is one life of a consumer's process.
type member struct {
	w       *world
	slot    *slot
	name    string
	monitor checkpoint.Monitor
	dead    atomic.Bool
	conn    *connection

	state     state
	control   franzstore.Control
	hasSought atomic.Bool

	ctx, gone     context.Context // it is told to stop; it has returned or died
	cancel, leave context.CancelFunc
}

func (w *world) newMember(s *slot, name string) *member {
	m := &member{w: w, slot: s, name: name}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.gone, m.leave = context.WithCancel(context.Background())
	return m
}

func (m *member) run() {
	defer m.leave()
	defer m.cancel()
	conn := &connection{shared: m.w.store, member: m.name, dead: &m.dead}
	m.conn = conn
	defer m.checkDismissed()
	if err := m.consume(conn); err != nil && !m.dead.Load() {
		m.judge(err)
	}
}

// judge tells the errors that the docs allow from those of a consumer that gave up.
func (m *member) judge(err error) {
	w, kind := m.w, oracle.Remark
	const lastCommit = 8 * time.Second // the handlers' time and the commit's
	switch {
	case errors.Is(err, checkpoint.ErrRecordsLost):
		kind = oracle.ReportedLoss
	case errors.Is(err, checkpoint.ErrTopicRecreated) && !w.ResetOutOfRange:
	case errors.Is(err, kerr.UnknownTopicID) && w.Mode == ownLoop: // its client knew of a topic that was gone before the Member did
	case errors.Is(err, offsetstore.ErrFenced) && (w.Group == "" || w.Mode == ownLoop || m.ctx.Err() != nil):
	case m.ctx.Err() != nil && (w.InKafka || w.store.failedSince(time.Now().Add(-lastCommit))):
	case m.ctx.Err() != nil && w.Buffered && errors.Is(err, errSink):
	default:
		kind = oracle.GaveUp
	}
	w.history.Add(oracle.Event{Kind: kind, Member: m.name, Text: "returns " + err.Error()})
	if errors.Is(err, checkpoint.ErrTopicRecreated) && !w.ResetOutOfRange {
		w.repairRecreated()
	}
}

func (m *member) consume(conn *connection) error {
	cfg, store := m.config(), conn.as(m.w.plan)
	if m.w.InKafka {
		store = franzstore.GroupOffsets()
	}
	switch m.w.Mode {
	case byRecord:
		return franzstore.Consume(m.ctx, store, cfg, func(ctx context.Context, r *kgo.Record) error { return m.handle(ctx, r) })
	case byBatch:
		return franzstore.ConsumeBatch(m.ctx, store, cfg, func(ctx context.Context, batch []*kgo.Record) error { return m.handle(ctx, batch...) })
	case inTx:
		return franzstore.ConsumeTx(m.ctx, store.(transactor), cfg, func(ctx context.Context, tx *transaction, batch []*kgo.Record) error {
			tx.effects = m.events(oracle.Handled, batch)
			return m.try(ctx, batch)
		})
	}
	return m.poll(store, cfg)
}

func (m *member) config() franzstore.Config {
	p := m.w.plan
	cfg := franzstore.Config{
		Topics: []string{firstTopic}, Group: p.Group, SingleMember: p.Group != "" && !p.Fences, Mirror: p.Mirror,
		Workers: p.Workers, BatchSize: p.BatchSize, BatchWait: p.BatchWait, DrainTimeout: p.Drain, BatchBytes: p.BatchBytes, StableBatches: p.Stable,
		MixedBatches: p.Mixed, Control: &m.control,
		Client: []kgo.Opt{kgo.SeedBrokers(m.w.cluster.ListenAddrs()...), kgo.Dialer(m.dial), kgo.DisableClientMetrics()},
		Checkpoint: checkpoint.Config{
			Interval: p.Interval, Records: p.Records, MaxInFlight: p.MaxInFlight, AtMostOnce: p.Semantics == oracle.AtMostOnce,
			Monitor: &m.monitor, Logger: slog.New(slog.NewTextHandler(m, nil)),
		},
	}
	if p.Hooks {
		m.addHooks(&cfg.Checkpoint)
	}
	if p.Pattern {
		cfg.Topics, cfg.TopicPattern = nil, regexp.MustCompile("^"+firstTopic)
	}
	if p.OwnKey { // some keys share an order, so each still keeps its own
		cfg.Key = func(r *kgo.Record) []byte { return []byte{r.Key[len(r.Key)-1] % 3} }
	}
	if p.Latest {
		cfg.Checkpoint.OnMissing = checkpoint.Latest
	}
	if p.ResetOutOfRange {
		cfg.Checkpoint.OnOutOfRange = checkpoint.Earliest
	}
	if p.Group != "" {
		cfg.Client = append(cfg.Client, kgo.SessionTimeout(session), kgo.HeartbeatInterval(time.Second), kgo.RebalanceTimeout(2*longestFault),
			kgo.RequestTimeoutOverhead(2*time.Minute)) // kfake starts a rebalance's time afresh with each join that is repeated
		switch p.Protocol {
		case "eager":
			cfg.Client = append(cfg.Client, kgo.Balancers(kgo.RangeBalancer()))
		case "KIP-848":
			cfg.Client = append(cfg.Client, kgo.ServerSideBalancer())
		}
	}
	if p.Retry {
		cfg.Retry = func(_ int, err error) (time.Duration, bool) {
			return 100 * time.Millisecond, !errors.Is(err, errPoison)
		}
	}
	if p.DeadLetters {
		cfg.OnFailure = m.deadLetter
	}
	return cfg
}

// Write takes the member's log.
func (m *member) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), "msg=")
	m.add(oracle.Event{Kind: oracle.Complained, Member: m.name, Text: text})
	return len(line), nil
}

func (m *member) add(events ...oracle.Event) {
	if !m.dead.Load() {
		m.w.history.Add(events...)
	}
}

func (m *member) events(kind oracle.Kind, records []*kgo.Record) (events []oracle.Event) {
	for _, r := range records {
		events = append(events, oracle.Event{Kind: kind, Member: m.name, Offset: r.Offset, Log: oracle.Log{Topic: r.Topic, TopicID: string(r.Value), Partition: r.Partition}})
	}
	return events
}

var errPoison, errSink = errors.New("poison"), errors.New("the sink is busy")

func isPoison(r *kgo.Record) bool { return (int64(crc32.ChecksumIEEE(r.Key))+r.Offset)%37 == 0 }

func (m *member) handle(ctx context.Context, records ...*kgo.Record) error {
	err := m.try(ctx, records)
	if err == nil {
		m.takeEffect(m.events(oracle.Handled, records))
		m.archive(franzstore.BatchID(ctx), records)
	}
	return err
}

// try takes its time, and fails in the ways that the plan has a cure for.
func (m *member) try(ctx context.Context, records []*kgo.Record) (err error) {
	m.w.tries.Add(1)
	m.checkUnfinished(records)
	m.checkHeld(m.events(oracle.Handled, records))
	defer m.checkHeld(m.events(oracle.Handled, records))
	select {
	case <-time.After(rand.N(m.w.Slowest)):
	case <-ctx.Done():
		err = ctx.Err()
	}
	for _, r := range records {
		if m.w.DeadLetters && isPoison(r) {
			err = errPoison
		}
	}
	if err == nil && m.w.Retry && rand.N(10) == 0 {
		err = errSink
	}
	if err != nil {
		m.add(m.events(oracle.Failed, records)...)
	}
	return err
}

func (m *member) deadLetter(_ context.Context, r *kgo.Record, cause error) error {
	if !isPoison(r) {
		m.add(oracle.Event{Kind: oracle.GaveUp, Member: m.name, Text: "a good record became a dead letter: " + cause.Error()})
	}
	m.takeEffect(m.events(oracle.SetAside, []*kgo.Record{r}))
	return nil
}

// poll is the loop of a program with a client of its own.
func (m *member) poll(store offsetstore.Store, cfg franzstore.Config) (err error) {
	member, err := franzstore.NewMember(store, franzstore.MemberConfig{SingleMember: cfg.SingleMember, Checkpoint: cfg.Checkpoint})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, member.Close(m.ctx)) }()
	opts := append(cfg.Client, kgo.ConsumerGroup(cfg.Group), kgo.ConsumeTopics(firstTopic), kgo.MetadataMinAge(time.Second), kgo.MetadataMaxAge(3*time.Second))
	if cfg.TopicPattern != nil {
		opts = append(opts, kgo.ConsumeTopics(cfg.TopicPattern.String()), kgo.ConsumeRegex())
	}
	client, err := kgo.NewClient(member.Options(opts...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(m.ctx)
		for _, failed := range fetches.Errors() {
			if errors.As(failed.Err, new(*offsetstore.Error)) || errors.Is(member.Err(fetches), kerr.UnknownTopicID) {
				return member.Err(fetches)
			}
			if m.ctx.Err() == nil { // the client goes on by itself
				m.add(oracle.Event{Kind: oracle.Complained, Member: m.name, Text: "PollFetches: " + failed.Err.Error()})
			}
		}
		for r := range fetches.RecordsAll() {
			for m.ctx.Err() == nil && errors.Is(m.handle(m.ctx, r), errSink) {
			}
			if m.ctx.Err() != nil {
				break
			}
			if m.w.DeadLetters && isPoison(r) {
				_ = m.deadLetter(m.ctx, r, errPoison)
			}
			if err := member.Mark(r); err != nil {
				return err
			}
		}
		if m.ctx.Err() != nil {
			return nil
		}
	}
}

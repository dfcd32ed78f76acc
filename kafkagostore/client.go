package kafkagostore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

// clientOptions says in franz-go's terms what cfg says, within franz-go's limits.
func clientOptions(ctx context.Context, cfg kafka.ReaderConfig, logger *slog.Logger) ([]kgo.Opt, error) {
	// Left at zero, MaxWait yields to franzstore's default. That of ReadBatchTimeout is the same.
	cfg.Dialer = cmp.Or(cfg.Dialer, kafka.DefaultDialer)
	cfg.MinBytes = cmp.Or(cfg.MinBytes, 1)
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, 1e6)
	cfg.ReadBackoffMin = cmp.Or(cfg.ReadBackoffMin, 100*time.Millisecond)
	cfg.ReadBackoffMax = cmp.Or(cfg.ReadBackoffMax, max(cfg.ReadBackoffMin, time.Second))
	group := kafka.ConsumerGroupConfig{
		ID: "any", Topics: []string{"any"}, Brokers: cfg.Brokers, GroupBalancers: cfg.GroupBalancers,
		HeartbeatInterval: cfg.HeartbeatInterval, SessionTimeout: cfg.SessionTimeout, RebalanceTimeout: cfg.RebalanceTimeout,
		PartitionWatchInterval: cfg.PartitionWatchInterval, JoinGroupBackoff: cmp.Or(cfg.JoinGroupBackoff, time.Second),
	}
	if err := cmp.Or(check(cfg), group.Validate()); err != nil { // Validate fills in kafka-go's defaults
		return nil, err
	}

	session := max(group.SessionTimeout, 100*time.Millisecond)
	watch := clamp(group.PartitionWatchInterval, 10*time.Millisecond, time.Hour)
	maxBytes := int32(min(cfg.MaxBytes, 1<<30))
	const longestID = 256
	id := cmp.Or(cfg.Dialer.ClientID, kafka.DefaultClientID)
	retries := &backoff{shortest: cfg.ReadBackoffMin, longest: cfg.ReadBackoffMax, join: group.JoinGroupBackoff}
	self := &member{stopping: ctx.Done(), joinBackoff: group.JoinGroupBackoff, logger: logger}
	opts := []kgo.Opt{
		kgo.SeedBrokers(cfg.Brokers...), kgo.ClientID(id[:min(len(id), longestID)]), kgo.DisableClientMetrics(),
		kgo.Dialer(dialer{cfg.Dialer}.dial), kgo.WithLogger(loggers{cfg.Logger, cfg.ErrorLogger}),
		kgo.FetchMinBytes(int32(cfg.MinBytes)), kgo.FetchMaxPartitionBytes(maxBytes), kgo.BrokerMaxReadBytes(1 << 30),
		kgo.RetryBackoffFn(retries.pause), kgo.Balancers(balancers(group.GroupBalancers, self)...), kgo.WithHooks(retries, self),
		kgo.SessionTimeout(session), kgo.HeartbeatInterval(min(group.HeartbeatInterval, session)),
		kgo.RebalanceTimeout(max(group.RebalanceTimeout, 100*time.Millisecond)),
		kgo.MetadataMaxAge(watch), kgo.MetadataMinAge(min(watch, 250*time.Millisecond)),
	}
	if maxBytes > 8<<20 { // franzstore's limit for a whole fetch
		opts = append(opts, kgo.FetchMaxBytes(maxBytes))
	}
	if cfg.MaxWait != 0 || cfg.MinBytes > 1 {
		opts = append(opts, kgo.FetchMaxWait(max(cmp.Or(cfg.MaxWait, 10*time.Second), 10*time.Millisecond)))
	}
	if cfg.ReadBatchTimeout != 0 {
		opts = append(opts, kgo.RequestTimeoutOverhead(clamp(cfg.ReadBatchTimeout, 100*time.Millisecond, 15*time.Minute)))
	}
	if cfg.Dialer.SASLMechanism != nil {
		opts = append(opts, kgo.SASL(mechanism{dialer{cfg.Dialer}}))
	}
	return opts, nil
}

func clamp(d, shortest, longest time.Duration) time.Duration { return min(max(d, shortest), longest) }

func check(cfg kafka.ReaderConfig) error {
	switch {
	case len(cfg.Brokers) == 0:
		return errors.New("the list of Brokers is empty")
	case cfg.Topic != "" || len(cfg.GroupTopics) > 0 || cfg.Partition != 0:
		return errors.New("name the topics in Config.Topics, not with Topic, GroupTopics or Partition")
	case cfg.GroupID != "":
		return errors.New("name the group in Config.Group, not with GroupID")
	case cfg.StartOffset != 0:
		return errors.New("choose the start with Checkpoint.OnMissing, not with StartOffset")
	case cfg.CommitInterval != 0:
		return errors.New("choose how often to commit with Checkpoint.Interval, not with CommitInterval")
	case cfg.IsolationLevel != kafka.ReadUncommitted && cfg.IsolationLevel != kafka.ReadCommitted:
		return fmt.Errorf("there is no IsolationLevel %d", cfg.IsolationLevel)
	case cfg.MinBytes < 0 || cfg.MinBytes > cfg.MaxBytes || cfg.MaxBytes > math.MaxInt32:
		return fmt.Errorf("MinBytes %d and MaxBytes %d must be in order, from 1 to %d", cfg.MinBytes, cfg.MaxBytes, math.MaxInt32)
	case cfg.MaxWait != 0 && cfg.MaxWait < time.Millisecond || cfg.MaxWait.Milliseconds() > math.MaxInt32:
		return fmt.Errorf("MaxWait %v must be from a millisecond to 24 days", cfg.MaxWait)
	case cfg.ReadBatchTimeout < 0:
		return errors.New("ReadBatchTimeout is negative")
	case cfg.ReadBackoffMin < 0 || cfg.ReadBackoffMin > cfg.ReadBackoffMax:
		return fmt.Errorf("ReadBackoffMin %v and ReadBackoffMax %v must be positive and in order", cfg.ReadBackoffMin, cfg.ReadBackoffMax)
	}
	return nil
}

// withoutEffect names the settings that are not translated and not at kafka-go's defaults.
func withoutEffect(cfg kafka.ReaderConfig) (names []string) {
	for name, changed := range map[string]bool{
		"QueueCapacity":         cfg.QueueCapacity != 0 && cfg.QueueCapacity != 100,
		"ReadLagInterval":       cfg.ReadLagInterval != 0 && cfg.ReadLagInterval != time.Minute,
		"RetentionTime":         cfg.RetentionTime != 0 && cfg.RetentionTime != -time.Millisecond,
		"MaxAttempts":           cfg.MaxAttempts != 0 && cfg.MaxAttempts != 3,
		"WatchPartitionChanges": cfg.WatchPartitionChanges,
		"OffsetOutOfRangeError": cfg.OffsetOutOfRangeError,
	} {
		if changed {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// backoff chooses franz-go's pause after a failure, which is one setting for fetches
// and joins. A member whose group has failed has nothing to fetch, so until it may
// rejoin, every pause lasts that long.
type backoff struct {
	shortest, longest, join time.Duration
	rejoinAt                atomic.Pointer[time.Time]
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (b *backoff) OnGroupManageError(error) { b.rejoinAt.Store(new(time.Now().Add(b.join))) }

func (b *backoff) pause(failures int) time.Duration {
	pause := time.Duration(min(math.Ldexp(float64(b.shortest), failures-1), float64(b.longest)))
	if at := b.rejoinAt.Load(); at != nil {
		return max(pause, time.Until(*at))
	}
	return pause
}

// loggers gives franz-go's log to kafka-go's, of which either may be nil.
type loggers struct{ info, errors kafka.Logger }

func (l loggers) Level() kgo.LogLevel {
	switch {
	case l.info != nil:
		return kgo.LogLevelInfo
	case l.errors != nil:
		return kgo.LogLevelWarn
	}
	return kgo.LogLevelNone
}

func (l loggers) Log(level kgo.LogLevel, message string, pairs ...any) {
	to := l.info
	if level <= kgo.LogLevelWarn && l.errors != nil {
		to = l.errors
	}
	to.Printf("%s %v", message, pairs)
}

package kafkagostore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// source implements consume.Source.
type source struct {
	cluster
	cfg        kafka.ReaderConfig // with its defaults filled in
	logger     *slog.Logger
	epochs     consume.Epochs
	generation atomic.Pointer[kafka.Generation] // nil unless partitions are held
	joined     atomic.Pointer[string]           // the group
}

func newSource(cfg kafka.ReaderConfig, logger *slog.Logger) (*source, error) {
	cfg.Dialer = cmp.Or(cfg.Dialer, kafka.DefaultDialer)
	cfg.MinBytes = cmp.Or(cfg.MinBytes, 1)
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, 1e6)
	cfg.MaxWait = cmp.Or(cfg.MaxWait, 10*time.Second)
	cfg.ReadBatchTimeout = cmp.Or(cfg.ReadBatchTimeout, 10*time.Second)
	cfg.ReadBackoffMin = cmp.Or(cfg.ReadBackoffMin, 100*time.Millisecond)
	cfg.ReadBackoffMax = cmp.Or(cfg.ReadBackoffMax, max(cfg.ReadBackoffMin, time.Second))
	if err := check(cfg); err != nil {
		return nil, err
	}
	s := &source{cfg: cfg, logger: cmp.Or(logger, slog.Default())}
	s.seeds, s.dialer, s.idle = cfg.Brokers, cfg.Dialer, map[string][]*conn{}
	return s, nil
}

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
	case cfg.MaxWait < time.Millisecond || cfg.MaxWait.Milliseconds() > math.MaxInt32:
		return fmt.Errorf("MaxWait %v must be from a millisecond to 24 days", cfg.MaxWait)
	case cfg.ReadBatchTimeout < 0:
		return errors.New("ReadBatchTimeout is negative")
	case cfg.ReadBackoffMin < 0 || cfg.ReadBackoffMin > cfg.ReadBackoffMax:
		return fmt.Errorf("ReadBackoffMin %v and ReadBackoffMax %v must be positive and in order", cfg.ReadBackoffMin, cfg.ReadBackoffMax)
	}
	group := groupConfig(cfg, "any", []string{"any"})
	return group.Validate()
}

func (*source) Offset(m kafka.Message) int64 { return m.Offset }

func (*source) Key(m kafka.Message) []byte { return m.Key }

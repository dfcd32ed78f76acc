package promstats_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/promstats"
)

// consumer has partitions 0 and 1 of "orders", whose logs end at 100 unless they are down.
type consumer struct {
	*checkpoint.Checkpointer
	monitor checkpoint.Monitor
	parts   [2]*checkpoint.Partition
	down    [2]atomic.Bool
}

func start(t *testing.T) *consumer {
	var c consumer
	var err error
	c.Checkpointer, err = checkpoint.New(offsetstore.NewMemoryStore(), checkpoint.Config{Monitor: &c.monitor, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close(context.Background())) })
	for i := range c.parts {
		c.parts[i], err = c.Assign(t.Context(), "orders", int32(i), func(context.Context) (checkpoint.Bounds, error) {
			if c.down[i].Load() {
				return checkpoint.Bounds{}, errors.New("no leader")
			}
			return checkpoint.Bounds{End: 100}, nil
		})
		require.NoError(t, err)
	}
	return &c
}

func (c *consumer) handleUpTo(t *testing.T, partition int, next int64) {
	require.NoError(t, c.parts[partition].Process(t.Context(), next, func() error { return nil }))
}

// register also has each scrape checked against what Describe promised.
func register(m *checkpoint.Monitor) *prometheus.Registry {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(promstats.NewCollector(m))
	return registry
}

// scrape returns each series under its name and its labels' values, without "offsetstore_".
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	series := map[string]float64{}
	for _, family := range families {
		name, ok := strings.CutPrefix(family.GetName(), "offsetstore_")
		require.True(t, ok, name)
		for _, m := range family.Metric {
			key := name
			for _, label := range m.Label {
				key += " " + label.GetName() + "=" + label.GetValue()
			}
			if m.Summary != nil {
				series[key+" sum"], series[key+" count"] = m.Summary.GetSampleSum(), float64(m.Summary.GetSampleCount())
			} else {
				series[key] = m.Gauge.GetValue() + m.Counter.GetValue()
			}
		}
	}
	return series
}

// fixed is an Observer that replaces the figures.
type fixed checkpoint.Stats

func (f fixed) Amend(stats *checkpoint.Stats) { *stats = checkpoint.Stats(f) }
func (fixed) Healthy(time.Duration) error     { return nil }

func TestEachFigureHasItsSeriesAndPassesTheLint(t *testing.T) {
	c := start(t)
	c.monitor.Observe(fixed{
		Partitions: []checkpoint.PartitionStats{
			{Topic: "orders", Partition: 3, Committed: 42, Acked: 50, FinishedAhead: 6, Lag: 58, Stalled: 1500 * time.Millisecond, Age: time.Minute, Paused: true},
			{Topic: "audit", Committed: 9},
		},
		Handled: 1000, Retries: 7, Failed: 2,
		Commits: 30, Failures: 4, CommitTime: 250 * time.Millisecond, LastSuccess: time.Unix(1_800_000_000, 5e8),
	})
	registry := register(&c.monitor)
	assert.Equal(t, map[string]float64{
		"lag_records partition=3 topic=orders":            58,
		"stored_offset partition=3 topic=orders":          42,
		"stalled_seconds partition=3 topic=orders":        1.5,
		"lag_records partition=0 topic=audit":             0,
		"stored_offset partition=0 topic=audit":           9,
		"stalled_seconds partition=0 topic=audit":         0,
		"finished_ahead_records partition=3 topic=orders": 6,
		"finished_ahead_records partition=0 topic=audit":  0,
		"age_seconds partition=3 topic=orders":            60,
		"age_seconds partition=0 topic=audit":             0,
		"paused partition=3 topic=orders":                 1,
		"paused partition=0 topic=audit":                  0,
		"records_handled_total":                           1000,
		"retries_total":                                   7,
		"records_failed_total":                            2,
		"commits_total result=ok":                         30,
		"commits_total result=failed":                     4,
		"commit_duration_seconds sum":                     0.25,
		"commit_duration_seconds count":                   34,
		"last_commit_timestamp_seconds":                   1_800_000_000.5,
	}, scrape(t, registry))

	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestBeforeTheStartThereAreOnlyCountersAtZero(t *testing.T) {
	assert.Equal(t, map[string]float64{
		"records_handled_total": 0, "retries_total": 0, "records_failed_total": 0,
		"commits_total result=ok": 0, "commits_total result=failed": 0,
		"commit_duration_seconds sum": 0, "commit_duration_seconds count": 0,
	}, scrape(t, register(new(checkpoint.Monitor))))
}

func TestAnUnknownLagHasNoSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		registry := register(&c.monitor)
		c.handleUpTo(t, 0, 42)
		c.down[0].Store(true)
		time.Sleep(5 * time.Second)
		series := scrape(t, registry)
		assert.NotContains(t, series, "lag_records partition=0 topic=orders")
		assert.Subset(t, series, map[string]float64{"stored_offset partition=0 topic=orders": 42, "lag_records partition=1 topic=orders": 100})

		c.down[0].Store(false)
		time.Sleep(2 * time.Second)
		assert.Subset(t, scrape(t, registry), map[string]float64{"lag_records partition=0 topic=orders": 58})
	})
}

func TestARevokedPartitionsSeriesGoAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := start(t)
		registry := register(&c.monitor)
		c.handleUpTo(t, 0, 42)
		want := scrape(t, registry)
		for _, name := range []string{"lag_records", "stored_offset", "stalled_seconds", "finished_ahead_records", "age_seconds", "paused"} {
			require.Contains(t, want, name+" partition=0 topic=orders")
			delete(want, name+" partition=0 topic=orders")
		}
		require.NoError(t, c.Revoke(t.Context(), c.parts[0]))
		assert.Equal(t, want, scrape(t, registry))
	})
}

func TestTwoConsumersShareARegistryUnderALabel(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for name, offset := range map[string]int64{"billing": 10, "search": 20} {
		c := start(t)
		c.handleUpTo(t, 0, offset)
		require.NoError(t, prometheus.WrapRegistererWith(prometheus.Labels{"consumer": name}, registry).Register(promstats.NewCollector(&c.monitor)))
	}
	assert.Subset(t, scrape(t, registry), map[string]float64{
		"stored_offset consumer=billing partition=0 topic=orders": 10,
		"stored_offset consumer=search partition=0 topic=orders":  20,
	})
}

func TestANilMonitorIsRefusedAtOnce(t *testing.T) {
	assert.PanicsWithValue(t, "promstats: the Monitor is nil", func() { promstats.NewCollector(nil) })
}

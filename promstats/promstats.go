// Package promstats shows a [checkpoint.Monitor] to Prometheus.
package promstats

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/offsetstore/offsetstore/checkpoint"
)

var (
	lag     = describe("lag_records", "The log's end less the stored offset. Absent while the end is unknown.", "topic", "partition")
	stored  = describe("stored_offset", "The offset last known to be stored, which is the next record to read.", "topic", "partition")
	stalled = describe("stalled_seconds", "How long the oldest unfinished record has been with a handler or waiting for a retry.", "topic", "partition")
	ahead   = describe("finished_ahead_records", "Offsets past the position that are finished, and will not come again.", "topic", "partition")
	age     = describe("age_seconds", "How old the oldest unfinished record is, by its timestamp; 0 with no lag.", "topic", "partition")
	paused  = describe("paused", "1 while the partition is paused, and otherwise 0.", "topic", "partition")

	handled = describe("records_handled_total", "Records whose handler returned nil.")
	retries = describe("retries_total", "Failed tries for which Retry chose another.")
	failed  = describe("records_failed_total", "Records that reached OnFailure, and failures that stopped the consumer.")

	commits    = describe("commits_total", "Writes to the store, by result: ok or failed.", "result")
	commitTime = describe("commit_duration_seconds", "Time spent in writes to the store. A transaction's includes its handler.")
	lastCommit = describe("last_commit_timestamp_seconds", "When a write to the store last succeeded. It ages while the consumer is idle.")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("offsetstore_"+name, help, labels, nil)
}

// NewCollector returns a collector of m's figures, whose names begin with
// "offsetstore_". A scrape never waits for a store or a broker, and has series only
// for the partitions that are assigned at that moment. It panics if m is nil.
//
// To have several consumers in one registry, give each a label of its own with
// [prometheus.WrapRegistererWith].
func NewCollector(m *checkpoint.Monitor) prometheus.Collector {
	if m == nil {
		panic("promstats: the Monitor is nil") // here, and not at the first scrape
	}
	return collector{m}
}

type collector struct{ monitor *checkpoint.Monitor }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{lag, stored, stalled, ahead, age, paused, handled, retries, failed, commits, commitTime, lastCommit} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	counter := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
	}

	stats := c.monitor.Stats()
	for _, p := range stats.Partitions {
		partition := strconv.Itoa(int(p.Partition))
		gauge(stored, float64(p.Committed), p.Topic, partition)
		gauge(stalled, p.Stalled.Seconds(), p.Topic, partition)
		gauge(ahead, float64(p.FinishedAhead), p.Topic, partition)
		gauge(age, p.Age.Seconds(), p.Topic, partition)
		gauge(paused, map[bool]float64{true: 1}[p.Paused], p.Topic, partition)
		if p.Lag >= 0 { // any stand-in would spoil a sum, or pass for being caught up
			gauge(lag, float64(p.Lag), p.Topic, partition)
		}
	}
	counter(handled, stats.Handled)
	counter(retries, stats.Retries)
	counter(failed, stats.Failed)
	counter(commits, stats.Commits, "ok")
	counter(commits, stats.Failures, "failed")
	out <- prometheus.MustNewConstSummary(commitTime, uint64(stats.Commits+stats.Failures), stats.CommitTime.Seconds(), nil)
	if !stats.LastSuccess.IsZero() {
		gauge(lastCommit, float64(stats.LastSuccess.UnixMilli())/1000)
	}
}

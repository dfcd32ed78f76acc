package saramastore

import (
	"fmt"
	"strings"
	"time"

	"github.com/rcrowley/go-metrics"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// brokerMetrics keeps sarama's metrics of its brokers, summed over all of them.
type brokerMetrics struct{ registry metrics.Registry }

func (m brokerMetrics) mark(name string, n int) {
	metrics.GetOrRegisterMeter(name, m.registry).Mark(int64(n))
}

func (m brokerMetrics) sample(name string, value int64) {
	const reservoir, decay = 1028, 0.015 // sarama's
	create := func() metrics.Histogram { return metrics.NewHistogram(metrics.NewExpDecaySample(reservoir, decay)) }
	if histogram, ok := m.registry.GetOrRegister(name, create).(metrics.Histogram); ok {
		histogram.Update(value)
	}
}

func (m brokerMetrics) inFlight() metrics.Counter {
	return metrics.GetOrRegisterCounter("requests-in-flight", m.registry)
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (m brokerMetrics) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, size int, _, _ time.Duration, _ error) {
	m.inFlight().Inc(1)
	m.mark("request-rate", 1)
	m.mark(fmt.Sprint("protocol-requests-rate-", key), 1)
	m.mark("outgoing-byte-rate", size)
	m.sample("request-size", int64(size))
	if key == kmsg.Fetch.Int16() {
		m.mark("consumer-fetch-rate", 1)
	}
}

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (m brokerMetrics) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	m.inFlight().Dec(1)
	if e2e.Err() != nil {
		return
	}
	m.mark("response-rate", 1)
	m.mark("incoming-byte-rate", e2e.BytesRead)
	m.sample("response-size", int64(e2e.BytesRead))
	m.sample("request-latency-in-ms", e2e.DurationE2E().Milliseconds())
	if key == kmsg.Fetch.Int16() {
		m.sample("consumer-fetch-response-size", int64(e2e.BytesRead))
	}
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead. No hook tells which topics a
// fetch asks for, so this counts the batches that it brings.
func (m brokerMetrics) OnFetchBatchRead(_ kgo.BrokerMetadata, topic string, _ int32, _ kgo.FetchBatchMetrics) {
	m.mark("consumer-fetch-rate-for-topic-"+strings.ReplaceAll(topic, ".", "_"), 1)
}

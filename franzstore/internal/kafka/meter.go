package kafka

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/source"
)

// meter watches a client's fetches. The client decodes a response whole, into many times its
// size if the records are small or compressed. So meter keeps the responses small enough.
type meter struct {
	client         *kgo.Client
	throttledUntil atomic.Int64 // in Unix nanoseconds

	mu                 sync.Mutex
	most, perPartition int32 // as the options have them
	brokers            map[int32]bool
	sent, decoded      float64 // bytes, of late
}

const (
	// decodedRoom is for the responses that the client holds, one from each broker.
	decodedRoom = 20 << 20
	// firstResponse is the limit until records have shown their size. It then grows with what
	// has been seen, by growth at most. A larger batch comes whole in any case.
	firstResponse, growth = 128 << 10, 64
)

// OnNewClient implements kgo.HookNewClient.
func (m *meter) OnNewClient(client *kgo.Client) {
	m.client = client
	m.most, _ = client.OptValue(kgo.FetchMaxBytes).(int32)
	m.perPartition, _ = client.OptValue(kgo.FetchMaxPartitionBytes).(int32)
	m.limit(firstResponse)
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (m *meter) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	const perBatch = 61 // its header
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.decoded > decodedRoom {
		m.sent, m.decoded = m.sent/2, m.decoded/2
	}
	m.brokers[broker.NodeID] = true
	m.sent += float64(perBatch + batch.CompressedBytes)
	m.decoded += float64(perBatch + batch.UncompressedBytes + batch.NumRecords*source.RecordOverhead)
	m.limit(1 + int32(min(min(1, m.sent/m.decoded)*decodedRoom/float64(len(m.brokers)), firstResponse+growth*m.sent)))
}

// limit leaves it to a program that has asked for larger responses.
func (m *meter) limit(bytes int32) {
	if m.most <= defaultFetchBytes {
		m.client.UpdateFetchMaxBytes(min(bytes, m.most), m.perPartition)
	}
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle.
func (m *meter) OnBrokerThrottle(_ kgo.BrokerMetadata, interval time.Duration, _ bool) {
	const nextFetch = 2 * time.Second // comes within this, and may be throttled again
	m.throttledUntil.Store(max(m.throttledUntil.Load(), time.Now().Add(interval+nextFetch).UnixNano()))
}

// IsThrottled implements source.Prober.
func (m *meter) IsThrottled() bool { return time.Now().UnixNano() < m.throttledUntil.Load() }

// Package kafkatest runs an in-process Kafka broker on loopback for a test.
package kafkatest

import (
	"encoding/base64"
	"errors"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Broker is a cluster of one node that ends with its test. Its methods fail the
// test on an error, so only the test's goroutine may call them.
type Broker struct {
	*kfake.Cluster
	Addr string // the same after a restart

	t    testing.TB
	port int
	dir  string

	refusal  atomic.Pointer[func()] // while set, it is told of each fetch, which fails
	changing atomic.Bool            // while set, the logs' bounds are not told either
}

// Start runs a broker that keeps its logs in memory.
func Start(t testing.TB) *Broker { return start(t, "") }

// StartOnDisk runs a broker whose logs outlast Close and [Broker.Restart].
func StartOnDisk(t testing.TB) *Broker { return start(t, t.TempDir()) }

func start(t testing.TB, dir string) *Broker {
	b := &Broker{t: t, dir: dir}
	b.open()
	b.Addr = b.ListenAddrs()[0]
	b.port = int(netip.MustParseAddrPort(b.Addr).Port())
	t.Cleanup(func() { b.Close() }) // not b.Close, which would bind the first cluster
	return b
}

func (b *Broker) open() {
	cluster, err := kfake.NewCluster(kfake.Ports(b.port), kfake.DataDir(b.dir), kfake.GroupMinSessionTimeout(time.Second))
	require.NoError(b.t, err)
	b.Cluster = cluster
	cluster.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		tell := b.refusal.Load()
		if tell == nil {
			return nil, nil, false
		}
		cluster.KeepControl()
		(*tell)()
		return nil, errors.New("fetches are refused"), true
	})
	// kfake cannot say where an epoch ends while the next one has no record.
	cluster.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		tell := b.refusal.Load()
		if tell == nil {
			return nil, nil, false
		}
		(*tell)() // a consumer that asks this is not fetching
		return nil, errors.New("epochs are refused"), true
	})
	// A consumer whose fetch fails checks the log's bounds, and would see half a change.
	cluster.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		if !b.changing.Load() {
			return nil, nil, false
		}
		return nil, errors.New("bounds are refused"), true
	})
}

// Restart closes the broker if it is running, and starts it on the same port.
func (b *Broker) Restart() {
	b.Close()
	b.open()
}

// Backup copies the logs of a broker on disk. restore restarts the broker from
// the copy: the topics keep their IDs and lose their later records.
func (b *Broker) Backup() (restore func()) {
	backup := b.t.TempDir()
	b.Close()
	require.NoError(b.t, os.CopyFS(backup, os.DirFS(b.dir)))
	b.open()
	return func() {
		b.dir = backup
		b.Restart()
	}
}

// Create makes a topic.
func (b *Broker) Create(topic string, partitions int32) {
	require.NoError(b.t, b.CreateTopic(topic, partitions, nil))
}

// Grow raises a topic's number of partitions to total.
func (b *Broker) Grow(topic string, total int) {
	client := b.client()
	defer client.Close()
	responses, err := kadm.NewClient(client).UpdatePartitions(b.t.Context(), total, topic)
	require.NoError(b.t, errors.Join(err, responses.Error()))
}

// TopicID returns a topic's ID as Kafka prints it.
func (b *Broker) TopicID(topic string) string {
	return base64.RawURLEncoding.EncodeToString(b.TopicInfo(topic).TopicID[:])
}

// Records makes n records for a partition. Keys and values count from "0".
func Records(topic string, partition int32, n int) []*kgo.Record {
	records := make([]*kgo.Record, n)
	for i := range records {
		number := []byte(strconv.Itoa(i))
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Key: number, Value: number}
	}
	return records
}

// Fill appends n [Records] to a partition.
func (b *Broker) Fill(topic string, partition int32, n int) {
	b.Produce(Records(topic, partition, n)...)
}

// Spread appends n [Records] in all, to so many partitions in turn.
func (b *Broker) Spread(topic string, partitions int32, n int) {
	records := Records(topic, 0, n)
	for i, r := range records {
		r.Partition = int32(i) % partitions
	}
	b.Produce(records...)
}

// Produce appends records, each to the partition that it names.
func (b *Broker) Produce(records ...*kgo.Record) {
	client := b.client()
	defer client.Close()
	require.NoError(b.t, client.ProduceSync(b.t.Context(), records...).FirstErr())
}

// Begin appends records in a transaction, which stays open until end is called.
func (b *Broker) Begin(id string, records ...*kgo.Record) (end func(kgo.TransactionEndTry)) {
	client := b.client(kgo.TransactionalID(id))
	b.t.Cleanup(client.Close)
	require.NoError(b.t, client.BeginTransaction())
	require.NoError(b.t, client.ProduceSync(b.t.Context(), records...).FirstErr())
	return func(how kgo.TransactionEndTry) {
		require.NoError(b.t, client.EndTransaction(b.t.Context(), how))
	}
}

// WithoutFetches runs change while the one running consumer cannot fetch, so
// that it sees only the result.
func (b *Broker) WithoutFetches(change func()) {
	refused := make(chan struct{})
	tell := sync.OnceFunc(func() { close(refused) })
	b.refusal.Store(&tell)
	defer b.refusal.Store(nil)
	// A new fetch shows that none is still waiting for records.
	select {
	case <-refused:
	case <-time.After(time.Minute):
		b.t.Fatal("no consumer is fetching")
	}
	b.changing.Store(true)
	defer b.changing.Store(false)
	change()
}

// client is new for each job, since a kept one would remember old topic IDs.
func (b *Broker) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(b.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	require.NoError(b.t, err)
	return client
}

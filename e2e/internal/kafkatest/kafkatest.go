// Package kafkatest gives a test a Kafka cluster on loopback: kfake, which runs in
// process and can inject faults, or Apache Kafka.
package kafkatest

import (
	"context"
	"encoding/base64"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Broker is a cluster as one test sees it. Its methods fail the test on an error,
// so only the test's goroutine may call them.
type Broker struct {
	*fake // nil on Apache Kafka

	Addr string // a seed; the same after a restart

	t      testing.TB
	seeds  []string
	suffix string // keeps apart the tests that share a broker
}

// IsFake reports whether the cluster is kfake.
func (b *Broker) IsFake() bool { return b.fake != nil }

// Name returns this test's own name for a topic or a group.
func (b *Broker) Name(base string) string { return base + b.suffix }

// Create makes a topic. settings are pairs of a name and a value.
func (b *Broker) Create(topic string, partitions int32, settings ...string) {
	configs := map[string]*string{}
	for i := 0; i < len(settings); i += 2 {
		configs[settings[i]] = &settings[i+1]
	}
	b.Admin(func(admin *kadm.Client) (err error) {
		b.await("an earlier topic of that name is gone", func() bool { // which takes ZooKeeper a moment
			_, err = admin.CreateTopic(b.t.Context(), partitions, -1, configs, topic)
			return !errors.Is(err, kerr.TopicAlreadyExists)
		})
		return err
	})
	b.awaitPartitions(topic, int(partitions))
}

// Grow raises a topic's number of partitions to total.
func (b *Broker) Grow(topic string, total int) {
	b.Admin(func(admin *kadm.Client) error {
		responses, err := admin.UpdatePartitions(b.t.Context(), total, topic)
		return errors.Join(err, responses.Error())
	})
	b.awaitPartitions(topic, total)
}

// Delete removes a topic.
func (b *Broker) Delete(topic string) {
	b.Admin(func(admin *kadm.Client) error {
		_, err := admin.DeleteTopic(context.Background(), topic) // also in a cleanup
		return err
	})
	b.await("the topic is gone", func() bool { return b.Describe(topic).ErrorCode == kerr.UnknownTopicOrPartition.Code })
}

// Trim deletes a partition's records before an offset.
func (b *Broker) Trim(topic string, partition int32, offset int64) {
	b.Admin(func(admin *kadm.Client) error {
		var before kadm.Offsets
		before.AddOffset(topic, partition, offset, -1)
		responses, err := admin.DeleteRecords(b.t.Context(), before)
		return errors.Join(err, responses.Error())
	})
}

// Describe returns a topic's metadata.
func (b *Broker) Describe(topic string) kmsg.MetadataResponseTopic {
	client := b.Client()
	defer client.Close()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	resp, err := req.RequestWith(context.Background(), client)
	require.NoError(b.t, err)
	return resp.Topics[0]
}

// TopicID returns a topic's ID as Kafka prints it.
func (b *Broker) TopicID(topic string) string {
	id := b.Describe(topic).TopicID
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Ends returns the high watermarks of the partitions whose leader answers.
func (b *Broker) Ends(topic string) map[int32]int64 {
	ends := map[int32]int64{}
	b.Admin(func(admin *kadm.Client) error {
		listed, _ := admin.ListEndOffsets(b.t.Context(), topic)
		for partition, end := range listed[topic] {
			if end.Err == nil {
				ends[partition] = end.Offset
			}
		}
		return nil
	})
	return ends
}

// awaitPartitions waits for the brokers, which hear of a change after the
// controller has confirmed it.
func (b *Broker) awaitPartitions(topic string, n int) {
	if !b.IsFake() {
		b.await("the partitions have leaders", func() bool { return len(b.Describe(topic).Partitions) == n && len(b.Ends(topic)) == n })
	}
}

func (b *Broker) await(what string, holds func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		require.True(b.t, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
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
	client := b.Client()
	defer client.Close()
	require.NoError(b.t, client.ProduceSync(b.t.Context(), records...).FirstErr())
}

// Begin appends records of one partition in a transaction, which stays open until
// end is called. end returns once the transaction's marker is in the log.
func (b *Broker) Begin(id string, records ...*kgo.Record) (end func(kgo.TransactionEndTry)) {
	client := b.Client(kgo.TransactionalID(b.Name(id)))
	b.t.Cleanup(client.Close)
	require.NoError(b.t, client.BeginTransaction())
	require.NoError(b.t, client.ProduceSync(b.t.Context(), records...).FirstErr())
	return func(how kgo.TransactionEndTry) {
		require.NoError(b.t, client.EndTransaction(b.t.Context(), how))
		if last := records[len(records)-1]; !b.IsFake() {
			b.await("the marker is written", func() bool { return b.Ends(last.Topic)[last.Partition] > last.Offset+1 })
		}
	}
}

// AwaitCompaction returns once no more than so many records are left in
// partition 0 of a topic that was created with [Compacted].
func (b *Broker) AwaitCompaction(topic string, left int) {
	if b.IsFake() {
		b.Compact()
		return
	}
	end := b.Ends(topic)[0]
	b.await("the log is compacted", func() bool {
		client := b.Client(kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchMaxWait(10*time.Millisecond))
		defer client.Close()
		var records []*kgo.Record
		for len(records) == 0 || records[len(records)-1].Offset < end-1 {
			records = append(records, client.PollFetches(b.t.Context()).Records()...)
		}
		return len(records) <= left
	})
}

// Compacted are the settings of a topic in which all but the last record can be
// compacted at once.
var Compacted = []string{"cleanup.policy", "compact", "segment.ms", "1", "min.cleanable.dirty.ratio", "0"}

// Admin runs a job that must succeed, once a new broker has its group coordinator.
func (b *Broker) Admin(job func(*kadm.Client) error) {
	b.t.Helper()
	client := b.Client()
	defer client.Close()
	var err error
	b.await("the group has a coordinator", func() bool {
		err = job(kadm.NewClient(client))
		return !errors.Is(err, kerr.CoordinatorNotAvailable) && !errors.Is(err, kerr.CoordinatorLoadInProgress) && !errors.Is(err, kerr.NotCoordinator)
	})
	require.NoError(b.t, err)
}

// Client returns a client that the caller closes. Each job takes a new one, since
// a kept one would remember old topic IDs.
func (b *Broker) Client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(b.seeds...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.DisableClientMetrics(),
	}, opts...)...)
	require.NoError(b.t, err)
	return client
}

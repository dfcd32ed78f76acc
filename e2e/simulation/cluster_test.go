//go:build synctests

package simulation

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

// cluster is kfake on a network in memory, with a producer and an administrator that no
// fault reaches. A record's value is its topic's ID.
type cluster struct {
	*kfake.Cluster
	t       *testing.T
	history *oracle.History
	network *kfake.VirtualNetwork
	tasks   sync.WaitGroup

	transaction *kgo.Client // the producer of the one that is open, or nil
	uncommitted []oracle.Event
}

func newCluster(t *testing.T, history *oracle.History, brokers int) *cluster {
	c := &cluster{t: t, history: history, network: &kfake.VirtualNetwork{}}
	var err error
	c.Cluster, err = kfake.NewCluster(kfake.ListenFn(c.network.Listen), kfake.Ports([]int{9092, 9093, 9094}[:brokers]...),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "1000", "group.consumer.session.timeout.ms": "6000"}))
	require.NoError(t, err)
	return c
}

func (c *cluster) close() {
	c.tasks.Wait()
	c.Close()
	time.Sleep(time.Minute) // for what was left behind to end, or show as a leak
}

func (c *cluster) later(after time.Duration, do func()) {
	c.tasks.Go(func() { time.Sleep(after); do() })
}

// client is a new one for each job, since a kept one would remember old topic IDs.
func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.ListenAddrs()...), kgo.Dialer(c.network.DialContext), kgo.DisableClientMetrics(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	require.NoError(c.t, err)
	return client
}

func (c *cluster) admin(job func(context.Context, *kadm.Client) error) {
	client := c.client()
	defer client.Close()
	require.NoError(c.t, job(c.t.Context(), kadm.NewClient(client)))
}

// logs returns those that exist, in order.
func (c *cluster) logs() (logs []oracle.Log) {
	for _, name := range []string{firstTopic, secondTopic} {
		if topic := c.TopicInfo(name); topic != nil {
			for partition := range c.PartitionInfos(name) {
				logs = append(logs, oracle.Log{Topic: name, TopicID: checkpoint.FormatTopicID(topic.TopicID), Partition: int32(partition)})
			}
		}
	}
	return logs
}

func (c *cluster) end(log oracle.Log) int64 {
	return c.PartitionInfo(log.Topic, log.Partition).HighWatermark
}

func (c *cluster) stableEnd(log oracle.Log) int64 {
	return c.PartitionInfo(log.Topic, log.Partition).LastStableOffset
}

func (c *cluster) create(topic string, partitions int32) {
	c.history.Remark("", "creates "+topic)
	require.NoError(c.t, c.CreateTopic(topic, partitions, nil))
}

func (c *cluster) grow(topic string) {
	c.history.Remark("", "adds two partitions to "+topic)
	c.admin(func(ctx context.Context, admin *kadm.Client) error {
		responses, err := admin.CreatePartitions(ctx, 2, topic)
		return errors.Join(err, responses.Error())
	})
}

func (c *cluster) delete(topic string) {
	for _, log := range c.logs() {
		if log.Topic == topic {
			c.history.Add(oracle.Event{Kind: oracle.Deleted, Log: log})
		}
	}
	require.NoError(c.t, c.DeleteTopic(topic))
}

func (c *cluster) recreate(topic string) {
	partitions := len(c.PartitionInfos(topic))
	c.delete(topic)
	c.create(topic, int32(partitions))
}

func (c *cluster) moveLeaders() {
	c.history.Remark("", "moves the leaders")
	c.ShufflePartitionLeaders()
}

// expireGhosts empties a group that has too many members. Unlike Kafka, kfake never times out one
// whose connection has closed before the answer to its join.
func (c *cluster) expireGhosts(name string, alive int) {
	group := c.GroupInfo(name)
	if group == nil || len(group.Members) <= alive {
		return
	}
	c.history.Remark("", "empties the group")
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group = name
	for _, m := range group.Members {
		req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: m.MemberID})
	}
	client := c.client()
	defer client.Close()
	_, err := req.RequestWith(c.t.Context(), client)
	require.NoError(c.t, err)
}

// commit is what another program has left in Kafka.
func (c *cluster) commit(group string, log oracle.Log, offset int64) {
	c.admin(func(ctx context.Context, admin *kadm.Client) error {
		var offsets kadm.Offsets
		offsets.AddOffset(log.Topic, log.Partition, offset, -1)
		return admin.CommitAllOffsets(ctx, group, offsets)
	})
}

func (c *cluster) produce(log oracle.Log, keys []string) {
	client := c.client()
	defer client.Close()
	c.history.Add(c.send(client, log, keys)...)
}

func (c *cluster) send(client *kgo.Client, log oracle.Log, keys []string) (produced []oracle.Event) {
	var records []*kgo.Record
	for _, key := range keys {
		records = append(records, &kgo.Record{Topic: log.Topic, Partition: log.Partition, Key: []byte(key), Value: []byte(log.TopicID)})
	}
	require.NoError(c.t, client.ProduceSync(c.t.Context(), records...).FirstErr())
	for _, r := range records {
		produced = append(produced, oracle.Event{Kind: oracle.Produced, Log: log, Offset: r.Offset, Text: string(r.Key)})
	}
	return produced
}

func (c *cluster) beginTransaction(log oracle.Log, keys []string) {
	c.transaction = c.client(kgo.TransactionalID("producer"), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(c.t, c.transaction.BeginTransaction())
	c.uncommitted = c.send(c.transaction, log, keys)
	c.history.Add(oracle.Event{Kind: oracle.Remark, Member: "a transaction begins", Log: log, Offset: c.uncommitted[0].Offset})
}

func (c *cluster) endTransaction(commit bool) (wasOpen bool) {
	if c.transaction == nil {
		return false
	}
	c.history.Remark("", "the transaction ends")
	if commit {
		c.history.Add(c.uncommitted...)
	}
	require.NoError(c.t, c.transaction.EndTransaction(c.t.Context(), kgo.TransactionEndTry(commit)))
	c.transaction.Close()
	c.transaction = nil
	return true
}

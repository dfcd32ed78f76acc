//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

const patience = time.Minute // only a failing test waits this long

func TestMain(m *testing.M) {
	testenv.RunChild(map[string]func([]string) error{"relay": func(args []string) error {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		return relay(ctx, args[1], args[2], "0", kgo.SeedBrokers(args[0]), kgo.WithHooks(&killer{request: args[3]}))
	}})
	os.Exit(m.Run())
}

// killer sends its own process SIGKILL at the third answer to one kind of request.
type killer struct {
	request string
	answers atomic.Int32
}

func (k *killer) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if kmsg.NameForKey(key) == k.request && k.answers.Add(1) == 3 {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

func TestEachRecordArrivesOnceAcrossKills(t *testing.T) {
	const orders = 15_000 // more than the lives that are killed can commit
	broker := os.Getenv("OFFSETSTORE_TEST_KAFKA")
	if broker == "" {
		testenv.Missing(t, "this test needs Apache Kafka: run it under scripts/with-kafka, which needs Java and Maven")
	}
	from, to := newTopic(t, broker, orders), newTopic(t, broker, 0)

	// After the records, after the offsets, and after the commit.
	for range 2 {
		for _, request := range []kmsg.Key{kmsg.Produce, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
			out, err := testenv.Child(t, "relay", broker, from, to, request.Name()).CombinedOutput()
			require.EqualError(t, err, "signal: killed", "at %s: %s", request.Name(), out)
		}
	}
	finish(t, broker, from, to, orders)

	copies := read(t, broker, to, kgo.ReadCommitted())
	for i := range orders {
		order := fmt.Sprint("ORDER-", i+1)
		require.Equal(t, 1, copies[order], order)
	}
	assert.Equal(t, orders, len(copies))

	aborted := -orders
	for _, n := range read(t, broker, to, kgo.ReadUncommitted()) {
		aborted += n
	}
	assert.Positive(t, aborted, "no kill fell inside a transaction")
}

func newTopic(t *testing.T, broker string, records int) string {
	topic, err := demo.NewTopic(t.Context(), broker, records)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, topic.Close()) })
	return topic.Name
}

func newClient(t *testing.T, broker string, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(broker))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// finish runs the relay until its group has committed so many records, and stops it.
func finish(t *testing.T, broker, from, to string, records int64) {
	admin := kadm.NewClient(newClient(t, broker))
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- relay(ctx, from, to, "0", kgo.SeedBrokers(broker)) }()
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		offsets, err := admin.FetchOffsets(ctx, groupOf(from, to))
		require.NoError(c, err)
		var sum int64
		offsets.Each(func(o kadm.OffsetResponse) { sum += o.At })
		assert.Equal(c, records, sum)
	}, patience, 50*time.Millisecond)
	stop()
	require.NoError(t, <-ended)
}

// read counts each value of a topic. It finds the end by records of its own, since the
// last offsets are markers.
func read(t *testing.T, broker, topic string, level kgo.IsolationLevel) map[string]int {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	client := newClient(t, broker, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(level), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	ends := []*kgo.Record{{Topic: topic, Partition: 0}, {Topic: topic, Partition: 1}}
	require.NoError(t, client.ProduceSync(ctx, ends...).FirstErr())
	copies := map[string]int{}
	for left := len(ends); left > 0; {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Offset == ends[r.Partition].Offset {
				left--
			} else if r.Value != nil {
				copies[string(r.Value)]++
			}
		}
	}
	return copies
}

package main

import (
	"bufio"
	"context"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/testdb"
)

func TestTheNextMemberResumesAndKafkaMirrorsIt(t *testing.T) {
	testdb.UseNewSchema(t)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	require.NoError(t, err)
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("orders"))
	require.NoError(t, err)
	defer client.Close()

	for _, want := range []string{"partition 0 offset 0: order\n", "partition 0 offset 1: order\n"} {
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("order")).FirstErr())
		assert.Equal(t, want, runForOneRecord(t, cluster.ListenAddrs()[0]))
	}
	mirrored, err := kadm.NewClient(client).FetchOffsets(t.Context(), "billing")
	require.NoError(t, err)
	assert.EqualValues(t, 2, mirrored["orders"][0].At)
}

func runForOneRecord(t *testing.T, broker string) string {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	r, w := io.Pipe()
	go func() { w.CloseWithError(run(ctx, broker, w)) }()
	lines := bufio.NewReader(r)
	first, err := lines.ReadString('\n')
	require.NoError(t, err)
	stop()
	rest, err := io.ReadAll(lines)
	require.NoError(t, err)
	return first + string(rest)
}

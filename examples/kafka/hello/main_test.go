//go:build unix

package main

import (
	"bufio"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestItResumesAfterCtrlC(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	require.NoError(t, err)
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("orders"))
	require.NoError(t, err)
	defer client.Close()
	t.Setenv("BROKER", cluster.ListenAddrs()[0])
	t.Chdir(t.TempDir())
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = w

	for _, want := range []string{"0/0 \"order\"\n", "0/1 \"order\"\n"} {
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("order")).FirstErr())
		ended := make(chan struct{})
		go func() { defer close(ended); main() }()
		line, err := bufio.NewReader(r).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, want, line)
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGINT))
		<-ended
	}
}

package main_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

type worldKey struct{}

// world has a script's brokers by address.
type world struct{ brokers map[string]*broker }

type broker struct {
	*kfake.Cluster
	addr   string
	client *kgo.Client
}

func newBroker(w *world, cleanup func(func()), opts ...kfake.Opt) (*broker, error) {
	cluster, err := kfake.NewCluster(append(opts, kfake.NumBrokers(1))...)
	if err != nil {
		return nil, err
	}
	cleanup(cluster.Close)
	b := &broker{Cluster: cluster, addr: cluster.ListenAddrs()[0]}
	if b.client, err = kgo.NewClient(kgo.SeedBrokers(b.addr)); err != nil {
		return nil, err
	}
	cleanup(b.client.Close)
	w.brokers[b.addr] = b
	return b, nil
}

func brokerAt(ts *testscript.TestScript, addr string) *broker {
	return ts.Value(worldKey{}).(*world).brokers[addr]
}

func current(ts *testscript.TestScript) *broker { return brokerAt(ts, ts.Getenv("BROKER")) }

// broker [secure] starts a broker at $BROKER. A secure one wants TLS, under the
// authority in ca.pem, and SASL. If $STORE is in Kafka, that broker serves.
func startBroker(ts *testscript.TestScript, args []string) {
	if addr, ok := strings.CutPrefix(ts.Getenv("STORE"), "kafka://"); ok {
		ts.Setenv("BROKER", addr)
		return
	}
	var opts []kfake.Opt
	if len(args) > 0 {
		source := httptest.NewTLSServer(nil) // for its certificate
		source.Close()
		ts.Check(os.WriteFile(ts.MkAbs("ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw}), 0o666))
		opts = []kfake.Opt{kfake.TLS(&tls.Config{Certificates: source.TLS.Certificates}), kfake.EnableSASL()}
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
			opts = append(opts, kfake.Superuser(mechanism, "ann", "hunter2"))
		}
	}
	b, err := newBroker(ts.Value(worldKey{}).(*world), ts.Defer, opts...)
	ts.Check(err)
	ts.Setenv("BROKER", b.addr)
}

// hangup starts a server at $HANGUP that closes every connection.
func hangup(ts *testscript.TestScript, _ []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	ts.Defer(func() { listener.Close() })
	ts.Setenv("HANGUP", listener.Addr().String())
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
}

// topic NAME PARTITIONS [RECORDS [FIRST]] creates a topic, and then does as produce.
// $KADM_ID is its ID as kadm spells it.
func topic(ts *testscript.TestScript, args []string) {
	ts.Check(current(ts).CreateTopic(args[0], int32(number(ts, args[1])), nil))
	ts.Setenv("KADM_ID", base64.StdEncoding.EncodeToString(current(ts).TopicInfo(args[0]).TopicID[:]))
	if len(args) > 2 {
		produce(ts, append(args[:1:1], args[2:]...))
	}
}

// produce TOPIC RECORDS [FIRST] adds records "TOPIC/PARTITION/OFFSET" to every
// partition. They are an hour apart, from 2026-03-01T00:00Z or from FIRST, a
// duration from now.
func produce(ts *testscript.TestScript, args []string) {
	b := current(ts)
	first := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	if len(args) > 2 {
		d, err := time.ParseDuration(args[2])
		ts.Check(err)
		first = time.Now().Add(d)
	}
	// A new client, because an old one remembers a deleted topic.
	client, err := kgo.NewClient(kgo.SeedBrokers(b.addr), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	ts.Check(err)
	defer client.Close()
	var records []*kgo.Record
	for _, p := range b.PartitionInfos(args[0]) {
		for i := range int64(number(ts, args[1])) {
			records = append(records, &kgo.Record{
				Topic: args[0], Partition: p.Partition, Timestamp: first.Add(time.Duration(i) * time.Hour),
				Value: fmt.Appendf(nil, "%s/%d/%d", args[0], p.Partition, p.HighWatermark+i),
			})
		}
	}
	ts.Check(client.ProduceSync(context.Background(), records...).FirstErr())
}

// expire TOPIC PARTITION OFFSET moves the log's start.
func expire(ts *testscript.TestScript, args []string) {
	ts.Check(current(ts).DeleteRecords(args[0], int32(number(ts, args[1])), int64(number(ts, args[2]))))
}

// elect starts a new leader epoch in every partition.
func elect(ts *testscript.TestScript, _ []string) { current(ts).ShufflePartitionLeaders() }

// drop TOPIC deletes a topic.
func drop(ts *testscript.TestScript, args []string) { ts.Check(current(ts).DeleteTopic(args[0])) }

// member TOPIC makes the group active.
func member(ts *testscript.TestScript, args []string) {
	b := current(ts)
	client, err := kgo.NewClient(kgo.SeedBrokers(b.addr), kgo.ConsumerGroup(group), kgo.ConsumeTopics(args[0]), kgo.DisableAutoCommit())
	ts.Check(err)
	ts.Defer(client.Close)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err = b.WaitGroupStable(ctx, group, 1)
	ts.Check(err)
}

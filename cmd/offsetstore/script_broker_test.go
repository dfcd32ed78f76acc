package main_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"software.sslmate.com/src/go-pkcs12"
)

type worldKey struct{}

// world has a script's brokers by address.
type world struct{ brokers map[string]*broker }

type broker struct {
	*kfake.Cluster
	addr   string
	client *kgo.Client
	fault  *kfake.FaultHandle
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
// authority in ca.pem and negative.p12, and SASL. If $STORE is in Kafka, that broker serves.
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
		ts.Check(os.WriteFile(ts.MkAbs("negative.p12"), besideANegativeSerial(ts, source.Certificate()), 0o666))
		opts = []kfake.Opt{kfake.TLS(&tls.Config{Certificates: source.TLS.Certificates}), kfake.EnableSASL()}
		for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
			opts = append(opts, kfake.Superuser(mechanism, "ann", "hunter2"))
		}
	}
	b, err := newBroker(ts.Value(worldKey{}).(*world), ts.Defer, opts...)
	ts.Check(err)
	ts.Setenv("BROKER", b.addr)
}

// besideANegativeSerial returns a trust store that also has a certificate which Go refuses by default.
func besideANegativeSerial(ts *testscript.TestScript, ca *x509.Certificate) []byte {
	serial, err := asn1.Marshal(ca.SerialNumber)
	ts.Check(err)
	old := x509.Certificate{Raw: bytes.Clone(ca.Raw)}
	old.Raw[bytes.Index(old.Raw, serial)+2] = 0x80
	store, err := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{&old, ca}, "hunter2")
	ts.Check(err)
	return store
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

// record TOPIC KEY [VALUE TIMES [HEADER=VALUE]] adds one, whose texts may have Go's escapes.
func record(ts *testscript.TestScript, args []string) {
	r := &kgo.Record{Topic: args[0], Key: []byte(unquote(ts, args[1]))}
	if len(args) > 2 {
		r.Value = []byte(strings.Repeat(unquote(ts, args[2]), number(ts, args[3])))
	}
	if len(args) > 4 {
		key, value, _ := strings.Cut(unquote(ts, args[4]), "=")
		r.Headers = []kgo.RecordHeader{{Key: key, Value: []byte(value)}}
	}
	ts.Check(current(ts).client.ProduceSync(context.Background(), r).FirstErr())
}

// transaction commit|abort|open TOPIC adds a record of that value, an hour old, in a transaction that ends so.
func transaction(ts *testscript.TestScript, args []string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(current(ts).addr), kgo.TransactionalID(args[0]))
	ts.Check(err)
	ts.Defer(client.Close)
	ts.Check(client.BeginTransaction())
	ts.Check(client.ProduceSync(context.Background(), &kgo.Record{Topic: args[1], Value: []byte(args[0]), Timestamp: time.Now().Add(-time.Hour)}).FirstErr())
	if args[0] != "open" {
		ts.Check(client.EndTransaction(context.Background(), args[0] == "commit"))
	}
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

// fault REQUEST TOPIC PARTITION CODE TIMES fails a partition in requests of that name, for
// ever if TIMES is -1. A partition of - fails the topic. fault off ends it.
func fault(ts *testscript.TestScript, args []string) {
	b := current(ts)
	if b.fault != nil {
		b.fault.Remove()
	}
	if args[0] == "off" {
		return
	}
	keys := map[string]kmsg.Key{"offsets": kmsg.ListOffsets, "metadata": kmsg.Metadata, "fetch": kmsg.Fetch}
	f := kfake.Fault{Keys: []kmsg.Key{keys[args[0]]}, Topic: args[1], Err: kerr.TypedErrorForCode(int16(number(ts, args[3]))), Count: number(ts, args[4])}
	if args[0] == "times" {
		f.Keys = []kmsg.Key{kmsg.ListOffsets}
		f.When = func(req kmsg.Request) bool {
			return req.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].Timestamp >= 0
		}
	}
	if args[2] != "-" {
		f.Partitions = []int32{int32(number(ts, args[2]))}
	}
	b.fault = b.Fault(f)
}

// amnesia N makes the broker call every topic unknown in its next N answers about any, as
// one does while it starts.
func amnesia(ts *testscript.TestScript, args []string) {
	current(ts).Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Metadata}, Err: kerr.UnknownTopicOrPartition, Count: number(ts, args[0]),
		When: func(req kmsg.Request) bool { return len(req.(*kmsg.MetadataRequest).Topics) > 0 },
	})
}

// pending TOPIC OFFSET commits for partition 0 in a transaction that stays open.
func pending(ts *testscript.TestScript, args []string) {
	ctx, id := context.Background(), "relay"
	client, err := kgo.NewClient(kgo.SeedBrokers(current(ts).addr), kgo.TransactionalID(id))
	ts.Check(err)
	ts.Defer(client.Close)
	producer, epoch, err := client.ProducerID(ctx)
	ts.Check(err)
	_, err = (&kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: group}).RequestWith(ctx, client)
	ts.Check(err)
	resp, err := (&kmsg.TxnOffsetCommitRequest{
		TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: args[0], TopicID: current(ts).TopicInfo(args[0]).TopicID,
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(number(ts, args[1])), LeaderEpoch: -1}},
		}},
	}).RequestWith(ctx, client)
	ts.Check(err)
	ts.Check(kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
}

// unstable makes the broker say that the group is at 4 in orders:0, and cannot tell orders:1.
func unstable(ts *testscript.TestScript, _ []string) {
	b := current(ts)
	id := b.TopicInfo("orders").TopicID
	b.ControlKey(kmsg.OffsetFetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		b.KeepControl()
		resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
		resp.Groups = []kmsg.OffsetFetchResponseGroup{{Group: group, Topics: []kmsg.OffsetFetchResponseGroupTopic{{
			Topic: "orders", TopicID: id,
			Partitions: []kmsg.OffsetFetchResponseGroupTopicPartition{{Offset: 4, LeaderEpoch: -1}, {Partition: 1, ErrorCode: kerr.UnstableOffsetCommit.Code}},
		}}}}
		return resp, nil, true
	})
}

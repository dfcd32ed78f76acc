// Relay copies one Kafka topic to another, in upper case and exactly once.
//
//	go run ./examples/kafka/relay -brokers HOST:PORT,... -from TOPIC -to TOPIC [-id NAME]
//
// It uses no store: the offsets must commit in Kafka's transaction, with the records.
// Both topics must exist, and readers of the second need read_committed.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	brokers := flag.String("brokers", "", "the cluster's `HOST:PORT,...`")
	from := flag.String("from", "", "the `TOPIC` to read")
	to := flag.String("to", "", "the `TOPIC` to write")
	id := flag.String("id", "0", "a `NAME` that no other running instance has, and that a restart keeps")
	flag.Parse()
	if *brokers == "" || *from == "" || *to == "" || *from == *to {
		log.Fatal("give -brokers, and two different topics as -from and -to")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process, which is safe too
	if err := relay(ctx, *from, *to, *id, kgo.SeedBrokers(strings.Split(*brokers, ",")...)); err != nil {
		log.Fatal(err)
	}
}

func groupOf(from, to string) string { return "relay-" + from + "-" + to }

func relay(ctx context.Context, from, to, id string, opts ...kgo.Opt) error {
	group := groupOf(from, to)
	session, err := kgo.NewGroupTransactSession(append(opts,
		kgo.ConsumeTopics(from),
		kgo.ConsumerGroup(group),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.TransactionalID(group+"-"+id),
		kgo.InstanceID(id), // a restart need not wait for the old member to time out
	)...)
	if err != nil {
		return err
	}
	defer session.Close()

	// This aborts what a crash left open. Kafka withholds the group's offsets until then.
	if _, _, err := session.Client().ProducerID(ctx); err != nil {
		return err
	}
	for {
		fetches := session.PollRecords(ctx, 500)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		var results []*kgo.Record
		for r := range fetches.RecordsAll() {
			results = append(results, &kgo.Record{Topic: to, Key: r.Key, Value: bytes.ToUpper(r.Value)})
		}
		if err := transact(context.WithoutCancel(ctx), session, results); err != nil {
			return err
		}
	}
}

// transact commits the results and the polled offsets together. After a rebalance End
// aborts with no error, and the records are polled again.
func transact(ctx context.Context, session *kgo.GroupTransactSession, results []*kgo.Record) error {
	if err := session.Begin(); err != nil {
		return err
	}
	failure := session.ProduceSync(ctx, results...).FirstErr()
	_, err := session.End(ctx, failure == nil)
	return errors.Join(failure, err)
}

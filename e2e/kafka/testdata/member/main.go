// Command member is one member of a group on SQLite. It prints the partition and
// the offset of each record that it has handled, and leaves when stdin ends. It is
// also built against the released commit, so it may use only the API of that.
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/kafkagostore"
	"github.com/offsetstore/offsetstore/saramastore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

const (
	heartbeat = 200 * time.Millisecond
	fetchWait = 250 * time.Millisecond
	// pace leaves fetched records unhandled whenever the group rebalances.
	pace = 5 * time.Millisecond
)

var (
	client   = flag.String("client", "", "franz-go, sarama or kafka-go")
	balancer = flag.String("balancer", "", "the name of sarama's strategy; the others keep their default")
	broker   = flag.String("broker", "", "the broker's address")
	topic    = flag.String("topic", "", "the topic")
	group    = flag.String("group", "", "the group")
	dsn      = flag.String("dsn", "", "the SQLite database")
)

func main() {
	flag.Parse()
	ctx, leave := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		leave()
	}()
	if err := consume(ctx); err != nil {
		log.Fatal(err)
	}
}

func consume(ctx context.Context) error {
	db, err := sql.Open("sqlite", *dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := sqlstore.Open(ctx, db, *group)
	if err != nil {
		return err
	}
	brokers, topics := []string{*broker}, []string{*topic}
	commits := checkpoint.Config{Interval: 100 * time.Millisecond}

	switch *client {
	case "franz-go":
		opts := []kgo.Opt{kgo.SeedBrokers(brokers...), kgo.HeartbeatInterval(heartbeat), kgo.FetchMaxWait(fetchWait)}
		cfg := franzstore.Config{Topics: topics, Group: *group, Client: opts, Checkpoint: commits}
		return franzstore.Consume(ctx, store, cfg, func(_ context.Context, r *kgo.Record) error {
			return handle(int(r.Partition), r.Offset)
		})
	case "sarama":
		cfg := saramastore.Config{Brokers: brokers, Topics: topics, Group: *group, Client: saramaConfig(), Checkpoint: commits}
		return saramastore.Consume(ctx, store, cfg, func(_ context.Context, m *sarama.ConsumerMessage) error {
			return handle(int(m.Partition), m.Offset)
		})
	case "kafka-go":
		reader := kafka.ReaderConfig{Brokers: brokers, HeartbeatInterval: heartbeat, MaxWait: fetchWait}
		cfg := kafkagostore.Config{Topics: topics, Group: *group, Client: reader, Checkpoint: commits}
		return kafkagostore.Consume(ctx, store, cfg, func(_ context.Context, m kafka.Message) error {
			return handle(m.Partition, m.Offset)
		})
	}
	return fmt.Errorf("unknown client %q", *client)
}

func saramaConfig() *sarama.Config {
	conf := sarama.NewConfig()
	conf.Consumer.MaxWaitTime = fetchWait
	conf.Consumer.Group.Heartbeat.Interval = heartbeat
	for _, strategy := range []sarama.BalanceStrategy{sarama.NewBalanceStrategySticky(), sarama.NewBalanceStrategyCooperativeSticky()} {
		if strategy.Name() == *balancer {
			conf.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
		}
	}
	return conf
}

func handle(partition int, offset int64) error {
	time.Sleep(pace)
	_, err := fmt.Println(partition, offset)
	return err
}

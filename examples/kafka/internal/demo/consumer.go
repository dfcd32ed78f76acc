package demo

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

// Consumer is what the examples with a loop of their own are given.
type Consumer struct {
	Brokers      []string
	Topic, Group string
	Store        offsetstore.Store
	SingleMember bool // the store is a directory

	// Handle prints a record.
	Handle func(partition int32, offset int64, value []byte) error
}

// MainConsumer reads the command line and runs a loop, which returns nil once its
// context is cancelled. Without -topic it makes a topic and runs the loop twice.
func MainConsumer(loop func(context.Context, Consumer) error) {
	topic := flag.String("topic", "", "read this `TOPIC` until Ctrl-C (default: make one, and show a restart)")
	group := flag.String("group", "demo", "the consumer `GROUP`")
	store := flag.String("store", ".offsets", "with -topic, a `DIRECTORY` or a postgres:// URL")
	Main(func(ctx context.Context, brokers string, out io.Writer) error {
		switch {
		case *topic == "":
			return ShowRestart(ctx, brokers, out, loop)
		case brokers == "":
			return errors.New("-topic needs -brokers")
		}
		c := Consumer{Brokers: strings.Split(brokers, ","), Topic: *topic, Group: *group, Handle: printer(out)}
		return c.run(ctx, *store, loop)
	})
}

// ShowRestart runs a loop over six orders, stops it, and runs it again over four more.
func ShowRestart(ctx context.Context, brokers string, out io.Writer, loop func(context.Context, Consumer) error) (err error) {
	topic, err := NewTopic(ctx, brokers, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, topic.Close()) }()
	dir, err := os.MkdirTemp("", "offsets")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	for _, orders := range []int{6, 4} {
		if err := topic.produce(ctx, orders); err != nil {
			return err
		}
		fmt.Fprintf(out, "%d orders come in, and a consumer starts:\n", orders)
		running, stop := context.WithCancel(ctx)
		var handled atomic.Int64
		c := Consumer{Brokers: topic.Brokers, Topic: topic.Name, Group: topic.Name}
		c.Handle = func(partition int32, offset int64, value []byte) error {
			if handled.Add(1) == int64(orders) {
				stop() // as Ctrl-C would
			}
			return printer(out)(partition, offset, value)
		}
		err := c.run(running, dir, loop)
		stop()
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func printer(out io.Writer) func(int32, int64, []byte) error {
	return func(partition int32, offset int64, value []byte) error {
		_, err := fmt.Fprintf(out, "partition %d offset %d: %s\n", partition, offset, value)
		return err
	}
}

// run opens the store for one life of the loop.
func (c Consumer) run(ctx context.Context, location string, loop func(context.Context, Consumer) error) (err error) {
	if c.SingleMember = !strings.HasPrefix(location, "postgres"); c.SingleMember {
		c.Store, err = offsetstore.NewFileStore(location, offsetstore.Exclusive())
	} else {
		var db *sql.DB
		if db, err = sql.Open("pgx", location); err != nil {
			return err
		}
		defer db.Close()
		c.Store, err = sqlstore.Open(ctx, db, c.Group)
	}
	if err != nil {
		return err
	}
	return errors.Join(loop(ctx, c), c.Store.Close())
}

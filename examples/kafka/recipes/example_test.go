package recipes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

// One customer's endpoint is down until all the others have their events.
func Example_webhooks() {
	ctx, k := context.Background(), newKafka()
	defer k.Close()
	for i := range 30 {
		k.produce(&kgo.Record{Key: fmt.Append(nil, "customer", i%3), Value: fmt.Append(nil, i)})
	}
	var delivered atomic.Int64
	var seen sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/customer0" && delivered.Load() < 20 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if _, repeated := seen.LoadOrStore(r.Header.Get("Idempotency-Key"), true); !repeated {
			delivered.Add(1)
		}
	}))
	defer server.Close()

	store, cfg := offsetstore.NewMemoryStore(), k.config("orders")
	cfg.Workers = 64
	cfg.Retry = func(try int, _ error) (time.Duration, bool) {
		return min(time.Duration(try*try)*100*time.Millisecond, time.Minute), true
	}
	err := franzstore.Consume(ctx, store, cfg, func(ctx context.Context, r *kgo.Record) error {
		id := fmt.Sprintf("%s-%d-%d", r.Topic, r.Partition, r.Offset)
		return post(ctx, server.URL+"/"+string(r.Key), id, r.Value)
	})
	fmt.Println(delivered.Load(), "events delivered,", err)
	// Output: 30 events delivered, <nil>
}

func post(ctx context.Context, url, id string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Idempotency-Key", id)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return errors.New(response.Status)
	}
	return nil
}

// The handler has a bug, which is then mended.
func Example_replayingDeadLetters() {
	ctx, k := context.Background(), newKafka()
	defer k.Close()
	k.produce(kgo.StringRecord("tea"), kgo.StringRecord("crème"), kgo.StringRecord("jam"))
	mended := false
	handle := func(_ context.Context, r *kgo.Record) error {
		if !mended && bytes.ContainsRune(r.Value, 'è') {
			return errors.New("not ASCII")
		}
		fmt.Printf("handled %s\n", r.Value)
		return nil
	}
	store, cfg := offsetstore.NewMemoryStore(), k.config("orders")
	cfg.OnFailure = franzstore.DeadLetter(k.client, "orders-dead")
	check(franzstore.Consume(ctx, store, cfg, handle))

	mended = true
	replay := franzstore.Config{Topics: []string{"orders-dead"}, Client: cfg.Client, StopAtEnd: true}
	err := franzstore.Consume(ctx, store, replay, handle)
	check(err)
	// Output:
	// handled tea
	// handled jam
	// handled crème
}

// The copy has the records and their times, at other offsets.
func Example_failingOver() {
	ctx, primary, standby := context.Background(), newKafka(), newKafka()
	defer primary.Close()
	defer standby.Close()
	minute := func(n int) time.Time { return time.Now().Truncate(time.Hour).Add(time.Duration(n-60) * time.Minute) }
	times := []time.Time{minute(1), minute(2), minute(3), minute(4), minute(5)}
	for i, at := range times {
		if i < 4 {
			primary.produce(&kgo.Record{Value: fmt.Append(nil, "order-", i+1), Timestamp: at})
		}
		if i > 0 {
			standby.produce(&kgo.Record{Value: fmt.Append(nil, "order-", i+1), Timestamp: at})
		}
	}
	store := offsetstore.NewMemoryStore()
	show := func(_ context.Context, r *kgo.Record) error { fmt.Printf("%s ", r.Value); return nil }
	check(franzstore.Consume(ctx, store, primary.config("orders"), show))

	err := franzstore.Consume(ctx, store, standby.config("orders"), show)
	fmt.Println("refused:", errors.Is(err, checkpoint.ErrTopicRecreated))
	check(failOver(ctx, store, kadm.NewClient(standby.client), times[3]))
	check(franzstore.Consume(ctx, store, standby.config("orders"), show))
	// Output:
	// order-1 order-2 order-3 order-4 refused: true
	// order-4 order-5
}

// failOver takes a time before which all records are known to be handled.
func failOver(ctx context.Context, store offsetstore.Store, standby *kadm.Client, since time.Time) error {
	starts, err := standby.ListOffsetsAfterMilli(ctx, since.UnixMilli(), "orders")
	if err = errors.Join(err, starts.Error()); err != nil {
		return err
	}
	for _, start := range starts["orders"] {
		err = errors.Join(err, store.Save(start.Topic, start.Partition, start.Offset))
	}
	return err
}

// The second member goes on where Kafka has the first one's offset.
func Example_groupOffsets() {
	ctx, k := context.Background(), newKafka()
	defer k.Close()
	handle := func(_ context.Context, r *kgo.Record) error { fmt.Printf("%s\n", r.Value); return nil }
	for _, order := range []string{"tea", "jam"} {
		k.produce(kgo.StringRecord(order))
		cfg := k.config("orders")
		cfg.Group = "billing"
		err := franzstore.Consume(ctx, franzstore.GroupOffsets(), cfg, handle)
		check(err)
	}
	// Output:
	// tea
	// jam
}

func Example_control() {
	ctx, k := context.Background(), newKafka()
	defer k.Close()
	k.produce(kgo.StringRecord("tea"), kgo.StringRecord("milk"), kgo.StringRecord("jam"))
	store, cfg := offsetstore.NewMemoryStore(), k.config("orders")
	assigned, ended := make(chan struct{}, 2), make(chan error)
	cfg.Checkpoint.OnAssigned = func(context.Context, offsetstore.Position) error { assigned <- struct{}{}; return nil }

	var control franzstore.Control
	cfg.Control = &control
	control.Pause("orders")
	go func() {
		ended <- franzstore.Consume(ctx, store, cfg, func(_ context.Context, r *kgo.Record) error { fmt.Printf("%s\n", r.Value); return nil })
	}()
	<-assigned
	err := control.Seek(ctx, "orders", 0, 2)
	control.Resume("orders")
	check(errors.Join(err, <-ended))
	// Output: jam
}

// kafka is a broker with the topics orders and orders-dead.
type kafka struct {
	cluster *kfake.Cluster
	client  *kgo.Client
}

func newKafka() kafka {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders", "orders-dead"))
	check(err)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("orders"))
	check(err)
	return kafka{cluster, client}
}

func (k kafka) Close() {
	k.client.Close()
	k.cluster.Close()
}

func (k kafka) produce(records ...*kgo.Record) {
	check(k.client.ProduceSync(context.Background(), records...).FirstErr())
}

// config reads a topic to its end.
func (k kafka) config(topic string) franzstore.Config {
	return franzstore.Config{Topics: []string{topic}, Client: []kgo.Opt{kgo.SeedBrokers(k.cluster.ListenAddrs()...)}, StopAtEnd: true}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Service is a consumer as it would be deployed: a sink that writes in batches, a
// dead-letter topic for a poison record, /healthz, /readyz, /metrics and a clean stop.
//
//	go run ./examples/kafka/service [-brokers HOST:PORT,...]
//
// It runs until Ctrl-C or SIGTERM, and prints the loopback address that it serves.
// It needs nothing installed: without -brokers it starts a broker in its own
// process. On a real cluster it creates two topics of its own and deletes them again.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/promstats"
)

func main() { demo.Main(run) }

// errPoison is how the sink says that it is up, and will never take one of the records.
var errPoison = errors.New("the sink refuses a record")

// serve returns nil once ctx is cancelled and what the sink has taken is committed.
func (s service) serve(ctx context.Context) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(s.brokers...))
	if err != nil {
		return err
	}
	defer producer.Close()

	var monitor checkpoint.Monitor
	server := &http.Server{Handler: endpoints(&monitor), ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(s.listener) }() // if it fails, so does the health check
	defer server.Close()

	cfg := franzstore.Config{
		Topics:       []string{s.topic},
		Client:       []kgo.Opt{kgo.SeedBrokers(s.brokers...)},
		Checkpoint:   checkpoint.Config{Monitor: &monitor},
		BatchSize:    5000,
		BatchWait:    2 * time.Second,
		DrainTimeout: 20 * time.Second,
	}
	// An outage is waited out, however long. So only a poison record is a dead letter.
	cfg.Retry = func(try int, err error) (time.Duration, bool) {
		return min(time.Duration(try)*100*time.Millisecond, 10*time.Second), !errors.Is(err, errPoison)
	}
	cfg.OnFailure = franzstore.DeadLetter(producer, s.deadLetters)
	return franzstore.ConsumeBatch(ctx, s.store, cfg, s.insert)
}

func endpoints(monitor *checkpoint.Monitor) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(promstats.NewCollector(monitor))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", probe(func() error { return monitor.Healthy(30 * time.Second) }))
	mux.Handle("GET /readyz", probe(monitor.Ready))
	return mux
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

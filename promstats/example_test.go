package promstats_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/promstats"
)

func Example() {
	var monitor checkpoint.Monitor
	registry := prometheus.NewRegistry()
	registry.MustRegister(promstats.NewCollector(&monitor))
	metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	// Consume takes the same Config, in its field Checkpoint.
	c, err := checkpoint.New(offsetstore.NewMemoryStore(), checkpoint.Config{Monitor: &monitor})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	defer c.Close(ctx)
	p, err := c.Assign(ctx, "orders", 0, func(context.Context) (checkpoint.Bounds, error) {
		return checkpoint.Bounds{End: 100}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := p.Process(ctx, 42, func() error { return nil }); err != nil {
		log.Fatal(err)
	}

	page := httptest.NewRecorder()
	metrics.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.Contains(line, "orders") {
			fmt.Print(line)
		}
	}
	// Output:
	// offsetstore_age_seconds{partition="0",topic="orders"} 0
	// offsetstore_finished_ahead_records{partition="0",topic="orders"} 0
	// offsetstore_lag_records{partition="0",topic="orders"} 58
	// offsetstore_paused{partition="0",topic="orders"} 0
	// offsetstore_stalled_seconds{partition="0",topic="orders"} 0
	// offsetstore_stored_offset{partition="0",topic="orders"} 42
}

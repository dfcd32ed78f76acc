package loop

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// workers is the right to run a handler, so many times at once. Those who ask for
// a worker get one in the order of asking.
type workers struct {
	all  []worker
	idle chan *worker
}

// worker shows what it is busy with. It takes no time, which would cost as much as
// a quick handler.
type worker struct {
	run    atomic.Pointer[run] // nil while idle
	offset atomic.Int64
}

func newWorkers(n int) *workers {
	w := &workers{all: make([]worker, n), idle: make(chan *worker, n)}
	for i := range w.all {
		w.idle <- &w.all[i]
	}
	return w
}

func (ws *workers) acquire(ctx context.Context) (*worker, error) {
	select {
	case w := <-ws.idle:
		if ctx.Err() == nil {
			return w, nil
		}
		ws.idle <- w
	case <-ctx.Done():
	}
	return nil, ctx.Err()
}

func (ws *workers) release(w *worker) {
	w.run.Store(nil)
	ws.idle <- w
}

func (ws *workers) anyIdle() bool { return len(ws.idle) > 0 }

func (w *worker) begin(r *run, offset int64) {
	w.offset.Store(offset)
	if w.run.Load() != r {
		w.run.Store(r)
	}
}

// slowHandler is how long a record may be with its handler before that is logged.
const slowHandler = 10 * time.Second

// watchHandlers names the records whose handlers do not return.
func (l *loop) watchHandlers() {
	type sample struct {
		run    *run
		offset int64
	}
	before, since := make([]sample, len(l.workers.all)), make([]time.Time, len(l.workers.all))
	for sleep(l.ctx, time.Second) {
		for i := range l.workers.all {
			w := &l.workers.all[i]
			now := sample{w.run.Load(), w.offset.Load()}
			if now != before[i] {
				before[i], since[i] = now, time.Now()
			}
			if busy := time.Since(since[i]); now.run != nil && busy >= slowHandler {
				l.log.warn("a handler has not returned, and holds back the position and the records behind it", now.run.Topic,
					fmt.Errorf("partition %d, offset %d: running for %v", now.run.Partition, now.offset, busy.Round(time.Second)))
			}
		}
	}
}

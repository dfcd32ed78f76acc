package supervisor

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
)

func (w *world) countDeadLetters() *atomic.Int64 {
	var dead atomic.Int64
	w.cfg.OnFailure = func(context.Context, *kgo.Record, error) error { dead.Add(1); return nil }
	return &dead
}

func TestAnOutageOfTheSinkDoesNotDrainTheTopic(t *testing.T) {
	for _, retry := range []func(int, error) (time.Duration, bool){nil, times(3, time.Millisecond)} {
		eachMode(t, 2, func(w *world, start func(handler)) {
			var monitor checkpoint.Monitor
			var isUp atomic.Bool
			w.src.fill(0, 500, 500, 0)
			w.src.fill(1, 500, 500, 0)
			w.cfg.Retry, w.cfg.Checkpoint.Monitor = retry, &monitor
			dead := w.countDeadLetters()
			start(func(context.Context, *kgo.Record) error {
				if isUp.Load() {
					return nil
				}
				return errHandler
			})
			pass(2 * time.Minute)
			during := dead.Load()
			assert.InDelta(w, freeFailures+7+12, during, 3)
			assert.ErrorContains(w, monitor.Healthy(time.Hour), "in a row")

			isUp.Store(true)
			pass(10*time.Second + 2*time.Second)
			assert.NoError(w, monitor.Healthy(time.Second))
			assert.EqualValues(w, 1000, w.stored(0)+w.stored(1))
			if retry != nil || !w.cfg.Checkpoint.AtMostOnce {
				assert.Equal(w, during, dead.Load(), "those that waited have another try")
			}
			w.stop()
		})
	}
}

func TestKnownPoisonAndScatteredFailuresDoNotWait(t *testing.T) {
	for _, isKnown := range []bool{true, false} {
		eachMode(t, 1, func(w *world, start func(handler)) {
			w.src.fill(0, 1000, 1, 0)
			if isKnown {
				w.cfg.Retry = times(0, 0)
			}
			dead := w.countDeadLetters()
			start(func(_ context.Context, r *kgo.Record) error {
				if !isKnown && r.Offset%freeFailures == 0 {
					return nil
				}
				return errHandler
			})
			assert.GreaterOrEqual(w, dead.Load(), int64(980))
			w.stop()
		})
	}
}

func TestARecordThatFailsDuringAStopComesAgain(t *testing.T) {
	eachMode(t, 1, func(w *world, start func(handler)) {
		w.src.fill(0, 10, 1, 0)
		w.cfg.BatchSize, w.cfg.DrainTimeout = 1, time.Minute
		dead := w.countDeadLetters()
		stopped := make(chan struct{})
		start(at(4, func(context.Context, *kgo.Record) error {
			<-stopped // as a sink does that is closed with the program
			return errHandler
		}, quick))
		w.cancel()
		close(stopped)
		require.NoError(w, <-w.done)
		assert.Zero(w, dead.Load())
		assert.EqualValues(w, 4, w.stored(0))
	})
}

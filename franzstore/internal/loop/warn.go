package loop

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// warner logs a lasting problem twice a minute, however many partitions and
// retries meet it.
type warner struct {
	logger *slog.Logger

	mu   sync.Mutex
	last map[[2]string]time.Time
}

func newWarner(logger *slog.Logger) *warner {
	return &warner{logger: logger, last: map[[2]string]time.Time{}}
}

// warn leaves out a topic that is "" and an error that is nil.
func (w *warner) warn(message, topic string, err error) {
	w.mu.Lock()
	key := [2]string{message, topic}
	recent := time.Since(w.last[key]) < 30*time.Second
	if !recent {
		w.last[key] = time.Now()
	}
	w.mu.Unlock()
	if recent {
		return
	}
	var attrs []slog.Attr
	if topic != "" {
		attrs = append(attrs, slog.String("topic", topic))
	}
	if err != nil {
		attrs = append(attrs, slog.Any("error", err))
	}
	w.logger.LogAttrs(context.Background(), slog.LevelWarn, "offsetstore: "+message, attrs...)
}

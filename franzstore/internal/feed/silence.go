package feed

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// A reader may get nothing although its log goes on. Either the rest is a gap that
// compaction has left, which the client passes without a word. Or its fetches fail, which
// the client retries without a word. Or it is only waiting its turn. A probe tells which.

// silence is a time in which a reader is short of its log's end, and its queue is empty.
type silence struct {
	since    time.Time // zero if there is none
	probedAt time.Time
	probing  bool
	settled  bool  // a probe has found a record
	cause    error // of the last probe
}

// A probe costs the broker a whole batch, and so quota. So it waits for longer while
// there are other reasons for a silence.
const (
	probeWhenQuiet     = time.Second
	probeWhenBusy      = 10 * time.Second
	probeWhenThrottled = time.Minute
)

// SetBounds tells the reader of records that no fetch has shown it.
func (r *Reader) SetBounds(log checkpoint.Bounds) {
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	if log.End != math.MaxInt64 && !source.IsOtherTopic(log.TopicID, r.next.TopicID) {
		r.end, r.readable = max(r.end, log.End), max(r.readable, log.End-log.Unstable)
	}
	r.watchSilence()
}

// watchSilence needs feed.mu.
func (r *Reader) watchSilence() {
	switch {
	case len(r.queue) > 0 || !r.wantsFetches() || r.next.Offset >= r.end:
		r.silence = silence{}
	case r.silence.since.IsZero():
		r.silence.since = time.Now()
	}
}

var errNoFetch = errors.New("the log has records, and no fetch brings them")

// Starved returns since when the reader has got no records that it should have, and why.
// Waiting for room, for other partitions or for a quota does not count.
func (r *Reader) Starved() (since time.Time, cause error) {
	f := r.feed
	f.mu.Lock()
	defer f.mu.Unlock()
	r.watchSilence()
	switch s := r.silence; {
	case s.since.IsZero():
	case errors.Is(s.cause, source.ErrUnstable) && r.limit == math.MaxInt64: // which checkpoint reports
	case s.cause != nil:
		return s.since, s.cause
	case r.isBehind() && f.probeDelay() == probeWhenQuiet:
		return slices.MaxFunc([]time.Time{s.since, f.lastBacklog}, time.Time.Compare), errNoFetch
	}
	return time.Time{}, nil
}

// probeDelay needs f.mu.
func (f *Feed) probeDelay() time.Duration {
	switch {
	case f.src.IsThrottled():
		return probeWhenThrottled
	case time.Since(f.lastBacklog) < probeWhenQuiet:
		return probeWhenBusy
	}
	return probeWhenQuiet
}

func (f *Feed) probeSilentReaders(ctx context.Context, probes *sync.WaitGroup) {
	for wait.Sleep(ctx, probeWhenQuiet/2) {
		f.mu.Lock()
		delay := f.probeDelay()
		for r := range f.readers {
			r.watchSilence()
			s := &r.silence
			// After a failure the pause grows with the silence.
			pause := min(time.Since(s.since)/2, probeWhenBusy)
			if !s.since.IsZero() && !s.probing && !s.settled && time.Since(s.since) >= delay && time.Since(s.probedAt) >= pause {
				s.probing, s.probedAt = true, time.Now()
				at := r.next
				probes.Go(func() { r.probe(ctx, at) })
			}
		}
		f.mu.Unlock()
	}
}

func (r *Reader) probe(ctx context.Context, at offsetstore.Position) {
	ctx, cancel := context.WithTimeout(ctx, source.RequestTimeout)
	defer cancel()
	next, err := r.feed.src.Gap(ctx, r.key, at.TopicID, at.Offset)
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	switch {
	case !r.silence.probing || r.next.Offset != at.Offset || !r.wantsFetches():
	case err != nil || next <= at.Offset:
		r.silence.probing, r.silence.settled, r.silence.cause = false, err == nil, err
	default:
		r.append(chunk{next: next, arrived: time.Now()})
		wait.Signal(r.arrived)
	}
}

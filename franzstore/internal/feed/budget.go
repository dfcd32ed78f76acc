package feed

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// All that the engine keeps alive counts against one of three rooms, which make up its budget.
//
// The client decodes a response into a few large buffers, so one record can keep its whole
// poll alive. A poll therefore counts in full until its last record has left the queues, and
// a record that has to wait for longer is copied.
const (
	// fetchRoom is for polls. Polling stops when it is full, which costs nothing.
	fetchRoom = 16 << 20
	// asideRoom is for the queues of paused partitions, so that the others are fetched.
	asideRoom = 32 << 20
	// holdRoom is for records that wait for their key, a retry or a batch. Once it is full,
	// each partition may still hold its part of holdReserve, or one record.
	holdRoom, holdReserve = 64 << 20, 8 << 20
)

// lease is the memory of one poll.
type lease struct{ size, chunks int }

// count and release need f.mu.
func (f *Feed) count(c chunk) {
	if c.poll == nil {
		f.aside += c.size
	} else if c.poll.chunks++; c.poll.chunks == 1 {
		f.fetched += c.poll.size
	}
}

func (f *Feed) release(c chunk) {
	if c.poll == nil {
		f.aside -= c.size
	} else if c.poll.chunks--; c.poll.chunks == 0 {
		f.fetched -= c.poll.size
		wait.Signal(f.roomFreed)
	}
}

const (
	lookEvery = 200 * time.Millisecond // at a fetchRoom that is full
	// fairAfter is how long busy workers may keep a partition from being fetched.
	fairAfter = time.Second
	// shareAfter is how long until that is worth fetching records a second time.
	shareAfter = 5 * time.Second
)

// waitForRoom reports whether to poll, and false once ctx has ended.
func (f *Feed) waitForRoom(ctx context.Context) bool {
	if ctx.Err() != nil || !f.isFull() {
		return ctx.Err() == nil
	}
	for since, tick := time.Now(), time.Tick(lookEvery); ctx.Err() == nil && f.isFull(); {
		select {
		case <-f.roomFreed:
		case <-ctx.Done():
		case <-tick:
			if idle := f.hasIdleWorker(); idle || time.Since(since) >= fairAfter {
				f.setAside(idle, time.Since(since) >= shareAfter)
			}
		}
	}
	return ctx.Err() == nil
}

func (f *Feed) isFull() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fetched >= fetchRoom {
		f.lastBacklog = time.Now()
	}
	return f.fetched >= fetchRoom
}

// setAside frees fetchRoom, if a partition is waiting for that. It pauses those that have a
// queue, as far as their queues fit in asideRoom. Where they do not, it shortens those that stand
// still beside an idle worker or, if mustShare, all. What it drops is fetched again.
func (f *Feed) setAside(workerIsIdle, mustShare bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var queued, sharers int
	var anyWaits bool
	for r := range f.readers {
		queued += r.queued
		anyWaits = anyWaits || len(r.queue) == 0 && r.wantsFetches()
		if r.isStuck = len(r.queue) > 0 && (mustShare || workerIsIdle && !r.wasRead); r.isStuck || mustShare && r.isBehind() {
			sharers++
		}
		r.wasRead = false
	}
	if !anyWaits {
		return
	}
	for r := range f.readers {
		if r.isStuck && queued > asideRoom {
			r.shorten(asideRoom / 2 / sharers)
		}
	}
	for r := range f.readers {
		if leased := r.leased(); leased > 0 && (r.isStuck || f.aside+leased <= asideRoom) {
			r.pause()
		}
	}
}

// HasRoomToHold reports whether Readers may Hold more than their part of the reserve.
func (r *Reader) HasRoomToHold() bool { return r.feed.held.Load() < holdRoom }

// HasAmpleRoom reports whether it is worth waking the partitions that had none.
func (r *Reader) HasAmpleRoom() bool { return r.feed.held.Load() < holdRoom-holdRoom/16 }

// Hold counts records that have left the queue and wait. A negative size releases them.
func (r *Reader) Hold(size int) {
	r.held.Add(int64(size))
	r.feed.held.Add(int64(size))
}

// Allowance returns how many more bytes the reader may Hold. It is above 0 if it holds none.
func (r *Reader) Allowance() int {
	f := r.feed
	return int(max(holdRoom-f.held.Load(), 1+holdReserve/max(1, f.readerCount.Load())-r.held.Load()))
}

// Spare returns how many more bytes may be held of records that are read a second time. It leaves
// room for the other keys where it can.
func (r *Reader) Spare() int {
	held := r.feed.held.Load()
	return int(max(holdRoom-StuckRoom-held, min(StuckRoom, holdRoom+StuckRoom-held)))
}

// StuckRoom is the part of holdRoom that the records behind keys which are down may keep. Those
// that are read a second time may exceed holdRoom by as much.
const StuckRoom = holdRoom / 4

// SizeOf estimates the memory of a record.
func SizeOf(r *kgo.Record) int {
	const perHeader = 40
	size := source.RecordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += perHeader + 2*len(h.Key) + len(h.Value)
	}
	return size
}

// Copy returns a record that keeps nothing of its poll alive.
func Copy(r *kgo.Record) *kgo.Record {
	c := *r
	c.Key, c.Value, c.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range c.Headers {
		c.Headers[i] = kgo.RecordHeader{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)}
	}
	return &c
}

// Package delivery takes records from the feed to the handler, and moves their positions.
// It knows nothing of brokers, the group or the store.
//
// A fixed set of workers takes jobs. A job is one record (records.go) or one batch
// (batches.go), with its tries (attempt.go). A job that waits, for its key (lane.go) or for a
// retry, is only an entry in a list. Behind a key that is down it may give up its record,
// and get it from the log again (reread.go). One mutex guards all of that, and no handler runs
// under it. A Stream is one partition's part, and rule.go says how it ends.
package delivery

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/alarm"
)

// Config is what delivery needs of franzstore's.
type Config struct {
	Workers       int
	BatchSize     int
	BatchWait     time.Duration
	Retry         func(try int, err error) (wait time.Duration, again bool)
	OnFailure     func(ctx context.Context, r *kgo.Record, err error) error
	DrainTimeout  time.Duration
	Key           func(*kgo.Record) []byte
	BatchBytes    int
	StableBatches bool
	MixedBatches  bool
}

// chunkSize is the default size of a batch, the most records in one turn at a worker,
// and how many at-most-once saves ahead.
const chunkSize = 256

// Handler is the user's code. Exactly one of the functions is set.
type Handler struct {
	Record func(context.Context, *kgo.Record) error
	Batch  BatchFunc
	Tx     TxFunc
}

// Consumer is what a Dispatcher serves.
type Consumer struct {
	Caller context.Context // its end is a stop
	Life   context.Context // ends with Caller, or at a failure
	Fail   func(error)     // ends Life; it must not wait
	Log    *alarm.Log

	Positions   *checkpoint.Checkpointer // for the writes that span partitions
	AtMostOnce  bool                     // as Positions has it
	MaxInFlight int                      // likewise, and above 0
}

// Dispatcher delivers the records of one consumer.
type Dispatcher struct {
	cfg       Config
	handler   Handler
	consumer  Consumer
	mode      mode
	unwatch   []func() bool
	workers   sync.WaitGroup
	brake     brake
	counts    counters
	busy      atomic.Int64 // workers that are not asleep
	borrowing atomic.Int64 // running jobs whose records keep a poll alive

	mu        sync.Mutex
	wake      sync.Cond
	started   int // workers
	asleep    int
	waking    bool // a worker is on its way, and will wake the next if there is more to do
	closed    bool
	ended     End // of all streams, or 0
	streams   map[*Stream]bool
	ready     queue[Stream] // those that may have something for a worker
	runnable  queue[job]    // those whose key is free or whose retry is due
	cramped   []*Stream     // those that wait for room to hold records
	postponed []*Stream     // and those that wait for room to read records again
	parked    []*job        // those that are paused, and have no lane to wait in
	turns     uint64        // numbers the entries of both queues
	failure   *failure

	lanes     map[uint64]*lane // the keys that have a record under way
	seed      maphash.Seed
	spareJobs []*job
	shedAt    time.Time // when shed last ran
	shedTimer *time.Timer
	spanning  *gatherer // the open batch, where batches span partitions
	spare     []item    // empty, for the next batch
	gathered  int       // records in open batches
	retrying  int       // jobs
}

// New returns a Dispatcher, which must be closed.
func New(cfg Config, h Handler, c Consumer) *Dispatcher {
	cfg.Workers = max(1, cfg.Workers)
	cfg.BatchSize = cmp.Or(cfg.BatchSize, min(chunkSize, c.MaxInFlight))
	d := &Dispatcher{
		cfg: cfg, handler: h, consumer: c, brake: brake{log: c.Log}, seed: maphash.MakeSeed(),
		streams: map[*Stream]bool{}, lanes: map[uint64]*lane{},
	}
	switch d.wake.L = &d.mu; {
	case h.Tx != nil:
		d.mode = exactlyOnce
	case c.AtMostOnce:
		d.mode = atMostOnce
	}
	if h.Batch != nil && !cfg.StableBatches || cfg.MixedBatches {
		d.spanning = newGatherer()
	}
	for _, ctx := range []context.Context{c.Caller, c.Life} {
		d.unwatch = append(d.unwatch, context.AfterFunc(ctx, func() { d.locked(d.noticeEnd) }))
	}
	return d
}

// Close ends the workers, once every Stream has returned from Run.
func (d *Dispatcher) Close() {
	for _, unwatch := range d.unwatch {
		unwatch()
	}
	d.locked(func() {
		if d.closed = true; d.shedTimer != nil {
			d.shedTimer.Stop()
		}
	})
	d.wake.Broadcast()
	d.workers.Wait()
}

// HasIdleWorker never waits.
func (d *Dispatcher) HasIdleWorker() bool { return d.busy.Load() < int64(d.cfg.Workers) }

func (d *Dispatcher) locked(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

// work is a worker's life.
func (d *Dispatcher) work() {
	var j *job
	defer func() {
		if j != nil { // the handler has ended this goroutine, so another takes its place
			j.conclude(crash{errors.New("the handler ended its goroutine")})
			d.locked(func() { d.settle(j); d.workers.Go(d.work) })
		}
	}()
	d.mu.Lock()
	for d.waking = false; !d.closed; {
		if j = d.nextJob(); j == nil {
			d.asleep++
			d.busy.Add(-1)
			d.wake.Wait()
			d.waking = false
			continue
		}
		d.wakeWorker()
		d.mu.Unlock()
		j.run()
		d.mu.Lock()
		d.settle(j)
		j = nil
	}
	d.mu.Unlock()
}

// The methods below need d.mu.

// wakeWorker is called when there may be a job that no worker knows of.
func (d *Dispatcher) wakeWorker() {
	switch {
	case d.waking || d.ready.len()+d.runnable.len() == 0:
		return
	case d.asleep > 0:
		d.asleep--
		d.wake.Signal()
	case d.started < d.cfg.Workers:
		d.started++
		d.workers.Go(d.work)
	default:
		return
	}
	d.waking = true
	d.busy.Add(1)
}

// nextJob starts one, or returns nil. Streams and waiting jobs are served in the order of asking.
func (d *Dispatcher) nextJob() *job {
	d.noticeEnd()
	for d.ready.len()+d.runnable.len() > 0 {
		if d.runnable.len() > 0 && (d.ready.len() == 0 || d.runnable.peek().queuedAt <= d.ready.peek().queuedAt) {
			j := d.runnable.pop()
			if s := j.one[0].stream; s != nil && s.inLine == j {
				s.enqueueSaved()
			}
			switch {
			case j.state != waiting:
			case !j.mayStart():
				d.finish(j, errPutOff)
			case j.isPaused():
				d.park(j)
			case j.isShed:
				j.items[0].stream.starve(j)
			default:
				return d.start(j)
			}
			continue
		}
		s := d.ready.pop()
		if s.isReady = false; s.ended != 0 || s.isPaused.Load() {
			continue
		}
		if j := s.nextJob(); j != nil {
			return d.start(j)
		}
	}
	if d.spanning != nil { // every stream has added what it has
		if j := d.spanning.sealIfDue(d); j != nil {
			return d.start(j)
		}
	}
	return nil
}

func (d *Dispatcher) start(j *job) *job {
	if d.spanning != nil {
		d.spanning.lookAgain() // this may be the worker that was woken to seal it
	}
	if j.state = running; !j.begun {
		s := j.items[0].stream
		j.begun, s.newest = true, max(s.newest, j.items[0].offset)
		if j.isBatch || j.turn != nil {
			j.since = time.Now()
		}
	}
	return j
}

func (d *Dispatcher) enqueue(j *job) {
	d.turns++
	j.queuedAt = d.turns
	d.runnable.push(j)
}

// settle takes a job back from its worker.
func (d *Dispatcher) settle(j *job) {
	d.noticeEnd()
	if j.failure = j.lastError; j.result != errRetry { //nolint:errorlint // it is never wrapped
		if d.finish(j, j.result); j.held == 0 && !j.isBatch { // it has never waited, so no list has it
			d.spareJobs = append(d.spareJobs, j)
		}
		return
	}
	if j.state = waiting; !j.mayStart() {
		d.finish(j, errPutOff)
		return
	}
	if j.hold(); j.isStarved && !j.items[0].stream.reader.HasRoomToHold() {
		j.shed() // it has come back whether there was room or not
	}
	j.isStarved = false
	j.since = cmp.Or(j.since, time.Now())
	d.retrying++
	j.timer = time.AfterFunc(j.retryIn, func() {
		d.locked(func() {
			if j.state == waiting {
				j.stopTimer()
				d.enqueue(j)
				d.wakeWorker()
			}
		})
	})
}

// finish ends a job for good.
func (d *Dispatcher) finish(j *job, result error) {
	j.stopTimer()
	if j.state = finished; j.failed {
		d.fail(j, result)
	}
	j.release()
	if j.isBatch {
		d.finishBatch(j, result)
	} else {
		d.finishRecord(j, result)
	}
}

// noticeEnd is also called before each job, so that none starts after a stop or a failure.
func (d *Dispatcher) noticeEnd() {
	end := d.ended
	if d.consumer.Life.Err() != nil {
		end = Aborted
	}
	if d.consumer.Caller.Err() != nil { // a handler may hear of that before Life does
		end = Stopped
	}
	if end != d.ended {
		d.ended = end
		for s := range d.streams {
			s.end(end, nil)
		}
		d.wakeWorker()
	}
}

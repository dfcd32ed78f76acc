package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Partition is one assignment of a partition. Once it has ended it stays ended,
// and so do its tickets, also if the partition is assigned again.
//
// Its methods are safe for concurrent use. Track, Process and Advance state the
// order of delivery, so one goroutine should call them.
type Partition struct {
	c      *Checkpointer
	key    core.Key
	ctx    context.Context
	cancel context.CancelCauseFunc
	locks  core.Hold // in a store that cannot fence; released after the last write

	attempts *attempts // of the Subscriber that claimed it, or nil

	hookTurn chan struct{} // a lock; see hooks.go

	inherits atomic.Bool // ahead may have ranges

	mu       sync.Mutex
	window   window
	ahead    ahead
	notes    []note        // metadata that waits for a step in the window
	epochs   epochs        // of the records from the position on
	frontier int64         // the position after all that is tracked
	redo     int64         // the end of a batch whose handler failed; nothing may jump it
	seeks    uint64        // tells a waiting call that a Seek overtook it
	room     chan struct{} // closed when the window shrinks, if anyone waits for that
	phase    phase
	ended    error // why acks no longer count, from the phase ending on
	failed   bool  // it has ended by itself, and not at its owner's call

	hasReservedRoom bool // Room has promised the next step a place, which an ack or a gap could take away

	token        int64
	acked        value // what the store should hold; current brings its progress up to date
	saved        value // what it held after the last good write
	savedEpoch   offsetstore.Epoch
	known        bool  // the store still holds saved, as no write has failed since
	highest      int64 // the highest offset that the writes so far may have left in the store
	sending      int64 // the offset of the write in flight, or 0
	version      uint64
	chosen       uint64        // the version that a start or a seek has set, and no ack
	savedVersion uint64        // the version of acked that is known to be durable
	writing      chan struct{} // closed when the write in flight returns
	overdue      bool          // that write has hung
	listed       bool          // in c.dirty
	transacted   bool          // Transact may have written it
	inDoubtTo    int64         // where a failed Transact may have left the store; only a seek may write below it

	log  logView
	held held // for the history

	// These are for Stats and the Monitor.
	handled     int64 // acks that c.stats does not have yet
	oldestSince int64 // c.clock when the oldest step became that
	transacting bool
	fullSince   time.Time // when a step first found no room, since the last ack
	unsaved     outage    // of the writes
	catchUp     catchUp

	dirtyAt int // the index in c.dirty, under c.mu
}

// value is a position without its key.
type value struct {
	offset   int64
	topicID  string
	metadata string
	progress string
}

func valueOf(p offsetstore.Position) value {
	return value{p.Offset, p.TopicID, p.Metadata, core.ProgressAt(p.Offset, p.Progress).Data}
}

// position is what the store is given for v. It needs p.mu.
func (p *Partition) position(v value) offsetstore.Position {
	return offsetstore.Position{
		Topic: p.key.Topic, Partition: p.key.Partition, Offset: v.offset, TopicID: v.topicID, Metadata: v.metadata,
		Token: p.token, Epoch: p.epochs.before(v.offset), Progress: core.ProgressAt(v.offset, offsetstore.Progress{Offset: v.offset, Data: v.progress}),
	}
}

type note struct {
	seq      uint64
	metadata string
}

// Next returns where to resume. Every tracked record before it is acked or,
// under AtMostOnce, has been handed out.
func (p *Partition) Next() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.acked.offset
}

// Stored returns the position that the store is last known to hold.
func (p *Partition) Stored() offsetstore.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stored()
}

// Epoch returns the leader epoch that goes with [Partition.Next], for a client that
// can watch for a cut of the log itself.
func (p *Partition) Epoch() offsetstore.Epoch {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.epochs.before(p.acked.offset)
}

// Metadata returns the metadata that goes with [Partition.Next].
func (p *Partition) Metadata() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.acked.metadata
}

// SetMetadata attaches metadata to the position after all that is tracked so
// far. It is stored with that position and with later ones, until replaced, and
// never with an earlier one, short of a Seek or a reset. Call it between Track
// and Ack, or in the handler of Process.
func (p *Partition) SetMetadata(metadata string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := cmp.Or(p.ended, valid.Value(0, "", metadata)); err != nil {
		return p.fail("set metadata of", err)
	}
	p.setMetadata(metadata)
	return nil
}

// setMetadata needs p.mu.
func (p *Partition) setMetadata(metadata string) {
	last := p.window.tail - 1
	switch n := len(p.notes); {
	case p.window.len() == 0 || p.c.cfg.AtMostOnce:
		p.acked.metadata = metadata
		p.changed()
	case n > 0 && p.notes[n-1].seq == last:
		p.notes[n-1].metadata = metadata
	default:
		if p.notes = append(p.notes, note{last, metadata}); n > 2*p.window.len()+64 {
			p.thinNotes()
		}
	}
}

// thinNotes keeps, for each step, the last note before it. The position can rest at no other.
func (p *Partition) thinNotes() {
	var kept []note
	rest := p.notes
	for s := range p.window.all {
		if n := sort.Search(len(rest), func(i int) bool { return rest[i].seq >= s.seq }); n > 0 {
			kept, rest = append(kept, rest[n-1]), rest[n:]
		}
	}
	p.notes = append(kept, rest[max(0, len(rest)-2):]...) // takeBack may drop the last
}

// GiveBack moves the position back to next under AtMostOnce, for records that were
// saved ahead and will not be handled here. The next commit stores that. A next
// that is not behind changes nothing. If the partition has ended, and the records
// stay saved, the error matches [ErrRecordsLost].
func (p *Partition) GiveBack(next int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.c.cfg.AtMostOnce || next < 0 {
		return p.fail("give back", fmt.Errorf("%w: it needs AtMostOnce and an offset", offsetstore.ErrInvalid))
	}
	if next >= p.acked.offset {
		return nil
	}
	if p.ended != nil {
		return p.lossFrom(next)
	}
	p.dropTickets()
	p.acked.offset, p.frontier = next, next
	p.changed()
	return nil
}

// Commit returns once all that was acked before the call is durable. It fails if the
// partition has ended.
func (p *Partition) Commit(ctx context.Context) error {
	return cmp.Or(p.save(ctx, "commit"), p.Err())
}

// wouldHoldUp reports whether a write would be refused, or wait for a hook or for one that has hung.
func (p *Partition) wouldHoldUp() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.overdue || p.isInDoubt() || p.writing == nil && len(p.hookTurn) > 0
}

// save makes the current position durable, or says why it is not.
func (p *Partition) save(ctx context.Context, op string) error {
	p.mu.Lock()
	version := p.version
	p.mu.Unlock()
	if err := p.c.flush(ctx, p); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.savedVersion < version || errors.As(p.ended, new(changedLog)) { // which may have taken the position back
		return p.fail(op, p.ended)
	}
	return nil
}

func (p *Partition) fail(op string, err error) error {
	return core.Wrap[offsetstore.Error](op, p.key.Topic, p.key.Partition, "", err)
}

// The methods below need p.mu.

// lossFrom names the records from next on that the store may be past, if any.
func (p *Partition) lossFrom(next int64) error {
	end := max(p.highest, p.sending)
	if end <= next {
		return nil
	}
	return p.fail("give back", fmt.Errorf("%w: offsets %d to %d may be lost; save offset %d to read them", ErrRecordsLost, next, end-1, next))
}

func (p *Partition) stored() offsetstore.Position {
	stored := p.position(p.saved)
	if stored.Token, stored.Epoch = 0, p.savedEpoch; !p.c.keeps.yes.Load() {
		stored.Progress = offsetstore.Progress{}
	}
	return stored
}

// noteSaved takes a position that the store has just given or taken.
func (p *Partition) noteSaved(position offsetstore.Position, now time.Time) {
	p.saved, p.savedEpoch, p.known, p.highest = valueOf(position), position.Epoch, true, position.Offset
	position.Progress = offsetstore.Progress{} // the history has no room for it
	p.hold(position, now)
}

// dropTickets keeps what was acked out of order.
func (p *Partition) dropTickets() {
	p.ahead.Finished, p.ahead.EpochTo = p.ahead.Finished.Union(p.window.finished()), max(p.ahead.EpochTo, p.window.ackedTo)
	p.window.clear()
	p.notes = nil
	p.wake()
}

// changed notes that acked may now differ from the store.
func (p *Partition) changed() {
	p.version, p.ahead.isStale = p.version+1, true
	if !p.listed && p.phase < released {
		p.listed = true
		p.c.addDirty(p)
	}
}

func (p *Partition) unlist() {
	if p.listed {
		p.listed = false
		p.c.removeDirty(p)
	}
}

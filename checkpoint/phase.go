package checkpoint

import (
	"cmp"
	"context"
	"fmt"

	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/core"
)

// phase is where a Partition is in its life. It only ever rises.
//
//	starting ─▶ active ─▶ ending ─▶ released    by Revoke or Close
//	any ──────────────────────────▶ released    by Lose, or an Assign that fails
//	any ──────────────────────────▶ abandoned   by a fence, or a last commit that fails
type phase int

const (
	starting  phase = iota // Assign has yet to save the start
	active                 // acks count
	ending                 // acks no longer count, and what was acked may still be written
	released               // no write may start
	abandoned              // released with acks that could not be stored
)

// isHeld reports whether the partition has started and was not let go.
func (ph phase) isHeld() bool { return ph == active || ph == ending }

// Err returns nil while the partition is assigned, and then an error that wraps
// [ErrRevoked] and whatever else has ended it: [offsetstore.ErrFenced], a write that can
// never succeed, or what a watched log has shown.
func (p *Partition) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.fail("use", p.ended)
}

// Context ends when the partition does, with [Partition.Err] as its cause.
func (p *Partition) Context() context.Context { return p.ctx }

// Revoke is [Checkpointer.Revoke] for one partition.
func (p *Partition) Revoke(ctx context.Context) error { return p.c.Revoke(ctx, p) }

// Lose lets the partition go and starts no further write, for when another
// consumer may own it already. A write in flight cannot be called back; only
// an [offsetstore.Claimer] can stop that one.
//
// It then calls OnRevoked. An error of that fails every later Assign, Commit, Drain and Close.
func (p *Partition) Lose() {
	p.Halt()
	if err := p.c.dismissAll(context.Background(), []*Partition{p}); err != nil {
		p.c.mu.Lock()
		defer p.c.mu.Unlock()
		p.c.broken = cmp.Or(p.c.broken, err)
	}
}

// Halt is Lose for a partition whose handlers are still running. It leaves OnRevoked to the
// Revoke, Lose, Assign or Close that follows.
func (p *Partition) Halt() {
	p.mu.Lock()
	p.letGoAndUnlock("offsetstore: partition lost")
}

// letGo follows a last commit, and adds to its error why partitions had failed before, and
// the records that are lost.
func letGo(parts []*Partition, lastCommit error) error {
	errs := []error{lastCommit}
	for _, p := range parts {
		p.mu.Lock()
		if p.failed {
			errs = append(errs, p.fail("commit", p.ended))
		}
		wasEnding := p.phase == ending
		if wasEnding && lastCommit != nil && p.savedVersion < p.version {
			// Other calls that wait for this position must not take the release for a
			// success. The cause is not wrapped: it may hold another partition's ErrFenced.
			p.ended = fmt.Errorf("%w, and its last commit failed", p.ended)
			p.moveTo(abandoned, nil)
		} else if p.phase == abandoned && !p.failed {
			errs = append(errs, p.fail("commit", p.ended))
		}
		if p.phase == abandoned && p.c.cfg.AtMostOnce {
			errs = append(errs, p.lossFrom(p.acked.offset))
		}
		p.letGoAndUnlock("offsetstore: partition revoked")
	}
	return core.Join(errs)
}

// letGoAndUnlock logs without the lock, since a logger may be slow.
func (p *Partition) letGoAndUnlock(message string) {
	wasHeld, stored := p.phase.isHeld(), p.saved.offset
	p.moveTo(released, ErrRevoked)
	p.c.forgetFailure(p)
	p.mu.Unlock()
	if wasHeld {
		p.c.cfg.Logger.Debug(message, "topic", p.key.Topic, "partition", p.key.Partition, "offset", stored)
	}
}

// end stops acks from counting.
func (p *Partition) end(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase == starting {
		p.moveTo(released, reason) // it has nothing to commit
	}
	p.moveTo(ending, reason)
}

func (p *Partition) isReleased() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase >= released
}

// The methods below need p.mu.

// moveTo is the only way to end a partition. The first reason stays.
func (p *Partition) moveTo(next phase, reason error) {
	before := p.phase
	if next <= before {
		return
	}
	p.phase, p.ended = next, cmp.Or(p.ended, reason)
	p.cancel(p.fail("use", p.ended))
	p.dropTickets()
	if next < released || before >= released {
		return
	}
	if before.isHeld() {
		p.note(history.Stopped)
	}
	p.reportHandled()
	p.unlist()
	if p.writing == nil {
		p.c.forget(p)
	}
}

// failWith ends the partition for a cause that its owner has yet to hear of. Until it is
// let go or assigned again, no Commit, Drain or Close returns nil.
func (p *Partition) failWith(next phase, cause error) {
	if p.phase >= released && next < released {
		return
	}
	p.ended, p.failed = fmt.Errorf("%w: %w", ErrRevoked, cause), true
	if p.phase < released {
		p.c.noteFailure(p)
	}
	p.moveTo(next, nil)
}

package checkpoint

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/progress"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Room returns nil if the next Track will not wait, and otherwise a channel that is closed when
// that may have changed. nil holds whatever happens until then, so a loop may track under a
// lock that its acks need.
//
// There is room while fewer than MaxInFlight records are unfinished, and the progress is
// sure to fit. On a store that keeps no progress, the count starts at the oldest
// unfinished record, since all from there on would come again.
func (p *Partition) Room() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hasReservedRoom = p.hasRoom(); p.hasReservedRoom || p.ended != nil {
		return nil
	}
	p.noteFull()
	return p.nextChange()
}

// KeepsProgress reports whether the store is known to keep [offsetstore.Progress]. That shows
// once some has been read or written.
func (p *Partition) KeepsProgress() bool {
	return p.c.keeps.yes.Load() && p.c.keeps.limit() > 0 && !p.c.cfg.AtMostOnce
}

// The methods below need p.mu.

func (p *Partition) hasRoom() bool {
	if p.hasReservedRoom {
		return true
	}
	w, most := &p.window, p.c.cfg.MaxInFlight
	// A loop of one's own may track a long run before it acks any.
	if w.len() == 0 || w.span() < most && (p.fits() || !p.log.subscribed && w.ackedTo <= p.acked.offset || p.c.keeps.isNo()) {
		return true
	}
	return w.len() < most && p.KeepsProgress() && p.fits()
}

// fits reports whether the progress has room for one more step, in any order of acks.
func (p *Partition) fits() bool {
	a, room := &p.ahead, progress.Room(p.c.keeps.limit())
	if max(p.frontier, a.Finished.End())-p.acked.offset < 8*int64(room) || p.c.cfg.AtMostOnce {
		return true
	}
	// What lies ahead only gets cheaper, so it is counted again only when that matters.
	left := room - p.window.cost - 3*progress.MaxCost
	if a.costFrom < 0 || a.cost > left && a.costFrom != p.frontier {
		a.cost, a.costFrom = a.Finished.CostFrom(p.frontier), p.frontier
	}
	return a.cost <= left
}

// noteFull follows a hasRoom that was false.
func (p *Partition) noteFull() {
	if p.fullSince.IsZero() {
		p.fullSince = time.Now()
	}
	if c := p.c; p.window.len() < c.cfg.MaxInFlight && !c.cfg.AtMostOnce && c.keeps.isUnknown() && p.writing == nil && p.known {
		p.probe()
	}
}

// whyFull is for the Monitor.
func (p *Partition) whyFull() error {
	switch most := p.c.cfg.MaxInFlight; {
	case p.window.len() >= most:
		return fmt.Errorf("%d records are unfinished, which is MaxInFlight", most)
	case !p.KeepsProgress():
		return fmt.Errorf("it is MaxInFlight records past offset %d, and the store keeps no progress", p.acked.offset)
	}
	return fmt.Errorf("its progress is full, with %d unfinished records from offset %d on", p.window.len(), p.acked.offset)
}

func (p *Partition) nextChange() chan struct{} {
	if p.room == nil {
		p.room = make(chan struct{})
	}
	return p.room
}

func (p *Partition) wake() {
	if p.room != nil {
		close(p.room)
		p.room, p.fullSince = nil, time.Time{}
	}
}

// probe stores an empty progress with the position that is stored, to see whether it comes
// back. It cannot store what is acked, since the loop may not want a commit yet.
func (p *Partition) probe() {
	position := p.stored()
	position.Token, position.Progress.Offset = p.token, position.Offset
	position.Progress.Data, _ = progress.Progress{Epoch: -1}.Encode(position.Offset, 0)
	w := &write{parts: []pending{{p: p, version: p.savedVersion}}, positions: []offsetstore.Position{position}, began: time.Now(), landed: make(chan struct{}), reported: make(chan struct{})}
	p.writing = w.landed
	p.changed()
	p.c.tasks.Add(1)
	go func() {
		ctx, cancel := context.WithTimeout(p.c.life, storeTimeout)
		defer cancel()
		p.c.writes <- struct{}{}
		p.c.run(ctx, w)
	}()
}

// keeping is whether the store keeps progress. No type can tell, since a wrapper may drop
// it, and a table may lack its column for a while.
type keeping struct {
	yes     atomic.Bool
	noUntil atomic.Pointer[time.Time]
	small   smallStore // or nil
}

// smallStore has less room for progress than a Position allows.
type smallStore interface{ MaxProgress() int }

// limit returns the most characters that the store takes, or 0 if they are too few to be of use.
func (k *keeping) limit() int {
	const least = 128
	if k.small == nil {
		return valid.MaxProgress
	}
	if most := k.small.MaxProgress(); most >= least {
		return min(most, valid.MaxProgress)
	}
	return 0
}

func (k *keeping) isNo() bool {
	until := k.noUntil.Load()
	return k.limit() == 0 || !k.yes.Load() && until != nil && time.Now().Before(*until)
}

func (k *keeping) isUnknown() bool { return !k.yes.Load() && !k.isNo() }

// readBack finds out from positions that have just been written.
func (c *Checkpointer) readBack(ctx context.Context, written []offsetstore.Position) {
	i := slices.IndexFunc(written, func(p offsetstore.Position) bool { return p.Progress.Data != "" })
	if i < 0 || !c.keeps.isUnknown() {
		return
	}
	switch stored, _ := c.store.Get(ctx, written[i].Topic, written[i].Partition); {
	case stored != nil && stored.Progress.Data != "": // ours, or that of someone who has written since
		c.keeps.yes.Store(true)
	case stored != nil && stored.Offset == written[i].Offset:
		until := time.Now().Add(time.Minute)
		c.keeps.noUntil.Store(&until)
	default:
		core.Sleep(ctx, logPatience) // the read has failed, or someone else has written; another probe may follow at once
	}
}

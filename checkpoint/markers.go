package checkpoint

import (
	"context"
	"math"
)

// A client hides transaction markers and aborted records, so a loop that has handled
// everything stops short of the log's end. Once retention removes what lies between, its
// position would look as if unread records had been deleted. So a Subscriber's
// position passes them. Any other loop may yet be given them by its client, so its position
// stays, and only its jump over them is excused.

// markerPass needs the partition's mu.
type markerPass struct {
	hiddenTo int64 // no record lies between the frontier and this
	idleAt   int64 // the frontier a second ago
	record   int64 // 1 + an offset that is known to hold a record
	probing  bool
}

// nearEnd is how close to the log's end a last commit looks for markers. A look costs a
// fetch, which a rebalance of many partitions with a backlog cannot afford.
const nearEnd = 64

// mayBeAtMarker needs p.mu.
func (p *Partition) mayBeAtMarker() bool {
	m, b, next := &p.log.markers, p.log.bounds, max(p.frontier, p.log.markers.hiddenTo)
	return b.Markers != nil && !p.failed && p.acked.offset == p.frontier && next+1 != m.record && b.End != math.MaxInt64 && next < b.stableEnd()
}

// passMarkersIfIdle needs p.mu.
func (p *Partition) passMarkersIfIdle() {
	m := &p.log.markers
	if m.idleAt == p.frontier && !m.probing && p.catchUp.isAnnounced && p.mayBeAtMarker() {
		m.probing = true
		go func() {
			ctx, cancel := context.WithTimeout(p.c.life, askTimeout)
			defer cancel()
			p.passMarkers(ctx)
			p.mu.Lock()
			defer p.mu.Unlock()
			m.probing = false
		}()
	}
	m.idleAt = p.frontier
}

func (p *Partition) passLastMarkers(ctx context.Context) {
	p.mu.Lock()
	worthIt := p.mayBeAtMarker() && p.log.bounds.stableEnd()-p.frontier <= nearEnd
	p.mu.Unlock()
	if worthIt {
		ctx, cancel := context.WithTimeout(ctx, 2*logPatience)
		defer cancel()
		p.passMarkers(ctx)
	}
}

func (p *Partition) passMarkers(ctx context.Context) {
	p.mu.Lock()
	m, log, at, seeks := &p.log.markers, p.log.bounds.Markers, p.acked.offset, p.seeks
	from := p.moved(max(at, m.hiddenTo))
	p.mu.Unlock()
	if log == nil {
		return
	}
	to, err := log.Pass(ctx, from)

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err != nil || p.seeks != seeks || p.frontier != at || p.acked.offset != at || p.failed || !p.phase.isHeld():
	case to.Offset <= from.Offset:
		m.record = from.Offset + 1
	case !p.log.subscribed:
		m.hiddenTo = to.Offset
	default:
		if to.Epoch.Offset == to.Offset {
			p.noteEpoch(to.Offset-1, to.Epoch.Number)
		}
		p.advance(to.Offset)
	}
}

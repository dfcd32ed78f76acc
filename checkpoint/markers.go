package checkpoint

import (
	"context"
	"math"

	"github.com/offsetstore/offsetstore"
)

// A client hides transaction markers and aborted records, so a loop that has handled
// everything stops short of the log's end. Once retention removes what lies between, its
// position would look as if unread records had been deleted.

// markerPass needs the partition's mu.
type markerPass struct {
	gap     func(context.Context, offsetstore.Position) (offsetstore.Position, error) // nil if markers are not passed
	idleAt  int64                                                                     // the frontier a second ago
	record  int64                                                                     // 1 + an offset that is known to hold a record
	probing bool
}

// nearEnd is how close to the log's end a last commit looks for markers. A look costs a
// fetch, which a rebalance of many partitions with a backlog cannot afford.
const nearEnd = 64

// mayBeAtMarker needs p.mu.
func (p *Partition) mayBeAtMarker() bool {
	m, b := &p.log.markers, p.log.bounds
	return m.gap != nil && !p.failed && p.acked.offset == p.frontier && p.frontier+1 != m.record && b.End != math.MaxInt64 && p.frontier < b.stableEnd()
}

// passMarkersIfIdle needs p.mu.
func (p *Partition) passMarkersIfIdle() {
	m := &p.log.markers
	if m.idleAt == p.frontier && !m.probing && p.mayBeAtMarker() {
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
	from, seeks := p.position(p.acked), p.seeks
	p.mu.Unlock()
	to, err := p.log.markers.gap(ctx, from)

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err != nil || p.seeks != seeks || p.frontier != from.Offset || p.acked.offset != from.Offset || p.failed || !p.phase.isHeld():
	case to.Offset <= from.Offset:
		p.log.markers.record = from.Offset + 1
	default:
		if to.Epoch.Offset == to.Offset {
			p.noteEpoch(to.Offset-1, to.Epoch.Number)
		}
		p.advance(to.Offset)
	}
}

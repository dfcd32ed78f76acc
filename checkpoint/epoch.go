package checkpoint

import (
	"fmt"
	"slices"

	"github.com/offsetstore/offsetstore"
)

// NoteEpoch gives the leader epoch of the record at offset, so that it is stored
// with the position after that record. Call it in the order of the log, before the
// record is acked. Of several records in one epoch, the first and the last are
// enough. A negative epoch means unknown.
//
// Epochs only rise within one log. So a later record with a lower one ends the partition
// with [ErrOutOfRange]: the cluster was restored from a snapshot.
func (p *Partition) NoteEpoch(offset int64, epoch int32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noteEpoch(offset, epoch)
}

func (p *Partition) noteEpoch(offset int64, epoch int32) {
	p.cutAt(offset, epoch)
	switch last := len(p.epochs) - 1; {
	case epoch < 0:
	case last >= 0 && p.epochs[last].epoch == epoch:
		p.epochs[last].last = max(p.epochs[last].last, offset)
	case last >= 0 && p.epochs[last].epoch > epoch && p.epochs[last].last < offset:
		p.log.replaced = true
		p.condemn(verdict{fmt.Errorf("%w: the record at offset %d has leader epoch %d, and an earlier one had %d, so this is another log, as after a restore",
			ErrOutOfRange, offset, epoch, p.epochs[last].epoch), p.position(p.acked)})
	case last >= 0 && p.epochs[last].epoch > epoch: // an earlier record, noted late
	default:
		p.epochs = slices.DeleteFunc(p.epochs, func(s span) bool { return s.last < p.acked.offset-1 })
		p.epochs = append(p.epochs, span{offset, offset, epoch})
	}
}

// epochs is a few spans, since epochs change seldom and only ever rise.
type epochs []span

type span struct {
	first, last int64
	epoch       int32
}

// before returns the epoch of the record before next, if it is known.
func (e epochs) before(next int64) offsetstore.Epoch {
	for _, s := range e {
		if s.first < next && next-1 <= s.last {
			return offsetstore.Epoch{Number: s.epoch, Offset: next}
		}
	}
	return offsetstore.Epoch{}
}

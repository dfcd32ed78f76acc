package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/progress"
)

// ahead is a partition's progress, apart from what its window shows.
type ahead struct {
	progress.Progress       // its ranges are those from before this assignment
	passable          int64 // how far the position may move over them by itself
	cost              int   // of its ranges from costFrom on
	costFrom          int64
	isStale           bool // acked.progress must be encoded again
}

func (a *ahead) pass(offset int64) int64 {
	if offset >= a.passable {
		return offset
	}
	return min(a.Finished.Pass(offset), a.passable)
}

// Finished reports whether the record at offset was acked before this assignment, or was skipped
// by an operator. A loop may then pass it over, and need not call Advance for it. A loop
// that never asks handles such records again. Call NoteEpoch first.
func (p *Partition) Finished(offset int64) bool {
	if !p.inherits.Load() {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a := &p.ahead
	finished := a.Finished.Pass(offset) > offset
	if p.phase != active || p.log.subscribed || p.c.cfg.AtMostOnce { // those move the position themselves
		return finished
	}
	if a.Epoch < 0 {
		a.passable = math.MaxInt64
	} else if finished { // no further, since only the records themselves can show a cut
		a.passable = max(a.passable, offset+1)
	}
	if a.pass(p.acked.offset) > p.acked.offset {
		p.slide()
	}
	return finished
}

// Range is the offsets from First up to, and without, Next.
type Range struct{ First, Next int64 }

// FinishedAhead returns the ranges that are finished ahead of a stored position, in order.
// Progress that cannot be understood is [offsetstore.ErrCorrupt].
func FinishedAhead(stored offsetstore.Position) (ranges []Range, _ error) {
	decoded, err := decodeProgress(stored)
	for _, r := range decoded.Finished {
		ranges = append(ranges, Range(r))
	}
	return ranges, err
}

func decodeProgress(p offsetstore.Position) (progress.Progress, error) {
	decoded, err := progress.Decode(core.ProgressAt(p.Offset, p.Progress).Data, p.Offset)
	if err != nil {
		err = fmt.Errorf("%w: the progress at offset %d: %w; `offsetstore set %s %d %[2]d` drops it, and the records that it covered come again",
			offsetstore.ErrCorrupt, p.Offset, err, p.Topic, p.Partition)
	}
	return decoded, err
}

// SetSkipped durably marks one unread record as finished, or takes that back. It is for an
// operator's tool, and leaves the offset as it is. A store that cannot keep the mark is
// [offsetstore.ErrInvalid].
func (p *Partition) SetSkipped(ctx context.Context, offset int64, skipped bool) error {
	return p.storeProgress(ctx, "skip", func() error {
		if offset < p.frontier || offset == math.MaxInt64 {
			return fmt.Errorf("%w: offset %d has been read, since the position is %d", offsetstore.ErrInvalid, offset, p.frontier)
		}
		changed := p.ahead.Progress
		if before := changed.Finished; skipped {
			changed.Finished = before.Union(progress.Set{{First: offset, Next: offset + 1}})
		} else {
			changed.Finished = before.Within(0, offset).Union(before.Within(offset+1, math.MaxInt64))
		}
		if _, whole := changed.Encode(p.acked.offset, p.c.keeps.limit()); !whole {
			return fmt.Errorf("%w: the progress has no room for offset %d", offsetstore.ErrInvalid, offset)
		}
		p.ahead.Progress, p.ahead.costFrom = changed, -1
		p.inherits.Store(true)
		return nil
	})
}

// BeginBatch durably notes that the records from the position up to end are one batch, and
// returns the offset that names it. Until the position has reached end, a later assignment
// finds it in [Partition.BatchEnd], and gets the same name. A store that cannot keep
// that is [offsetstore.ErrInvalid].
func (p *Partition) BeginBatch(ctx context.Context, end int64) (name int64, _ error) {
	err := p.storeProgress(ctx, "begin a batch of", func() error {
		b := &p.ahead.Batch
		if end <= p.acked.offset {
			return p.outOfOrder(end)
		}
		if b.Next <= p.acked.offset {
			b.First = p.acked.offset
		}
		name, b.Next, p.ahead.EpochTo = b.First, end, max(p.ahead.EpochTo, end)
		return nil
	})
	return name, err
}

// BatchEnd returns the end of a batch that was begun and is not finished, or 0.
func (p *Partition) BatchEnd() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if end := p.ahead.Batch.Next; end > p.acked.offset {
		return end
	}
	return 0
}

// storeProgress makes a change under p.mu, and returns nil only if the store has kept it.
func (p *Partition) storeProgress(ctx context.Context, op string, change func() error) error {
	p.mu.Lock()
	err := p.ended
	if err == nil {
		err = change()
	}
	if err == nil {
		p.changed()
		p.known = p.known && !p.c.keeps.isUnknown() // so that it is written, and read back
	}
	p.mu.Unlock()
	if err != nil {
		return p.fail(op, err)
	}
	switch err := p.save(ctx, op); {
	case err != nil || p.c.keeps.yes.Load():
		return err
	case p.c.keeps.isNo():
		return p.fail(op, fmt.Errorf("%w: the store does not keep Position.Progress", offsetstore.ErrInvalid))
	}
	return p.fail(op, errors.New("the progress could not be read back from the store"))
}

// checkProgress returns the part of a stored position's progress that the log still bears out.
func (p *Partition) checkProgress(ctx context.Context, stored offsetstore.Position, log Bounds) (progress.Progress, error) {
	known, err := decodeProgress(stored)
	if err != nil || known.End() == 0 || p.log.ask == nil {
		return known, err
	}
	intact, err := intactTo(ctx, log, stored, known)
	if err == nil && intact < known.End() { // one answer may be outdated
		core.Sleep(ctx, secondLook)
		if log, err = p.askLog(ctx); err == nil {
			intact, err = intactTo(ctx, log, stored, known)
		}
	}
	if err != nil {
		return known, LogError{fmt.Errorf("the log's bounds: %w", err)}
	}
	if intact < known.End() {
		p.c.cfg.Logger.Warn("offsetstore: the log no longer has records that were finished ahead of the position, and those in their place will be handled",
			"topic", p.key.Topic, "partition", p.key.Partition, "from", intact, "finished_to", known.End())
	}
	return known.Before(intact), nil
}

// intactTo returns the offset below which the log's records are those that known speaks of.
func intactTo(ctx context.Context, log Bounds, stored offsetstore.Position, known progress.Progress) (int64, error) {
	epochs, intact := []int32{known.Epoch}, log.End
	if at := core.EpochAt(stored.Offset, stored.Epoch); at != (offsetstore.Epoch{}) && at.Number < known.Epoch {
		epochs = append(epochs, at.Number) // after two elections, the cut may lie below the end of the later epoch
	}
	for _, epoch := range epochs {
		if log.Epochs == nil || epoch < 0 {
			break
		}
		switch end, err := log.Epochs.EndOf(ctx, epoch); {
		case errors.Is(err, ErrOutOfRange): // it is another log
			return 0, nil
		case err != nil:
			return 0, err
		case end < 0 || end >= known.Vouched():
			return intact, nil
		default:
			intact = min(intact, end)
		}
	}
	return intact, nil
}

// The methods below need p.mu.

// cutAt takes a record's epoch. One that is newer than the progress, below its end, shows a cut since Assign.
func (p *Partition) cutAt(offset int64, epoch int32) {
	a := &p.ahead
	if a.Epoch >= 0 && epoch > a.Epoch && offset < a.Vouched() {
		a.Progress = a.Before(offset)
		p.changed()
	}
	if epoch >= 0 {
		a.Epoch, a.EpochTo = max(a.Epoch, epoch), max(a.EpochTo, offset+1)
	}
}

// current returns what the store should hold.
func (p *Partition) current() value {
	if p.ahead.isStale {
		p.acked.progress, p.ahead.isStale = p.progressAt(p.acked.offset), false
	}
	return p.acked
}

// moved returns the position as it would be at another offset.
func (p *Partition) moved(offset int64) offsetstore.Position {
	return p.position(value{offset, p.acked.topicID, p.acked.metadata, p.progressAt(offset)})
}

// progressAt returns "" if nothing is known beyond the offset.
func (p *Partition) progressAt(offset int64) (data string) {
	all := p.ahead.Progress
	if max(all.End(), p.window.ackedTo) <= offset || p.c.keeps.isNo() {
		return ""
	}
	if all.Finished, all.EpochTo = p.finishedFrom(offset), max(all.EpochTo, p.window.ackedTo); all.End() > offset {
		data, _ = all.Encode(offset, p.c.keeps.limit())
	}
	return data
}

func (p *Partition) finishedFrom(offset int64) progress.Set {
	return p.ahead.Finished.Union(p.window.finished()).Within(offset, math.MaxInt64)
}

func (p *Partition) dropProgress() {
	p.ahead = ahead{Progress: progress.Progress{Epoch: -1}, costFrom: -1, isStale: true}
}

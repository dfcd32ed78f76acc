package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Reset says where to start when there is no usable stored offset. The zero
// value means the default of the field that holds it.
type Reset int

// The reset policies.
const (
	Earliest Reset = iota + 1 // the oldest record that the log holds
	Latest                    // the next record to be written
	Fail                      // nowhere: Assign returns an error
)

// Bounds describes a partition's log.
type Bounds struct {
	// End is the high watermark, and is itself in range. It is math.MaxInt64 while
	// the log cannot tell it, and Latest then fails.
	Start, End int64

	TopicID string // "" when unknown; it is stored as [CanonicalTopicID] spells it

	// Epochs tells the offset after the last record that the log holds from a leader
	// epoch or an earlier one, or a negative number if it cannot. nil leaves a
	// stored epoch unchecked.
	Epochs interface {
		EndOf(ctx context.Context, epoch int32) (int64, error)
	}
}

// BoundsFunc asks the log for its current bounds.
type BoundsFunc func(context.Context) (Bounds, error)

// secondLook is the time that a broker with an outdated answer gets to catch up.
const secondLook = 500 * time.Millisecond

// finding is what one answer of the log says of a position.
type finding struct {
	Bounds
	cause   error // ErrNoOffset, ErrTopicRecreated, ErrOutOfRange, or nil for a good position
	details string
	cut     bool // the log has lost the records from cutAt on
	cutAt   int64
}

// chooseStart applies the reset policies.
func (p *Partition) chooseStart(ctx context.Context, stored *offsetstore.Position, log BoundsFunc, onMissing Reset) (start offsetstore.Position, err error) {
	policy := onMissing
	if stored != nil {
		start, policy = *stored, p.c.cfg.OnOutOfRange
		start.Epoch = core.EpochAt(start.Offset, start.Epoch)
	}
	found, err := examineTwice(ctx, stored, log, policy)
	if err != nil {
		return start, fmt.Errorf("the log's bounds: %w", err)
	}
	start.TopicID = cmp.Or(found.TopicID, start.TopicID)

	switch {
	case found.cause == nil:
		return start, nil
	case policy == Fail:
		return start, fmt.Errorf("%w%s", found.cause, found.details)
	case found.cut:
		start.Offset = found.cutAt
	case policy == Earliest:
		start.Offset = found.Start
	case log == nil:
		return start, fmt.Errorf("%w: nothing is stored, and Latest needs the log's bounds", offsetstore.ErrInvalid)
	case found.End == math.MaxInt64:
		return start, errors.New("the log cannot tell its end, which Latest needs")
	default:
		start.Offset = found.End
	}
	start.Epoch = offsetstore.Epoch{}
	if stored != nil {
		p.c.cfg.Logger.Warn("offsetstore: the stored offset is unusable and was reset", "topic", p.key.Topic, "partition", p.key.Partition,
			"stored", stored.Offset, "start", start.Offset, "log_start", found.Start, "log_end", found.End,
			"recreated", errors.Is(found.cause, ErrTopicRecreated), "cut", found.cut)
	}
	return start, nil
}

// examineTwice keeps one outdated answer from deciding anything. It asks until an
// answer finds the position good, or has the same to say as the one before.
func examineTwice(ctx context.Context, stored *offsetstore.Position, log BoundsFunc, policy Reset) (finding, error) {
	before, err := examine(ctx, stored, log)
	if err != nil || before.cause == nil || stored == nil && policy != Latest {
		return before, err
	}
	for {
		if stored != nil && !core.Sleep(ctx, secondLook) {
			return before, ctx.Err()
		}
		found, err := examine(ctx, stored, log)
		if err != nil || found.cause == nil {
			return found, err
		}
		if errors.Is(found.cause, before.cause) && found.TopicID == before.TopicID && found.cutAt == before.cutAt {
			if before.End != math.MaxInt64 {
				found.End = max(found.End, before.End) // an outdated end is too low
			}
			return found, nil
		}
		before = found
	}
}

// examine asks the log once.
func examine(ctx context.Context, stored *offsetstore.Position, log BoundsFunc) (f finding, err error) {
	if log != nil {
		if f.Bounds, err = log(ctx); err != nil {
			return f, err
		}
		if f.End < f.Start || valid.Value(f.Start, f.TopicID, "") != nil {
			return f, fmt.Errorf("%w: offsets %d to %d, topic ID %.200q", offsetstore.ErrInvalid, f.Start, f.End, f.TopicID)
		}
		f.TopicID = CanonicalTopicID(f.TopicID)
	}
	if stored == nil {
		f.cause, f.details = ErrNoOffset, "; save the offset to start from, or set OnMissing to Earliest or Latest"
		return f, nil
	}
	if log == nil {
		return f, nil
	}

	const wayOut = "; save the offset to resume from, or set OnOutOfRange to Earliest or Latest"
	if isRecreated(stored.TopicID, f.TopicID) {
		f.cause = ErrTopicRecreated
		f.details = fmt.Sprintf(": offset %d was stored for topic ID %s, and the topic is now %s, which runs %s"+wayOut,
			stored.Offset, stored.TopicID, f.TopicID, f.extent())
		return f, nil
	}
	if stored.Offset < f.Start {
		f.cause = ErrOutOfRange
		f.details = fmt.Sprintf(": stored offset %d is below the log, which runs %s, so unread records were deleted"+wayOut, stored.Offset, f.extent())
		return f, nil
	}
	if epoch := core.EpochAt(stored.Offset, stored.Epoch); f.Epochs != nil && epoch != (offsetstore.Epoch{}) {
		end, err := f.Epochs.EndOf(ctx, epoch.Number)
		if err != nil {
			return f, err
		}
		if end >= 0 && end < stored.Offset {
			f.cause, f.cut, f.cutAt = ErrOutOfRange, true, max(end, f.Start)
			f.details = fmt.Sprintf(": the log was cut at offset %d, below the stored offset %d, so the records from there on are not those that were handled"+
				"; save offset %d to resume at the cut, or set OnOutOfRange to Earliest or Latest", end, stored.Offset, f.cutAt)
			return f, nil
		}
	}
	if stored.Offset > f.End {
		f.cause = ErrOutOfRange
		f.details = fmt.Sprintf(": stored offset %d is past the end of the log, which runs %s"+wayOut, stored.Offset, f.extent())
	}
	return f, nil
}

func (b Bounds) extent() string {
	if b.End == math.MaxInt64 {
		return fmt.Sprintf("from %d on", b.Start)
	}
	return fmt.Sprintf("from %d to %d", b.Start, b.End)
}

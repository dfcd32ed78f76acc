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

	// Unstable is how many offsets before End an open transaction keeps from a reader of
	// committed records. Latest starts before them.
	Unstable int64

	TopicID string // "" when unknown; it is stored as [CanonicalTopicID] spells it

	// Partitions is how many the topic has, or 0. With it, Latest can tell one that was added.
	Partitions int32

	// Watch has the log asked again, every second and before each commit, on other
	// goroutines. The partition then ends if its topic is recreated, or the loop has left
	// out records that were deleted, and its position does not pass them.
	Watch bool

	// Epochs tells the offset after the last record that the log holds from a leader
	// epoch or an earlier one, or a negative number if it cannot. An epoch that the log
	// has yet to reach is [ErrOutOfRange]. nil leaves a stored epoch unchecked.
	Epochs interface {
		EndOf(ctx context.Context, epoch int32) (int64, error)
	}

	// Markers, which needs Watch and may be nil, moves a position past the offsets that a
	// client hides there. It returns the position as it is if a record is there.
	Markers interface {
		Pass(context.Context, offsetstore.Position) (offsetstore.Position, error)
	}
}

func (b Bounds) stableEnd() int64 { return b.End - b.Unstable }

func (b Bounds) topic(name string) map[string]Topic {
	return map[string]Topic{name: {b.TopicID, b.Partitions}}
}

func (b Bounds) validate() error {
	if b.End < b.Start || b.Unstable < 0 || b.Unstable > b.End-b.Start || valid.Value(b.Start, b.TopicID, "") != nil {
		return fmt.Errorf("%w: offsets %d to %d, %d unstable, topic ID %.200q", offsetstore.ErrInvalid, b.Start, b.End, b.Unstable, b.TopicID)
	}
	return nil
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
	trimmed bool // it is the same log, which has lost its oldest records
	cut     bool // the log has lost the records from cutAt on
	cutAt   int64
}

// chooseStart checks the position to resume from, which may be nil, and applies the reset policies.
func (p *Partition) chooseStart(ctx context.Context, stored *offsetstore.Position) (start offsetstore.Position, why string, _ error) {
	policy, why := p.c.cfg.OnMissing, "the stored offset"
	if stored != nil {
		start, policy = *stored, p.c.cfg.OnOutOfRange
		start.Epoch = core.EpochAt(start.Offset, start.Epoch)
	}
	found, err := p.examineTwice(ctx, stored, policy)
	if err != nil {
		return start, "", LogError{fmt.Errorf("the log's bounds: %w", err)}
	}
	start.TopicID = cmp.Or(found.TopicID, CanonicalTopicID(start.TopicID))
	if starts := &p.c.firstStarts; found.Partitions > 0 && !starts.knows(p.key.Topic) {
		// Other processes may be about to assign the higher partitions, and only facts would show that.
		if err := starts.note(ctx, found.topic(p.key.Topic), nil, p.c.memory.pages != nil); err != nil {
			return start, "", err
		}
	}

	if stored != nil && (found.cause == nil || found.trimmed && policy != Fail) {
		known, err := p.checkProgress(ctx, *stored, found.Bounds)
		if err != nil {
			return start, "", err
		}
		p.mu.Lock()
		p.ahead.Progress = known
		p.mu.Unlock()
	}

	switch {
	case found.cause == nil:
		return start, why, nil
	case stored == nil && policy != Earliest && p.c.firstStarts.isNew(p.key, found.TopicID):
		start.Offset, why = found.Start, "the partition is new"
	case policy == Fail:
		return start, "", fmt.Errorf("%w%s", found.cause, found.details)
	case found.cut:
		start.Offset = found.cutAt
	case policy == Earliest:
		start.Offset, why = found.Start, "nothing is stored, and OnMissing is Earliest"
	case p.log.ask == nil:
		return start, "", fmt.Errorf("%w: nothing is stored, and Latest needs the log's bounds", offsetstore.ErrInvalid)
	case found.End == math.MaxInt64:
		return start, "", LogError{errors.New("the log cannot tell its end, which Latest needs")}
	default:
		start.Offset, why = found.stableEnd(), "nothing is stored, and OnMissing is Latest"
	}
	start.Epoch = offsetstore.Epoch{}
	if stored != nil {
		why = "the stored offset was reset by OnOutOfRange"
		p.c.cfg.Logger.Warn("offsetstore: the stored offset is unusable and was reset", "topic", p.key.Topic, "partition", p.key.Partition,
			"stored", stored.Offset, "start", start.Offset, "log_start", found.Start, "log_end", found.End,
			"recreated", errors.Is(found.cause, ErrTopicRecreated), "cut", found.cut)
	}
	return start, why, nil
}

// examineTwice keeps one outdated answer from deciding anything. It asks until an
// answer finds the position good, or has the same to say as the one before.
func (p *Partition) examineTwice(ctx context.Context, stored *offsetstore.Position, policy Reset) (finding, error) {
	before, err := p.examine(ctx, stored)
	if err != nil || before.cause == nil || stored == nil && policy != Latest {
		return before, err
	}
	for {
		if stored != nil && !core.Sleep(ctx, secondLook) {
			return before, ctx.Err()
		}
		found, err := p.examine(ctx, stored)
		if err != nil || found.cause == nil {
			return found, err
		}
		if errors.Is(found.cause, before.cause) && found.TopicID == before.TopicID && found.cutAt == before.cutAt {
			if before.End != math.MaxInt64 && before.End > found.End { // an outdated end is too low
				found.End, found.Unstable = before.End, before.Unstable
			}
			return found, nil
		}
		before = found
	}
}

// examine asks the log once.
func (p *Partition) examine(ctx context.Context, stored *offsetstore.Position) (f finding, err error) {
	if p.log.ask != nil {
		if f.Bounds, err = p.askLog(ctx); err != nil {
			return f, err
		}
	}
	if stored == nil {
		f.cause, f.details = ErrNoOffset, "; save the offset to start from, or set OnMissing to Earliest or Latest"
		return f, nil
	}
	if p.log.ask == nil {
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
		f.cause, f.trimmed = ErrOutOfRange, true
		f.details = fmt.Sprintf(": stored offset %d is below the log, which runs %s, so unread records were deleted"+wayOut, stored.Offset, f.extent())
		return f, nil
	}
	anotherLog := func(sign string) (finding, error) {
		f.cause = ErrOutOfRange
		f.details = fmt.Sprintf(": stored offset %d belongs to another log, as after a restore from a snapshot, since %s; this one runs %s"+wayOut, stored.Offset, sign, f.extent())
		return f, nil
	}
	if last := p.c.lastOf(p.key); last.replaced && last.isAt(*stored) {
		return anotherLog("the records that follow have a lower leader epoch")
	}
	if epoch := core.EpochAt(stored.Offset, stored.Epoch); f.Epochs != nil && epoch != (offsetstore.Epoch{}) {
		end, err := f.Epochs.EndOf(ctx, epoch.Number)
		if errors.Is(err, ErrOutOfRange) {
			return anotherLog(fmt.Sprintf("the leader has not reached its epoch %d", epoch.Number))
		}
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

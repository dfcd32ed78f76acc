package delivery

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// failure is a handler's error, and the records that it had. It becomes a message
// only after the last commit, since what an operator may do depends on that.
type failure struct {
	cause   error
	extents []extent
}

// extent is one partition's part of a batch, or one record.
type extent struct {
	stream      *Stream
	first, last int64
}

func extentsOf(items []item) (extents []extent) {
	for _, it := range items {
		if i := slices.IndexFunc(extents, func(e extent) bool { return e.stream == it.stream }); i >= 0 {
			extents[i].last = it.offset
		} else {
			extents = append(extents, extent{it.stream, it.offset, it.offset})
		}
	}
	return extents
}

func (f *failure) isOneRecord() bool {
	return len(f.extents) == 1 && f.extents[0].first == f.extents[0].last
}

// ErrHandlerFailed is what Consumer.Fail gets in place of [Dispatcher.Failure].
var ErrHandlerFailed = errors.New("a handler has failed")

// fail keeps the first failure, or an earlier record's in the same stream, since that
// is where the position will stop. It needs d.mu.
func (d *Dispatcher) fail(j *job, cause error) {
	if d.cfg.OnFailure == nil || errors.As(cause, new(crash)) {
		d.counts.failed.Add(1)
	}
	f := &failure{cause, extentsOf(j.current())}
	at := f.extents[0]
	if before := d.failure; before == nil || before.extents[0].stream == at.stream && at.first < before.extents[0].first {
		d.failure = f
	}
	at.stream.end(Failed, nil)
	d.consumer.Fail(ErrHandlerFailed)
	d.noticeEnd()
}

// Failure returns a handler's, or nil. Call it after the last commit.
func (d *Dispatcher) Failure() error {
	if d.failure == nil {
		return nil
	}
	return d.failure.explain()
}

// explain says "offset N:" where it knows the record, which the command's skip then takes.
func (f *failure) explain() error {
	at := f.extents[0]
	stored := at.stream.part.Stored().Offset
	var err error
	switch {
	case len(f.extents) > 1:
		return fmt.Errorf("offsetstore: handle: a batch failed, and any of its records may be the cause (%s): %w", listExtents(f.extents), f.cause)
	case !f.isOneRecord() && stored > at.first:
		err = fmt.Errorf("the batch of offsets %d to %d failed, and will not come again; the stored offset is %d: %w", at.first, at.last, stored, f.cause)
	case !f.isOneRecord():
		err = fmt.Errorf("the batch of offsets %d to %d failed, and any of them may be the cause; the stored offset is %d: %w", at.first, at.last, stored, f.cause)
	case stored == at.first:
		err = fmt.Errorf("offset %d: %w", at.first, f.cause)
	case stored > at.first:
		err = fmt.Errorf("offset %d: %w (it will not come again: the stored offset is %d)", at.first, f.cause, stored)
	default:
		err = fmt.Errorf("offset %d: %w (the stored offset is %d, since earlier records are not finished)", at.first, f.cause, stored)
	}
	return at.stream.Wrap("handle", err)
}

func listExtents(extents []extent) string {
	const most = 32
	var list []string
	for _, e := range extents[:min(most, len(extents))] {
		list = append(list, fmt.Sprintf("%s/%d offsets %d to %d, stored offset %d", e.stream.Topic, e.stream.Partition, e.first, e.last, e.stream.part.Stored().Offset))
	}
	if len(extents) > most {
		list = append(list, fmt.Sprintf("%d more partitions", len(extents)-most))
	}
	return strings.Join(list, "; ")
}

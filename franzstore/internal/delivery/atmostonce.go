package delivery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/feed"
)

// saveAhead stores the end of a chunk of single records, and waits until they are handled.
// It reports whether there may be another. It runs on the stream's goroutine, since a save
// needs no worker.
func (s *Stream) saveAhead() bool {
	var t feed.Taken
	var jobs []*job
	s.d.locked(func() {
		if s.ended == 0 && !s.isPaused.Load() {
			t = s.take(min(chunkSize, s.d.consumer.MaxInFlight), s.reader.Allowance(), nil)
		}
		for _, r := range t.Records {
			j := s.newJob(r)
			j.hold()
			jobs = append(jobs, j)
		}
	})
	if len(t.Records) == 0 {
		s.advance(t.Next)
		return t.More
	}
	before, next := s.part.Next(), t.Next
	err := s.part.Process(s.trying, jobs[len(jobs)-1].offset+1, func() error {
		if s.handleSaved(jobs); s.giveBack(before, jobs[len(jobs)-1].offset) {
			s.advance(next)
		}
		return nil
	})
	if err != nil {
		s.d.locked(func() {
			for _, j := range jobs {
				j.release()
			}
			s.endFor(checkpoint.StoreError{Err: err})
		})
	}
	return true
}

func (s *Stream) handleSaved(jobs []*job) {
	s.d.mu.Lock()
	defer s.d.mu.Unlock()
	for _, j := range jobs {
		if s.admit(j) {
			s.saved.push(j)
		}
	}
	s.enqueueSaved()
	s.dropWhatMayNotStart()
	for s.d.wakeWorker(); s.first != nil; s.d.mu.Lock() {
		s.d.mu.Unlock()
		<-s.changed
	}
}

// enqueueSaved has one record at a time queue for a worker, so that the partitions take turns.
// It needs d.mu.
func (s *Stream) enqueueSaved() {
	if s.inLine = nil; s.saved.len() > 0 {
		s.inLine = s.saved.pop()
		s.d.enqueue(s.inLine)
	}
}

// giveBack returns a chunk's records that did not start, and names those that are lost since
// a later one did. The commit that ends the stream stores that. It reports whether all were handled.
func (s *Stream) giveBack(start, last int64) (whole bool) {
	var lost []int64
	var spent int64
	s.d.locked(func() { lost, spent, s.putOff = s.putOff, s.spent, nil })
	if lost = slices.DeleteFunc(lost, func(offset int64) bool { return offset > spent }); len(lost) > 0 {
		s.d.consumer.Fail(s.Wrap("handle", fmt.Errorf("%w: %d of those from offset %d to %d are lost, since they waited for a retry or behind a handler that did not return",
			checkpoint.ErrRecordsLost, len(lost), slices.Min(lost), slices.Max(lost))))
	}
	if err := s.part.GiveBack(max(start, spent+1)); err != nil {
		s.d.consumer.Fail(err)
	}
	return spent == last
}

// saveBatch stores the positions after a batch in one commit.
func (j *job) saveBatch(trying context.Context) error {
	if j.saved = true; trying.Err() != nil {
		return errPutOff
	}
	advancePast(j.items)
	_ = j.d.consumer.Positions.Commit(trying) // its error may be another partition's, so each is asked
	for _, s := range j.streams {
		if err := s.part.Commit(trying); err != nil {
			return storeFailure{checkpoint.StoreError{Err: err}}
		}
	}
	return nil
}

// giveBackBatch returns what was saved ahead, apart from the records of a last try. If we
// cut that short, nothing else would name them.
func (j *job) giveBackBatch(result error) {
	rest := j.items[j.done:]
	if !errors.Is(result, errPutOff) && !errors.As(result, new(storeFailure)) {
		if rest = rest[len(j.current()):]; !j.failed {
			j.d.consumer.Fail(fmt.Errorf("offsetstore: handle: %w: a revoke or a stop cut a batch short (%s)", checkpoint.ErrRecordsLost, listExtents(extentsOf(j.current()))))
		}
	}
	for _, e := range extentsOf(rest) {
		if err := e.stream.part.GiveBack(e.first); err != nil {
			j.d.consumer.Fail(err)
		}
	}
}

package supervisor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/errs"
)

// result gathers what Run returns. Each error that it takes ends the consumer.
type result struct {
	stop context.CancelFunc

	mu          sync.Mutex
	failure     error   // the first
	losses      []error // of records, under at-most-once
	uncommitted error   // the first commit that was given up
}

// fail keeps the first error, and every loss of records. nil does nothing, here and in failCommit.
func (r *result) fail(err error) {
	if err == nil {
		return
	}
	defer r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure == nil {
		r.failure = err
	} else if errors.Is(err, checkpoint.ErrRecordsLost) {
		r.losses = append(r.losses, err)
	}
}

// failCommit takes a commit that was given up. Run returns the first such error
// whatever else has failed, and also after the caller has cancelled.
func (r *result) failCommit(err error) {
	if err == nil {
		return
	}
	defer r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(err, checkpoint.ErrRecordsLost) {
		r.losses = append(r.losses, err)
	} else if r.uncommitted == nil {
		r.uncommitted = err
	}
}

// err takes the full story of a handler's failure, and why StopAtEnd did not get there.
func (r *result) err(handlerFailure, unfinished error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	failure, uncommitted := r.failure, r.uncommitted
	if errors.Is(failure, delivery.ErrHandlerFailed) {
		failure = handlerFailure
	} else if errors.Is(failure, offsetstore.ErrBroken) {
		uncommitted = nil // it would say the same
	}
	return errs.Join(slices.Concat([]error{cmp.Or(failure, unfinished)}, r.losses, []error{uncommitted}))
}

// sequel is what follows a run that has ended while its partition is still ours.
type sequel struct {
	fatal       error // ends the consumer
	uncommitted error // so does this
	judged      error // else it is claimed again, if checkpoint finds this worth another try
}

// sequelTo takes why a run has ended, which is nil if nothing was wrong, and the result of its last commit.
func sequelTo(cause, lastCommit error) sequel {
	isPermanent := checkpoint.IsPermanent(cause)
	if failure := withoutEnded(lastCommit); failure != nil { // it has been tried for long enough
		if isPermanent && !errors.Is(cause, checkpoint.ErrRecordsLost) {
			return sequel{fatal: cause, uncommitted: failure}
		}
		return sequel{uncommitted: failure}
	}
	if !isPermanent {
		cause = cmp.Or(lastCommit, cause) // why the position had ended by itself says more
	}
	if errors.Is(cause, checkpoint.ErrRecordsLost) {
		return sequel{fatal: cause}
	}
	return sequel{judged: cause}
}

// withoutEnded returns a last commit's error less the partitions that had ended by themselves.
func withoutEnded(err error) error { return errs.Without(err, checkpoint.ErrRevoked) }

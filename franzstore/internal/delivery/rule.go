package delivery

import (
	"cmp"
	"math"
	"time"
)

// mode is when a position moves.
type mode int

const (
	atLeastOnce  mode = iota // after the handler
	withProgress             // the same, and the store keeps what is finished out of order
	atMostOnce               // before it
	exactlyOnce              // in one transaction with it
)

// End is why a Stream ends.
type End int

// The kinds of End.
const (
	Stopped   End = iota + 1 // the caller's context has ended
	Aborted                  // the consumer ends for another partition's sake, or its own
	Failed                   // one of its own records has failed for good
	Revoked                  // the group wants the partition back
	Restarted                // it is to be read again from its position
	Lost                     // another member may have it already
	Fenced                   // its position can no longer be moved
)

// starts says which of the records that were taken from the feed may still start.
type starts int

const (
	all starts = iota
	// passed are those before the newest that has started. The position then has no
	// holes behind it, so nothing is repeated or lost.
	passed
	none
)

// rule is what an End allows.
type rule struct {
	starts  starts
	retries bool          // passed records keep their further tries
	grace   time.Duration // until the handlers' context ends
	renewed bool          // the grace begins again as long as handlers keep finishing
	commits bool
}

// Grace is the time for handlers to finish, where DrainTimeout does not apply.
const Grace = 5 * time.Second

const unlimited time.Duration = math.MaxInt64

func ruleFor(m mode, end End, drainTimeout time.Duration) rule {
	// A record that was saved ahead and is left out is lost. So it is only left out where it
	// can be given back. No other member will read what a lost partition has saved.
	if m == atMostOnce {
		switch {
		case end == Restarted, end == Lost, end == Fenced:
			return rule{starts: all, retries: true, grace: unlimited, commits: true}
		case end == Stopped && drainTimeout > 0:
			return rule{starts: passed, retries: true, grace: drainTimeout, commits: true}
		}
		return rule{starts: passed, retries: true, grace: Grace, renewed: true, commits: true}
	}
	switch {
	case end == Lost, end == Fenced: // what cannot be committed is not worth finishing
		return rule{starts: none, commits: end == Fenced}
	case m == exactlyOnce && end == Stopped: // a batch that is cut short is undone
		return rule{starts: none, grace: cmp.Or(drainTimeout, Grace), commits: true}
	case m == exactlyOnce:
		return rule{starts: none, grace: Grace, commits: true}
	case end == Stopped:
		return rule{starts: none, grace: drainTimeout, commits: true}
	case end == Aborted:
		return rule{starts: none, commits: true}
	case m == withProgress && end != Failed:
		return rule{starts: none, grace: Grace, commits: true}
	}
	// After a failure the position is to reach the failed record.
	return rule{starts: passed, retries: end == Failed, grace: Grace, commits: true}
}

// supersedes reports whether a further End changes anything. A stop's grace is the caller's
// choice, and a failure's must outlast the abort that it causes.
func supersedes(later, earlier End) bool {
	switch earlier {
	case later:
		return false
	case Stopped:
		return later == Lost
	}
	return earlier != Failed || later != Aborted
}

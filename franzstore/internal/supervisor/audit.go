package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// auditor restarts a member's partition whose stored position someone else has changed. A
// busy partition finds out by its next write, but an idle one writes nothing.
type auditor struct{ c *consumer }

var errMoved = fmt.Errorf("%w: someone else has changed the stored position", offsetstore.ErrFenced)

// auditRate is how many positions a member reads in a second, at most.
const auditRate = 100

func (a auditor) run() {
	var todo []*partition
	for c := a.c; wait.Sleep(c.ctx, time.Second); {
		if len(todo) == 0 {
			todo = c.roster.all()
		}
		n := min(auditRate, len(todo))
		if err := a.check(todo[:n]); err != nil && c.ctx.Err() == nil {
			c.log.Warn("cannot read a stored position, so an operator's write may go unseen until the next commit", "", err)
		}
		todo = todo[n:]
	}
}

func (a auditor) check(partitions []*partition) (failure error) {
	ctx, cancel := context.WithTimeout(a.c.ctx, storePatience)
	defer cancel()
	moved := func(r *run) (ours offsetstore.Position, differs bool) {
		ours = r.part.Stored()
		stored, err := a.c.store.Get(ctx, r.stream.Topic, r.stream.Partition)
		failure = cmp.Or(failure, err)
		return ours, err == nil && (stored == nil || stored.Offset != ours.Offset || stored.Progress != ours.Progress)
	}
	suspects := map[*run]offsetstore.Position{}
	for _, p := range partitions {
		if r := p.run(); r != nil && p.ctx.Err() == nil {
			if ours, differs := moved(r); differs {
				suspects[r] = ours
			}
		}
	}
	// Once could be a write of our own that is on its way.
	if len(suspects) > 0 && wait.Sleep(ctx, time.Second) {
		for r, before := range suspects {
			if ours, differs := moved(r); differs && ours == before {
				r.stream.End(delivery.Restarted, errMoved)
			}
		}
	}
	return failure
}

package checkpoint

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
)

const (
	// noteEvery leaves room for a commit's interval within the minute that is promised.
	noteEvery = 50 * time.Second
	// noteRest lets the partitions of one rebalance share a page.
	noteRest = 100 * time.Millisecond
	// lastNotes is how long Close waits for the history.
	lastNotes = 2 * time.Second
	// maxUnwritten bounds the notes that wait for a history that fails.
	maxUnwritten = 50_000
)

// recorder writes the history on a goroutine of its own, so that no commit waits for it.
type recorder struct {
	c      *Checkpointer
	store  offsetstore.HistoryStore
	cancel context.CancelFunc

	added, closing, closed chan struct{}

	mu      sync.Mutex // may be taken under a Partition's
	pending []history.Note
}

// startRecorder returns nil if no history is kept.
func startRecorder(c *Checkpointer) *recorder {
	store, hasRoom := c.store.(offsetstore.HistoryStore)
	if !hasRoom || c.cfg.NoHistory {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &recorder{c: c, store: store, cancel: cancel, added: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	go r.run(ctx)
	return r
}

func (r *recorder) run(ctx context.Context) {
	defer close(r.closed)
	ticks, added := time.Tick(noteEvery), r.added
	var failed, failedToThin bool
	for last := false; !last; {
		select {
		case <-added:
		case <-ticks:
			if !failed {
				for _, p := range r.c.partitions() {
					p.noteIfMoved()
				}
			}
		case <-r.closing:
			last = true
		}
		wrote, err := r.write(ctx)
		r.warnOnce(&failed, err, "offsetstore: the history cannot be written, so reset --as-of will not know of this time; positions are stored as usual")
		if added = r.added; failed {
			added = nil // only ticks try again
		}
		if wrote {
			r.warnOnce(&failedToThin, history.Thin(ctx, r.store), "offsetstore: the history cannot be thinned, and grows")
		}
		select {
		case <-time.After(noteRest):
		case <-r.closing:
		}
	}
}

func (r *recorder) warnOnce(failed *bool, err error, message string) {
	if err != nil && !*failed {
		r.c.cfg.Logger.Warn(message, "error", err)
	}
	*failed = err != nil
}

func (r *recorder) write(ctx context.Context) (wrote bool, _ error) {
	r.mu.Lock()
	notes := r.pending
	r.pending = nil
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := history.Append(ctx, r.store, notes...)
	if err == nil {
		return len(notes) > 0, nil
	}
	if len(notes) > maxUnwritten {
		notes = []history.Note{{Why: history.Lost, At: slices.MinFunc(notes, history.Note.Compare).At, Until: time.Now()}}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending = append(notes, r.pending...)
	return false, err
}

func (r *recorder) close() {
	defer r.cancel()
	close(r.closing)
	select {
	case <-r.closed:
	case <-time.After(lastNotes):
		r.c.cfg.Logger.Warn("offsetstore: gave up waiting for the history, which may lack its last notes")
	}
}

// held is what the store last held for a partition, as far as this consumer knows.
type held struct {
	position offsetstore.Position
	at       time.Time // zero if nothing is known
	noted    bool
}

func (p *Partition) noteIfMoved() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase.isHeld() && !p.held.noted {
		p.note(history.Running)
	}
}

// The methods below need p.mu.

// hold keeps a stored position for the next note.
func (p *Partition) hold(position offsetstore.Position, now time.Time) {
	if p.c.recorder == nil {
		return
	}
	before := p.held
	back := !before.at.IsZero() && (position.Offset < before.position.Offset || isRecreated(before.position.TopicID, position.TopicID))
	if back && !before.noted {
		p.note(history.Running) // without it, thinning could not tell that this is a move back
	}
	// By the wall clock, which may step back.
	if now = now.Round(0); !now.After(before.at) {
		now = before.at.Add(1)
	}
	p.held = held{position: position, at: now}
	if back && p.phase != starting {
		p.note(history.Running)
	}
}

func (p *Partition) note(why string) {
	r := p.c.recorder
	if r == nil || p.held.at.IsZero() {
		return
	}
	n := history.Note{Position: p.held.position, At: p.held.at, Why: why}
	n.Topic, n.Partition = p.key.Topic, p.key.Partition
	if why == history.Stopped {
		n.Until = slices.MaxFunc([]time.Time{n.At, time.Now()}, time.Time.Compare)
	}
	p.held.noted = true
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending = append(r.pending, n)
	signal(r.added)
}

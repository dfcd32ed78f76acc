package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// Ticket stands for one tracked record. The zero Ticket stands for none.
type Ticket struct {
	p     *Partition
	seq   uint64
	index int32 // in the window
}

var errOvertaken = fmt.Errorf("%w at this offset: a Seek came in between; read on from Next", ErrRevoked)

// Track notes that the record at offset is about to be handled. Offsets must
// rise, and may have gaps. It waits while there is no [Partition.Room], and
// fails once ctx has ended. Under AtMostOnce it returns once offset+1 is durable.
// After an error the record must not be handled.
func (p *Partition) Track(ctx context.Context, offset int64) (Ticket, error) {
	if offset == math.MaxInt64 {
		return Ticket{}, p.fail("track", fmt.Errorf("%w: offset %d has no next", offsetstore.ErrInvalid, offset))
	}
	return p.begin(ctx, "track", offset, offset+1)
}

// TrackRange is Track with one ticket for the offsets from first up to, and without,
// next: a batch, or the bytes of a line where offsets count bytes. The position
// never rests inside the range.
func (p *Partition) TrackRange(ctx context.Context, first, next int64) (Ticket, error) {
	if next <= first {
		return Ticket{}, p.fail("track", fmt.Errorf("%w: the range from %d to %d is empty", offsetstore.ErrInvalid, first, next))
	}
	return p.begin(ctx, "track", first, next)
}

// Ack says that the record is handled. Acks may come in any order and from any
// goroutine. A second one does nothing, nor does one after Seek, Revoke or Lose.
func (t Ticket) Ack() { t.ack() }

func (t Ticket) ack() (counted bool) {
	p := t.p
	if p == nil {
		return false
	}
	p.mu.Lock()
	if counted = p.window.holds(t); counted {
		p.finish(t)
		p.countHandled(1)
	}
	p.mu.Unlock()
	return counted
}

// CountHandled counts records as acks, for Stats and Config.Records. It is for a loop that
// moves the position past several at once, with Advance or Mark.
func (p *Partition) CountHandled(records int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.countHandled(max(0, records))
}

// countHandled needs p.mu.
func (p *Partition) countHandled(n int) {
	p.handled += int64(n)
	if c, every := p.c, uint64(p.c.cfg.Records); every > 0 && c.acks.Add(uint64(n))%every < uint64(n) {
		signal(c.due)
	}
}

// finish takes a step out of the window. It needs p.mu.
func (p *Partition) finish(t Ticket) {
	w := &p.window
	next, wasOldest := w.steps[t.index].next, t.seq == w.head()
	if t.seq == w.tail-1 {
		next = p.frontier // with what Advance has passed since
	}
	w.remove(t.index)
	if p.wake(); wasOldest {
		p.oldestSince = p.c.clock.Load()
	}
	if p.c.cfg.AtMostOnce {
		return
	}
	for w.ackedTo = max(w.ackedTo, next); len(p.notes) > 0 && p.notes[0].seq < w.head(); p.notes = p.notes[1:] {
		p.acked.metadata = p.notes[0].metadata
	}
	p.slide()
}

// slide moves the position up to the oldest step. It needs p.mu.
func (p *Partition) slide() {
	next := p.frontier
	if p.window.len() > 0 {
		next = p.window.oldest().from
	}
	p.acked.offset = p.ahead.pass(max(next, p.acked.offset))
	p.changed()
}

// Process runs handle for one batch, which ends just before offset next, and
// then saves the position durably. The position still waits for earlier tickets.
//
// If handle fails or panics nothing is saved, and nothing may jump the batch:
// process it again, whole or in parts, or skip it with Advance or Seek.
//
// Under AtMostOnce the save comes first, and handle runs only if it succeeded.
func (p *Partition) Process(ctx context.Context, next int64, handle func() error) error {
	if handle == nil {
		return p.fail("process", fmt.Errorf("%w: the handler is nil", offsetstore.ErrInvalid))
	}
	ticket, err := p.begin(ctx, "process", next, next)
	if err != nil {
		return err
	}
	if p.c.cfg.AtMostOnce {
		defer ticket.Ack()
		return handle()
	}
	defer p.takeBack(ticket)
	if p.hasJumped() { // judged now, since records that are deleted during the handler were read
		p.awaitAnswer(ctx)
		if err := p.Err(); err != nil {
			return err
		}
	}
	if err := handle(); err != nil {
		return err
	}
	if !ticket.ack() {
		return cmp.Or(p.Err(), p.fail("process", errOvertaken))
	}
	return p.save(ctx, "process")
}

// Advance moves the position to next, past records that will never be
// delivered: transaction markers, aborted or filtered records. It takes effect
// once all that is tracked is acked. A next that is not ahead changes nothing.
func (p *Partition) Advance(next int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := cmp.Or(p.ended, p.checkRedo(next)); err != nil || next <= p.frontier {
		return p.fail("advance", err)
	}
	p.advance(next)
	return nil
}

// Mark is Advance and SetMetadata in one step, for a loop that handles records in
// order and needs no tickets: all before next is handled. It counts as one ack, and
// never waits. The same next again changes nothing.
//
// A next that goes back is [offsetstore.ErrInvalid], since that is how a file looks that was
// rotated, and the position would skip its lines. A [Subscriber]'s partition ignores it, as
// Kafka's clients do.
func (p *Partition) Mark(next int64, metadata string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := cmp.Or(p.ended, p.checkRedo(next), valid.Value(0, "", metadata))
	if err == nil && next < p.frontier && !p.log.subscribed {
		err = p.outOfOrder(next)
	}
	if err != nil || next <= p.frontier {
		return p.fail("mark", err)
	}
	p.noteJump(next - 1)
	p.advance(next)
	p.setMetadata(metadata)
	p.countHandled(1)
	return nil
}

// advance needs p.mu.
func (p *Partition) advance(next int64) {
	if w := &p.window; w.ackedTo == p.frontier && w.len() > 0 {
		w.ackedTo = next
	}
	if p.frontier = next; p.c.cfg.AtMostOnce {
		p.acked.offset = next
	}
	p.slide()
}

// begin adds a step that leads to next. first must not be behind the frontier.
func (p *Partition) begin(ctx context.Context, op string, first, next int64) (Ticket, error) {
	if err := ctx.Err(); err != nil {
		return Ticket{}, p.fail(op, err)
	}
	p.mu.Lock()
	if p.ended != nil || first < p.frontier || p.frontier < p.redo || !p.hasRoom() {
		if err := p.admit(ctx, first, next); err != nil {
			p.mu.Unlock()
			return Ticket{}, p.fail(op, err)
		}
	}
	if p.window.len() == 0 {
		p.oldestSince = p.c.clock.Load()
	}
	p.noteJump(min(first, next-1))
	if first == next { // Process does not say where its batch begins
		first = p.frontier
	}
	ticket := Ticket{p: p}
	ticket.seq, ticket.index = p.window.push(p.frontier, first, next)
	p.frontier, p.hasReservedRoom = next, false
	if !p.c.cfg.AtMostOnce {
		p.mu.Unlock()
		return ticket, nil
	}
	before := p.acked.offset
	p.acked.offset = next
	p.changed()
	p.mu.Unlock()

	err := p.save(ctx, op)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.window.holds(ticket):
		// After a Seek or Revoke the saved position may be one before this step.
		return Ticket{}, cmp.Or(err, p.fail(op, cmp.Or(p.ended, errOvertaken)))
	case err == nil:
		return ticket, nil
	case p.frontier == next:
		// Nobody will handle these records, and the write may have landed.
		p.acked.offset, p.frontier = before, before
		p.changed()
	}
	if p.finish(ticket); ticket.seq == p.window.tail-1 { // or retries behind a slow ticket would fill the window
		p.window.tail--
	}
	return Ticket{}, err
}

// admit checks a step and waits for room. It lets go of p.mu meanwhile.
func (p *Partition) admit(ctx context.Context, first, next int64) error {
	for seeks := p.seeks; ; {
		switch {
		case p.ended != nil:
			return p.ended
		case p.seeks != seeks:
			return errOvertaken
		case first < p.frontier:
			return p.outOfOrder(first)
		}
		if err := p.checkRedo(next); err != nil || p.hasRoom() {
			return err
		}
		p.noteFull()
		if err := p.awaitRoom(ctx); err != nil {
			return err
		}
	}
}

// outOfOrder needs p.mu.
func (p *Partition) outOfOrder(offset int64) error {
	return fmt.Errorf("%w: offset %d is out of order, since delivery has reached %d; Seek to go back", offsetstore.ErrInvalid, offset, p.frontier)
}

// awaitRoom waits until the window shrinks. It lets go of p.mu meanwhile.
func (p *Partition) awaitRoom(ctx context.Context) error {
	room := p.nextChange()
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-room:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// drain waits for the steps that are in the window.
func (p *Partition) drain(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for tail := p.window.tail; p.window.head() < min(tail, p.window.tail); {
		if ctx.Err() != nil {
			return p.fail("drain", fmt.Errorf("a ticket is not acked, so the position stays at %d: %w", p.acked.offset, context.Cause(ctx)))
		}
		_ = p.awaitRoom(ctx) // the next round looks at ctx
	}
	return nil
}

func (p *Partition) checkRedo(next int64) error {
	if p.frontier < p.redo && next > p.redo {
		return fmt.Errorf("%w: the batch from %d to %d failed, and %d would jump it; process it again, or skip it with Advance(%d)",
			offsetstore.ErrInvalid, p.frontier, p.redo, next, p.redo)
	}
	return nil
}

// takeBack undoes the step of a batch that was not acked, so that the batch can
// be tried again. If steps have followed it, it stays and holds the position.
func (p *Partition) takeBack(t Ticket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := &p.window
	if !w.holds(t) || t.seq != w.tail-1 {
		return
	}
	if n := len(p.notes); n > 0 && p.notes[n-1].seq == t.seq {
		p.notes = p.notes[:n-1]
	}
	p.redo, p.frontier = max(p.redo, p.frontier), w.newest().from
	w.remove(t.index)
	w.tail-- // no ticket for this step has left the package, so its number is free again
	p.wake()
}

package checkpoint

// window holds a partition's tracked steps, from the oldest that is not acked.
// Steps are numbered as they come and no number is reused, so the size follows
// the steps in flight and not the offsets, and a stale ticket matches nothing.
type window struct {
	ring       []step // its length is a power of two
	head, tail uint64
}

// step is one record, or one batch of Process.
type step struct {
	next  int64 // the position once this step and all before it are acked
	acked bool
}

func (w *window) len() int { return int(w.tail - w.head) }

func (w *window) holds(seq uint64) bool { return seq >= w.head && seq < w.tail }

func (w *window) at(seq uint64) *step { return &w.ring[seq&uint64(len(w.ring)-1)] }

func (w *window) push(next int64) (seq uint64) {
	if w.len() == len(w.ring) {
		w.grow()
	}
	*w.at(w.tail) = step{next: next}
	w.tail++
	return w.tail - 1
}

func (w *window) grow() {
	old := *w
	w.ring = make([]step, max(8, 2*len(old.ring)))
	for seq := w.head; seq < w.tail; seq++ {
		*w.at(seq) = *old.at(seq)
	}
}

// slide drops the acked steps at the head, and returns the position after them.
func (w *window) slide() (next int64, moved bool) {
	for ; w.head < w.tail && w.at(w.head).acked; w.head++ {
		next, moved = w.at(w.head).next, true
	}
	return next, moved
}

func (w *window) clear() { w.head = w.tail }

package delivery

import "slices"

// queue is first in, first out.
type queue[T any] struct {
	items []*T
	head  int
}

func (q *queue[T]) len() int { return len(q.items) - q.head }

func (q *queue[T]) peek() *T { return q.items[q.head] }

func (q *queue[T]) push(item *T) { q.items = append(q.items, item) }

func (q *queue[T]) pop() *T {
	item := q.peek()
	q.items[q.head] = nil
	if q.head++; q.head >= q.len() {
		q.items, q.head = slices.Delete(q.items, 0, q.head), 0
	}
	return item
}

func (q *queue[T]) pushFront(items ...*T) { q.items = slices.Insert(q.items, q.head, items...) }

func (q *queue[T]) all() []*T { return q.items[q.head:] }
